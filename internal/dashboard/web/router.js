// Keeps the address bar and the page in step.

let show = () => {};

/** Calls render now, and whenever the address changes by a link, navigate, or back and forward. */
export function startRouter(render) {
  show = render;
  addEventListener('popstate', render);
  document.addEventListener('click', followLink);
  render();
}

/** Shows another view, as a new entry of the history or in place of this one. */
export function navigate(url, {replace = false} = {}) {
  if (replace || new URL(url, location).href === location.href) {
    history.replaceState(null, '', url);
  } else {
    history.pushState(null, '', url);
    scrollTo(0, 0);
  }
  show();
}

/**
 * Records a view's state in the address, and renders nothing. Parameters that are not named stay; those set to null,
 * false or '' go. With push, the back button returns to the state before.
 */
export function setQuery(params, {push = false} = {}) {
  history[push ? 'pushState' : 'replaceState'](null, '', withQuery(location.href, params));
}

/** Returns the path and query of url, with params set as by setQuery. */
export function withQuery(url, params) {
  const result = new URL(url, location);
  for (const [name, value] of params instanceof URLSearchParams ? params : Object.entries(params ?? {})) {
    if ([null, undefined, false, ''].includes(value)) {
      result.searchParams.delete(name);
    } else {
      result.searchParams.set(name, value === true ? '1' : value);
    }
  }
  return result.pathname + result.search.replaceAll('%2C', ',');
}

function followLink(event) {
  const anchor = event.target.closest('a[href]');
  const wantsAnotherTab = event.metaKey || event.ctrlKey || event.shiftKey || event.altKey;
  if (!anchor || event.defaultPrevented || wantsAnotherTab || anchor.download || anchor.target || anchor.hash) {
    return;
  }
  if (anchor.origin === location.origin) {
    event.preventDefault();
    navigate(anchor.href);
  }
}
