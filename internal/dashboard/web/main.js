// Chooses the view for the address.

import {get, pause, poll} from './api.js';
import {compareView, curvesView} from './curves.js';
import {el, empty, fill, link} from './dom.js';
import {listView} from './list.js';
import {navigate, startRouter} from './router.js';
import {inRun, runPath} from './run.js';
import {configView} from './settings.js';
import {startThemeButton} from './theme.js';

const rollouts = (name) => async (...args) => (await import('./rollouts/views.js'))[name](...args);

// A view is async (container, {run, params, query, signal}). Its signal aborts when the reader leaves.
const ROUTES = [
  ['/', homeView],
  ['/runs', listView],
  ['/compare', compareView],
  ['/runs/:key', inRun('Curves', curvesView)],
  ['/runs/:key/config', inRun('Config', configView)],
  ['/runs/:key/rollouts', inRun('Rollouts', rollouts('listView'))],
  ['/runs/:key/groups/:step/:group', inRun('Rollouts', rollouts('groupView'))],
  ['/runs/:key/episodes/:offset', inRun('Rollouts', rollouts('episodeView'))],
  ['/runs/:key/prompt', inRun('Rollouts', rollouts('promptView'))],
];

const page = document.getElementById('page');
let current = new AbortController();

async function render() {
  current.abort();
  current = new AbortController();
  const {signal} = current;
  const container = el('div');
  page.style.minHeight = `${page.offsetHeight}px`;  // Holds the scroll position while the view loads.
  fill(page, container);
  document.title = 'Lockstep';
  const {view, params} = route(location.pathname);
  try {
    await view(container, {params, query: new URLSearchParams(location.search), signal});
  } catch (error) {
    showFailure(container, error, signal);
  }
  if (!signal.aborted) {
    page.style.minHeight = '';
  }
}

function route(path) {
  for (const [pattern, view] of ROUTES) {
    const match = path.match(`^${pattern.replace(/:(\w+)/g, '(?<$1>[^/]+)')}/?$`);
    if (match) {
      return {view, params: {...match.groups}};
    }
  }
  return {view: (container) => fill(container, empty('There is no such page', link('/runs', 'See all runs')))};
}

/** Opens the only run, even if it has yet to appear, and else lists them. */
async function homeView(container, context) {
  const openOnlyRun = async () => {
    const {runs} = await get('/api/runs', {}, context.signal);
    if (runs.length === 1) {
      navigate(runPath(runs[0]) + location.search, {replace: true});
    }
    return runs.length;
  };
  const count = await openOnlyRun();
  if (count === 0) {
    poll(context.signal, openOnlyRun);
  }
  if (count !== 1) {
    await listView(container, context);
  }
}

async function showFailure(container, error, signal) {
  if (signal.aborted) {
    return;
  }
  container.append(empty('This cannot be shown', error.message, el('br'), link('/runs', 'See all runs')));
  if (error.status === undefined) {
    console.error(error);
  } else if (error.status === 0 && await pause(signal)) {
    render();
  }
}

startThemeButton(document.getElementById('theme'));
startRouter(render);
