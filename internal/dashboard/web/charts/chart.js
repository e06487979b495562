// One chart's card, and what the pointer and the keyboard do in it.

import {el, fill} from '../dom.js';
import {navigate, withQuery} from '../router.js';
import {runPath} from '../run.js';
import {clamp, nearest, smooth} from './numbers.js';
import {drawPlot, layOut} from './plot.js';
import {headline, legend, tooltip} from './readout.js';

const DRAG_PIXELS = 6;  // A shorter drag is a click.
const KEYS = 'Arrows choose a step, Enter opens its rollouts, plus zooms in, and Escape resets the zoom.';

export class Chart {
  #board;  // {onZoom(range or null), onPoint(step or null)}
  #chart;  // As in catalog.js.
  #view;   // {range, window, isOverlay}
  #frame = null;
  #isNear = false;
  #isStale = true;
  #step = null;     // Where the reader points.
  #pointed = null;  // The line closest to that.
  #press = null;    // {x, step} when the pointer went down.
  #observers;
  #header = el('header');
  #legend = el('div', {class: 'legend'});
  #drawing = el('div', {class: 'drawing'});
  #cursor = el('div', {class: 'cursor', hidden: true});
  #selection = el('div', {class: 'selection', hidden: true});
  #tooltip = el('div', {class: 'tooltip', role: 'status', hidden: true});
  #plot =
      el('div', {class: 'plot', tabindex: 0, role: 'application'}, this.#drawing, this.#cursor, this.#selection,
         this.#tooltip);
  element = el('article', {class: 'card chart'}, this.#header, this.#plot, this.#legend);

  constructor(board) {
    this.#board = board;
    this.#listen();
    const noteNearness = (entries) => {
      this.#isNear = entries.at(-1).isIntersecting;
      this.#drawIfDue();
    };
    this.#observers = [
      new IntersectionObserver(noteNearness, {rootMargin: '400px'}),
      new ResizeObserver(() => this.#invalidate()),
    ];
    this.#observers.forEach((observer) => observer.observe(this.#plot));
  }

  show(chart, view) {
    [this.#chart, this.#view] = [chart, view];
    for (const line of chart.lines) {
      line.smoothed = view.window > 1 && !chart.raw && !line.isEvaluation ? smooth(line.values, view.window) : null;
    }
    this.element.dataset.metric = chart.key;
    this.element.classList.toggle('lead', Boolean(chart.isLead));
    this.#plot.ariaLabel = `${chart.title} by step. ${KEYS}`;
    fill(this.#header, el('h3', {}, chart.title), !view.isOverlay && headline(chart), el('p', {}, chart.hint));
    fill(this.#legend, (view.isOverlay || chart.lines.length > 1 || chart.lines[0].isEvaluation) && legend(chart));
    this.#invalidate();
  }

  /** Marks the step at which the reader points in any chart. */
  mark(step) {
    this.#cursor.hidden = step === null || !this.#frame || !this.#isNear;
    if (!this.#cursor.hidden) {
      this.#cursor.style.left = `${this.#frame.x(step)}px`;
    }
  }

  remove() {
    this.#observers.forEach((observer) => observer.disconnect());
    this.element.remove();
  }

  #invalidate() {
    this.#isStale = true;
    this.#drawIfDue();
  }

  /** Only charts in or near the window are drawn. */
  #drawIfDue() {
    if (!this.#isStale || !this.#isNear || this.#plot.clientWidth === 0) {
      return;
    }
    this.#frame = layOut(this.#chart, this.#view.range, this.#plot.clientWidth, this.#plot.clientHeight);
    fill(this.#drawing, drawPlot(this.#chart, this.#frame));
    this.#isStale = false;
    if (this.#step !== null) {
      this.#point(this.#step);
    }
  }

  #listen() {
    const on = (type, listener) => this.#plot.addEventListener(type, (event) => this.#frame && listener(event));
    on('pointerdown', (event) => this.#startPress(event));
    on('pointermove', (event) => this.#move(event));
    on('pointerup', (event) => this.#endPress(event));
    on('pointercancel', () => this.#leave());
    on('pointerleave', (event) => event.pointerType === 'touch' || this.#leave());
    on('blur', () => this.#press || this.#leave());
    on('keydown', (event) => this.#pressKey(event));
  }

  #position(event) {
    const box = this.#plot.getBoundingClientRect();
    return {x: clamp(event.clientX - box.left, this.#frame.left, this.#frame.right), y: event.clientY - box.top};
  }

  #startPress(event) {
    if (event.button === 0) {
      this.#press = {x: this.#position(event).x, step: this.#step};
      this.#plot.setPointerCapture(event.pointerId);
      this.#move(event);
    }
  }

  #move(event) {
    const {x, y} = this.#position(event);
    this.#point(this.#frame.stepAt(x), y);
    const width = this.#press ? Math.abs(x - this.#press.x) : 0;
    this.#selection.hidden = width < DRAG_PIXELS;
    Object.assign(this.#selection.style, {left: `${Math.min(x, this.#press?.x ?? x)}px`, width: `${width}px`});
  }

  #endPress(event) {
    const [press, {x}] = [this.#press, this.#position(event)];
    this.#press = null;
    this.#selection.hidden = true;
    if (press && Math.abs(x - press.x) >= DRAG_PIXELS) {
      this.#zoom(this.#frame.stepAt(Math.min(x, press.x)), this.#frame.stepAt(Math.max(x, press.x)));
    } else if (press && press.step !== null && Math.abs(this.#frame.x(press.step) - x) < this.#tapReach(press)) {
      this.#openRollouts();  // A finger cannot hover, so its first tap only shows the values.
    }
  }

  #tapReach(press) {
    return press.step === this.#step ? Infinity : 2 * DRAG_PIXELS;
  }

  #pressKey(event) {
    const {from, to} = this.#frame;
    const [step, quarter] = [this.#step ?? to, (to - from) / 4];
    const stride = event.shiftKey ? Math.ceil((to - from) / 20) : 1;
    const action = {
      ArrowLeft: () => this.#walk(-stride),
      ArrowRight: () => this.#walk(stride),
      Home: () => this.#point(from),
      End: () => this.#point(to),
      Enter: () => this.#openRollouts(),
      Escape: () => this.#board.onZoom(null),
      '+': () => this.#zoom(Math.max(from, step - quarter), Math.min(to, step + quarter)),
    }[event.key];
    if (action && !event.altKey && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      action();
    }
  }

  #walk(points) {
    const {steps} = this.#chart.lines.reduce((a, b) => b.steps.length > a.steps.length ? b : a);
    const index = this.#step === null ? steps.length - 1 : nearest(steps, this.#step) + points;
    this.#point(steps[clamp(index, 0, steps.length - 1)]);
  }

  #zoom(from, to) {
    this.#board.onZoom([Math.round(from), Math.max(Math.round(to), Math.round(from) + 1)]);
  }

  /** Shows the values of the step nearest to wanted. The height y chooses between runs. */
  #point(wanted, y) {
    const {from, to} = this.#frame;
    const target = clamp(wanted, from, to);
    const steps = this.#chart.lines.map((line) => line.steps[nearest(line.steps, target)]);
    this.#step = closest(steps.filter((step) => from <= step && step <= to), (step) => step - target) ?? null;
    this.#board.onPoint(this.#step);
    this.#tooltip.hidden = this.#step === null;
    if (this.#step !== null) {
      this.#pointed = this.#lineWithRollouts(y);
      this.#showTooltip();
    }
  }

  #lineWithRollouts(y) {
    const index = (line) => nearest(line.steps, this.#step);
    const lines = this.#chart.lines.filter((line) => line.run.has_rollouts && line.steps[index(line)] === this.#step);
    if (y === undefined) {
      return lines.find((line) => line.run === this.#pointed?.run) ?? lines[0];
    }
    return closest(lines, (line) => this.#frame.y((line.smoothed ?? line.values)[index(line)]) - y);
  }

  #showTooltip() {
    const whose = this.#view.isOverlay ? `the rollouts of ${this.#pointed?.run.name}` : 'its rollouts';
    fill(this.#tooltip, tooltip(this.#chart, this.#step), this.#canOpen() && el('p', {}, `Click for ${whose}`));
    const [x, width] = [this.#frame.x(this.#step), this.#tooltip.offsetWidth];
    const left = x > this.#plot.clientWidth / 2 ? x - width - 12 : x + 12;
    const [{steps, values, smoothed}] = this.#chart.lines;
    const lineIsHigh = this.#frame.y((smoothed ?? values)[nearest(steps, this.#step)]) < this.#frame.bottom / 2;
    this.#tooltip.classList.toggle('low', lineIsHigh);
    const edge = this.#plot.getBoundingClientRect().left;
    this.#tooltip.style.left = `${clamp(left, 4 - edge, document.body.clientWidth - edge - width - 4)}px`;
  }

  #canOpen() {
    return this.#pointed && this.#step > 0;
  }

  #openRollouts() {
    if (this.#canOpen()) {
      navigate(withQuery(`${runPath(this.#pointed.run)}/rollouts`, {step: this.#step}));
    }
  }

  #leave() {
    this.#press = this.#step = null;
    this.#tooltip.hidden = this.#selection.hidden = true;
    this.#board.onPoint(null);
  }
}

function closest(items, distance) {
  return items.toSorted((a, b) => Math.abs(distance(a)) - Math.abs(distance(b)))[0];
}
