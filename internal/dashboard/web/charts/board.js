// All the charts of some runs, with the controls that they share. Its state is in the query.

import {download, poll} from '../api.js';
import {el, empty, fill} from '../dom.js';
import {count} from '../format.js';
import {setQuery} from '../router.js';
import {isLive} from '../run.js';
import {mainCharts, otherCharts} from './catalog.js';
import {Chart} from './chart.js';
import {History} from './history.js';
import {nearest} from './numbers.js';

const WINDOWS = [1, 3, 5, 9, 15, 25, 51, 101, 201, 501];  // The steps that smoothing may average.
const MOST_OTHER_CHARTS = 48;

/** Shows the runs' curves, and follows them until signal aborts. */
export async function showBoard(container, runs, query, signal) {
  const board = new Board(runs, query, signal);
  await board.refresh();
  fill(container, board.element);
  signal.addEventListener('abort', () => board.close());
  poll(signal, () => board.refresh());
}

class Board {
  #runs;
  #histories;
  #signal;
  #zoom;    // [from, to], or null for every step.
  #window;  // Or null to suit the runs' length.
  #isRefreshing = false;
  #wasLive = null;
  #charts = new Map();  // By key.
  #grids = new Map();   // By the title of their section.
  #slider = el('input', {id: 'smoothing', type: 'range', min: 0, max: WINDOWS.length - 1});
  #sliderValue = el('output');
  #reset = el('button', {class: 'button', id: 'reset-zoom', onclick: () => this.#setZoom(null)});
  #hint = el('span', {class: 'muted hint'});
  #notice = el('p', {class: 'notice bad', hidden: true});
  #wantsAll = el('input', {id: 'all-metrics', type: 'checkbox'});
  #filter =
      el('input', {class: 'field', type: 'search', placeholder: 'Filter metrics', 'aria-label': 'Filter metrics'});
  #matches = el('span', {class: 'muted'});
  #sections = el('div');
  #others = el('div', {class: 'charts'});
  #nothing = el('div');
  #content = el('div', {}, this.#toolbar(), this.#sections, this.#othersSection());
  element = [this.#notice, this.#nothing, this.#content];

  constructor(runs, query, signal) {
    this.#runs = runs;
    this.#histories = runs.map((run) => new History(run));
    this.#signal = signal;
    const [, from, to] = query.get('zoom')?.match(/^(\d{1,12})-(\d{1,12})$/)?.map(Number) ?? [];
    this.#zoom = from < to ? [from, to] : null;
    this.#window = query.get('smooth') > 0 ? WINDOWS[nearest(WINDOWS, Number(query.get('smooth')))] : null;
    this.#wantsAll.checked = query.has('all');
    this.#filter.value = query.get('q') ?? '';
    this.#slider.addEventListener('input', () => this.#setWindow(WINDOWS[this.#slider.value]));
    this.#filter.addEventListener('input', () => this.#setOthers());
    this.#wantsAll.addEventListener('change', () => this.#setOthers());
  }

  async refresh() {
    if (this.#isRefreshing) {
      return;
    }
    this.#isRefreshing = true;
    const refreshes = this.#histories.map((history) => history.refresh(this.#wantsAll.checked, this.#signal));
    const results = await Promise.allSettled(refreshes);
    this.#isRefreshing = false;
    const live = this.#runs.some(isLive);
    if (results.some((result) => result.value) || live !== this.#wasLive) {
      this.#wasLive = live;
      this.#draw();
    }
    this.#report(results.find((result) => result.reason)?.reason);
  }

  close() {
    this.#charts.forEach((chart) => chart.remove());
  }

  /** A server that has gone away is reported by the page as a whole. */
  #report(error) {
    this.#notice.hidden = !error || error.status === 0;
    this.#notice.textContent = error?.message;
  }

  #toolbar() {
    const smoothing = el('label', {}, 'Smoothing', this.#slider, this.#sliderValue);
    const csv = el('button', {class: 'button', id: 'export', onclick: () => this.#export()}, 'Export CSV');
    return el('div', {class: 'toolbar controls'}, smoothing, this.#reset, this.#hint, csv);
  }

  #othersSection() {
    const toggle = el('label', {}, this.#wantsAll, 'Show every other metric, and the environment’s stats');
    return el(
        'section', {}, el('h2', {}, 'More'), el('div', {class: 'toolbar'}, toggle, this.#filter, this.#matches),
        this.#others);
  }

#export() {
  const filename = `${this.#runs.length === 1 ? this.#runs[0].name : 'runs'}.csv`;
  const runs = this.#runs.map((run) => run.key).join();
  download('/api/export.csv', {runs, stats: this.#wantsAll.checked}, filename).catch((error) => this.#report(error));
}

#setZoom(zoom) {
  if (String(zoom) !== String(this.#zoom)) {
    this.#zoom = zoom;
    setQuery({zoom: zoom?.join('-')}, {push: true});
    this.#draw();
  }
}

#setWindow(window) {
  this.#window = window;
  setQuery({smooth: window});
  this.#draw();
}

#setOthers() {
  setQuery({all: this.#wantsAll.checked, q: this.#filter.value});
  this.#draw();
  this.refresh();
}

#draw() {
  const whole = wholeRange(this.#histories);
  const view = {
    range: this.#zoom ?? whole,
    window: this.#window ?? suitableWindow(whole),
    isOverlay: this.#runs.length > 1
  };
  const sections = mainCharts(this.#histories);
  const words = this.#filter.value.toLowerCase().split(/\s+/);
  const others = this.#wantsAll.checked ? otherCharts(this.#histories, words) : [];
  const grids = sections.map(([title, charts]) => [this.#grid(title), charts]);
  this.#drawCharts([...grids, [this.#others, others.slice(0, MOST_OTHER_CHARTS)]], view);
  grids.forEach(([grid, charts]) => grid.parentElement.hidden = charts.length === 0);
  this.#drawControls(view, others.length);
  this.#content.hidden = this.#charts.size === 0;
  fill(this.#nothing, this.#content.hidden && whyNoCurves(this.#runs));
}

#drawControls({range, window}, matches) {
  this.#slider.value = WINDOWS.indexOf(window);
  this.#slider.ariaValueText = this.#sliderValue.value = window === 1 ? 'off' : `${window} steps`;
  this.#reset.hidden = !this.#zoom;
  this.#reset.textContent = `Reset zoom (${range.map(count).join(' to ')})`;
  const hasRollouts = this.#runs.some((run) => run.has_rollouts);
  this.#hint.textContent = `Drag across a chart to zoom.${hasRollouts ? ' Click a step to read its rollouts.' : ''}`;
  this.#filter.hidden = this.#matches.hidden = !this.#wantsAll.checked;
  this.#matches.textContent =
      matches > MOST_OTHER_CHARTS ? `The first ${MOST_OTHER_CHARTS} of ${matches}` : `${matches} found`;
}

/** Cards outlive a refresh, so that a drag or the keyboard's focus does too. */
#drawCharts(grids, view) {
  const keys = new Set(grids.flatMap(([, charts]) => charts.map((chart) => chart.key)));
  for (const key of [...this.#charts.keys()].filter((key) => !keys.has(key))) {
    this.#charts.get(key).remove();
    this.#charts.delete(key);
  }
  for (const [grid, charts] of grids) {
    charts.forEach((chart, i) => {
      const card = this.#card(chart.key);
      if (grid.children[i] !== card.element) {
        grid.insertBefore(card.element, grid.children[i] ?? null);
      }
      card.show(chart, view);
    });
  }
}

#card(key) {
  if (!this.#charts.has(key)) {
    const onPoint = (step) => this.#charts.forEach((chart) => chart.mark(step));
    this.#charts.set(key, new Chart({onPoint, onZoom: (zoom) => this.#setZoom(zoom)}));
  }
  return this.#charts.get(key);
}

#grid(title) {
  if (!this.#grids.has(title)) {
    this.#grids.set(title, el('div', {class: 'charts'}));
    this.#sections.append(el('section', {}, el('h2', {}, title), this.#grids.get(title)));
  }
  return this.#grids.get(title);
}
}

function wholeRange(histories) {
  const lists = histories.flatMap((history) => [history, ...history.evaluations]).map(({steps}) => steps);
  const ends = lists.filter((steps) => steps.length > 0).flatMap((steps) => [steps[0], steps.at(-1)]);
  const [from, to] = [Math.min(...ends), Math.max(...ends)];
  return from < to ? [from, to] : [Math.max(0, from - 1), from + 1];
}

function suitableWindow([from, to]) {
  return WINDOWS.findLast((window) => window <= Math.min(101, (to - from) / 10)) ?? 1;
}

function whyNoCurves(runs) {
  if (runs.some(isLive)) {
    return empty('Waiting for the first step', 'Curves will appear here as soon as it ends.');
  }
  return empty('No steps were logged', 'There are no curves to draw.');
}
