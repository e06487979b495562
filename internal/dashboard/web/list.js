// The list of runs, from which some are picked to compare.

import {get, poll} from './api.js';
import {sparkline} from './charts/plot.js';
import {el, empty, fill, link, whenChanged} from './dom.js';
import {moment, number} from './format.js';
import {navigate, setQuery, withQuery} from './router.js';
import {isLive, runPath, statusBadge, stepsDone} from './run.js';

const COLUMNS = [
  {title: 'Status', cell: statusBadge},
  {title: 'Step', class: 'steps', cell: (run) => run.steps > 0 && [stepsDone(run), progressBar(run)]},
  {title: 'Reward', class: 'number', cell: (run) => number(run.reward)},
  {title: 'Loss', class: 'number wide', cell: (run) => number(run.loss)},
  {title: 'Trend', class: 'wide', cell: (run) => sparkline(run.spark ?? [])},
  {title: 'Started', class: 'wide muted', cell: (run) => moment(run.started)},
];

export async function listView(container, {query, signal}) {
  document.title = 'Runs · Lockstep';
  const list = new RunList(query);
  const refresh = async () => list.show((await get('/api/runs', {}, signal)).runs);
  await refresh();
  fill(container, list.element);
  poll(signal, refresh);
}

class RunList {
  #runs = [];
  #rows = new Map();  // By key. Rows outlive a refresh, so that the keyboard's focus stays where it is.
  #picked;
  #body = el('tbody');
  #nothing = el('div');
  #filter = el('input', {class: 'field', type: 'search', placeholder: 'Filter runs', 'aria-label': 'Filter runs'});
  #compare = el('button', {class: 'button primary', id: 'compare', title: 'Tick two or more runs'});
  #table;

  constructor(query) {
    this.#picked = new Set(query.get('runs')?.split(','));
    this.#filter.value = query.get('q') ?? '';
    this.#filter.addEventListener('input', () => this.#changed());
    this.#compare.addEventListener('click', () => navigate(withQuery('/compare', {runs: this.#pickedKeys().join()})));
    const titles = COLUMNS.map((column) => el('th', {class: column.class}, column.title));
    const head = el('thead', {}, el('tr', {}, el('td', {class: 'pick'}), el('th', {}, 'Run'), titles));
    this.#table = el('div', {class: 'card flush runs'}, el('table', {class: 'table'}, head, this.#body));
    const actions = el('div', {class: 'actions'}, this.#filter, this.#compare);
    this.element = [el('div', {class: 'heading'}, el('h1', {}, 'Runs'), actions), this.#table, this.#nothing];
  }

  show(runs) {
    this.#runs = runs;
    const words = this.#filter.value.toLowerCase().split(/\s+/);
    const rows = runs.filter((run) => matches(run, words)).map((run) => this.#row(run));
    if (rows.length !== this.#body.rows.length || rows.some((row, i) => row !== this.#body.rows[i])) {
      fill(this.#body, rows);
    }
    this.#table.hidden = rows.length === 0;
    fill(this.#nothing, rows.length === 0 && whyNone(runs));
    const picked = this.#pickedKeys().length;
    this.#compare.disabled = picked < 2;
    this.#compare.textContent = picked < 2 ? 'Compare' : `Compare ${picked}`;
  }

  #row(run) {
    if (!this.#rows.has(run.key)) {
      this.#rows.set(run.key, newRow(run, this.#picked.has(run.key), (on) => this.#pick(run.key, on)));
    }
    const {element, update} = this.#rows.get(run.key);
    update(run);
    return element;
  }

  #pick(key, on) {
    this.#picked[on ? 'add' : 'delete'](key);
    this.#changed();
  }

  #pickedKeys() {
    return this.#runs.map((run) => run.key).filter((key) => this.#picked.has(key));
  }

  #changed() {
    setQuery({q: this.#filter.value, runs: this.#pickedKeys().join()});
    this.show(this.#runs);
  }
}

function newRow(first, checked, onPick) {
  const box = el('input', {type: 'checkbox', checked, 'aria-label': `Compare ${first.name}`});
  box.addEventListener('change', () => onPick(box.checked));
  const [name, details] = [link(runPath(first)), el('div', {class: 'detail'})];
  const cells = COLUMNS.map((column) => el('td', {class: column.class}));
  const title = el('td', {}, el('div', {class: 'name'}, name), details);
  const update = whenChanged((run) => {
    fill(name, run.name);
    const about = [run.model, run.type, run.device].filter(Boolean).join(' · ');
    fill(details, el('div', {class: 'about'}, about), el('div', {class: 'reason'}, run.error));
    name.title = run.folder;
    COLUMNS.forEach((column, i) => fill(cells[i], column.cell(run)));
  });
  return {element: el('tr', {dataset: {key: first.key}}, el('td', {class: 'pick'}, box), title, cells), update};
}

function matches(run, words) {
  const text = [run.name, run.model, run.type, run.status].join(' ').toLowerCase();
  return words.every((word) => text.includes(word));
}

function progressBar(run) {
  const width = `${Math.min(100, 100 * run.steps_done / run.steps)}%`;
  return el('div', {class: 'progress'}, el('div', {class: isLive(run) && 'live', style: {width}}));
}

function whyNone(runs) {
  if (runs.length > 0) {
    return empty('No run matches', 'The filter looks at names, models, types and states.');
  }
  return empty('No runs yet', 'Start one with ', el('code', {}, 'lockstep run'), ', and it will appear here.');
}
