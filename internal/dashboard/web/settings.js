// A run's settings, and those in which several runs differ.

import {el, empty, fill} from './dom.js';
import {setQuery} from './router.js';

export async function configView(container, {run, query}) {
  const settings = Object.entries(run.config ?? {}).map(([key, value]) => [key, written(value)]);
  if (settings.length === 0) {
    fill(container, empty('No settings yet', 'They are recorded once the model has loaded.'));
    return;
  }
  const filter =
      el('input', {class: 'field', type: 'search', placeholder: 'Filter settings', 'aria-label': 'Filter settings'});
  const tables = el('div');
  const draw = () => {
    const wanted = filter.value.toLowerCase();
    fill(tables, sections(settings.filter((setting) => setting.join(' ').toLowerCase().includes(wanted))));
    setQuery({q: filter.value});
  };
  filter.value = query.get('q') ?? '';
  filter.addEventListener('input', draw);
  draw();
  const note = el('span', {class: 'muted'}, 'Defaults are filled in. The run is in ', el('code', {}, run.folder));
  fill(container, el('div', {class: 'toolbar'}, filter, note), tables);
}

/** Returns a table of the settings that are not the same in all runs, with a column under each of the headings. */
export function differences(runs, headings) {
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.config ?? {})))].sort();
  const values = (key) => runs.map((run) => run.config?.[key] ?? null);
  const differing = keys.filter((key) => new Set(values(key).map((value) => JSON.stringify(value))).size > 1);
  const title = ['No setting differs', '1 setting differs'][differing.length] ?? `${differing.length} settings differ`;
  const element = table([title, ...headings], differing.map((key) => [key, ...values(key).map(written)]));
  element.firstChild.style.minWidth = `${110 * (runs.length + 1)}px`;
  return element;
}

function sections(settings) {
  if (settings.length === 0) {
    return empty('No setting matches', 'The filter looks at keys and values.');
  }
  const bySection = Map.groupBy(settings, ([key]) => key.includes('.') ? key.split('.')[0] : 'general');
  return el('div', {class: 'settings-grid'}, [...bySection].map(([name, rows]) => table([name, ''], rows)));
}

function table(headings, rows) {
  const head = el('tr', {}, headings.map((heading) => el('th', {scope: 'col'}, heading)));
  const row = ([key, ...values]) =>
      el('tr', {}, el('th', {scope: 'row'}, key), values.map((value) => el('td', {}, value)));
  const content = el('table', {class: 'table'}, el('thead', {}, head), el('tbody', {}, rows.map(row)));
  return el('div', {class: 'card flush settings'}, content);
}

function written(value) {
  if (value === null) {
    return '–';
  }
  return typeof value === 'string' && value !== '' ? value : JSON.stringify(value);
}
