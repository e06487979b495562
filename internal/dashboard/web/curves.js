// The views of curves: one run's, and several runs' overlaid.

import {get, poll} from './api.js';
import {showBoard} from './charts/board.js';
import {seriesColor} from './charts/catalog.js';
import {swatch} from './charts/readout.js';
import {el, empty, fill, link, whenChanged} from './dom.js';
import {withQuery} from './router.js';
import {runPath, statusBadge} from './run.js';
import {differences} from './settings.js';

export async function curvesView(container, {run, query, signal}) {
  await showBoard(container, [run], query, signal);
}

export async function compareView(container, {query, signal}) {
  document.title = 'Compare · Lockstep';
  const keys = [...new Set(query.get('runs')?.split(',').filter(Boolean))];
  if (keys.length === 0) {
    fill(container, empty('Nothing to compare', 'Tick two or more in the ', link('/runs', 'list of runs'), '.'));
    return;
  }
  const load = () => Promise.all(keys.map((key) => get(`/api/runs/${encodeURIComponent(key)}`, {}, signal)));
  const runs = await load();
  const [table, board] = [el('div', {id: 'differences'}), el('div')];
  const drawTable = whenChanged(() => fill(table, differences(runs, runs.map(runHeading))));
  const update = (latest) => {
    latest.forEach((run, i) => Object.assign(runs[i], run, {name: distinctName(run, latest)}));
    drawTable(runs.map((run) => [run.name, run.status, run.config]));
  };
  update(runs.map((run) => ({...run})));
  const change = el('a', {class: 'button', href: withQuery('/runs', {runs: keys.join()})}, 'Change runs');
  fill(
      container, el('div', {class: 'heading'}, el('h1', {}, 'Compare'), el('div', {class: 'actions'}, change)), table,
      board);
  poll(signal, async () => update(await load()));
  await showBoard(board, runs, query, signal);
}

function distinctName(run, runs) {
  return runs.some((other) => other !== run && other.name === run.name) ? run.folder : run.name;
}

function runHeading(run, index) {
  return [swatch({color: seriesColor(index)}), link(runPath(run), run.name), ' ', statusBadge(run)];
}
