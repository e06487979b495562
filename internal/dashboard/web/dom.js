// Builds elements. Strings only ever become text nodes, so nothing that a model or a user wrote is parsed as HTML.

/**
 * Makes an element. In props, `onclick` and the like are listeners, and `style` is an object of CSS properties. The
 * rest are properties where the element has one of that name, and else attributes (`class`, `aria-label`).
 * Children may be nested arrays. Props and children that are null, undefined or false are left out.
 */
export function el(tag, props, ...children) {
  const element = document.createElement(tag);
  fill(element, ...children);  // First, since a select's value needs its options.
  for (const [name, value] of Object.entries(props ?? {})) {
    if (isPresent(value)) {
      setProp(element, name, value);
    }
  }
  return element;
}

/** Makes an element of a drawing. */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  fill(element, ...children);
  return element;
}

/** Makes a link. The router follows those within the page without loading it again. */
export function link(href, ...children) {
  return el('a', {href}, ...children);
}

/** Replaces an element's children, which are given as to el. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isPresent));
}

/** Wraps draw so that it runs only when its value differs from the last, as redrawing ends a text selection. */
export function whenChanged(draw) {
  let last;
  return (value) => {
    const next = JSON.stringify(value);
    if (next !== last) {
      last = next;
      draw(value);
    }
  };
}

/** Says that there is nothing to show, and why. */
export function empty(title, ...explanation) {
  return el('div', {class: 'empty'}, el('h2', {}, title), el('p', {}, ...explanation));
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

function setProp(element, name, value) {
  if (name.startsWith('on')) {
    element.addEventListener(name.slice(2), value);
  } else if (name === 'style') {
    Object.assign(element.style, value);
    Object.keys(value).filter((key) => key.includes('-')).forEach((key) => element.style.setProperty(key, value[key]));
  } else if (name === 'dataset') {
    Object.assign(element.dataset, value);
  } else if (name in element && name !== 'list') {
    element[name] = value;
  } else {
    element.setAttribute(name, value);
  }
}
