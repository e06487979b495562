// Draws lines and axes as SVG. A path has a few points for each pixel of width, however many steps there are.

import {svg} from '../dom.js';
import {count, number} from '../format.js';
import {firstFrom, stepTicks, valueTicks} from './numbers.js';

const MARGIN = {
  top: 8,
  right: 14,
  bottom: 22
};
const CHARACTER_WIDTH = 6.6;  // Of an axis's labels, in pixels.
const FEW_POINTS = 20;        // Up to so many in view, each gets a dot.

/** Returns where the steps of range, and the chart's values in it, lie in a box of that size. */
export function layOut(chart, [from, to], width, height) {
  const [top, right, bottom] = [MARGIN.top, width - MARGIN.right, height - MARGIN.bottom];
  const ticks = valueTicks(...extent(chart, from, to), Math.max(2, Math.round((bottom - top) / 32)));
  const labels = tickLabels(ticks, chart.format);
  const left = 10 + CHARACTER_WIDTH * Math.max(3, ...labels.map((label) => label.length));
  return {
    from,
    to,
    top,
    right,
    bottom,
    left,
    ticks,
    labels,
    x: linear(from, to, left, right),
    y: linear(ticks[0], ticks.at(-1), bottom, top),
    stepAt: linear(left, right, from, to),
  };
}

export function drawPlot(chart, frame) {
  const {left, right, bottom} = frame;
  const box = {x: left - 5, y: 0, width: right - left + 10, height: bottom + 5};
  const clipped =
      svg('svg', {...box, viewBox: Object.values(box).join(' ')}, chart.lines.map((line) => drawLine(line, frame)));
  return svg('svg', {'aria-hidden': true}, valueAxis(frame), stepAxis(frame), clipped);
}

/** Returns a small line without axes, or null for too few values. */
export function sparkline(values) {
  const known = values.filter(Number.isFinite);
  if (known.length < 2) {
    return null;
  }
  const [width, height, low, high] = [120, 26, Math.min(...known), Math.max(...known)];
  const y = low < high ? linear(low, high, height, 0) : () => height / 2;
  const points = known.map((value, i) => `${width * i / (known.length - 1)},${y(value)}`).join(' ');
  return svg('svg', {class: 'spark', width, height, 'aria-hidden': true}, svg('polyline', {points}));
}

function linear(from, to, start, end) {
  return (value) => start + (value - from) / (to - from) * (end - start);
}

function extent(chart, from, to) {
  let [low, high] = chart.fromZero ? [0, 0] : [Infinity, -Infinity];
  for (const line of chart.lines) {
    const [first, end] = [firstFrom(line.steps, from), firstFrom(line.steps, to + 1)];
    for (const values of [line.values, line.smoothed, line.low, line.high].filter(Boolean)) {
      for (let i = first; i < end; i++) {
        low = Math.min(low, values[i] ?? low);
        high = Math.max(high, values[i] ?? high);
      }
    }
  }
  return [low, high];
}

/** Departs from the chart's own format where that would mix notations, or give two ticks one label. */
function tickLabels(ticks, format) {
  const labels = ticks.map((tick) => format(tick));
  const exact = ticks.map((tick) => Number(tick.toPrecision(11)));
  if (format === number && labels.some((label) => label.includes('e'))) {
    return exact.map((tick) => tick === 0 ? '0' : tick.toExponential());
  }
  return new Set(labels).size === labels.length ? labels : exact.map(String);
}

function valueAxis({ticks, labels, left, right, y}) {
  const rule = (tick) => svg('path', {class: 'grid', d: `M${left},${Math.round(y(tick)) + 0.5}H${right}`});
  const label = (tick, i) => svg('text', {class: 'value', x: left - 8, y: y(tick) + 4}, labels[i]);
  return [ticks.map(rule), ticks.map(label)];
}

function stepAxis({from, to, left, right, bottom, x}) {
  const ticks = stepTicks(from, to, Math.max(2, (right - left) / 55));
  return ticks.map((step) => svg('text', {class: 'step', x: x(step), y: bottom + 17}, count(step)));
}

function drawLine(line, frame) {
  // One point beyond each edge, so that the line runs out of a zoomed chart.
  const first = Math.max(0, firstFrom(line.steps, frame.from + 1) - 1);
  const end = Math.min(line.steps.length, firstFrom(line.steps, frame.to) + 1);
  const indices = Array.from({length: end - first}, (_, i) => first + i);
  const path = (kind, d) => svg('path', {class: kind, d});
  const shown = line.smoothed ?? line.values;
  const hasDots = indices.length <= (line.isEvaluation ? (frame.right - frame.left) / 10 : FEW_POINTS);
  const isAlone = (i) => !Number.isFinite(shown[i - 1]) && !Number.isFinite(shown[i + 1]);
  const dotted = indices.filter((i) => shown[i] !== null && (hasDots || isAlone(i)));
  const isBeforeAndAfter = line.isEvaluation && line.steps.length === 2;  // Joined, they would suggest a course.
  const group =
      svg('g', {class: line.isEvaluation ? 'line evaluation' : 'line'},
          line.smoothed && path('raw', curve(line.steps, line.values, indices, frame)),
          line.low && path('interval', whiskers(line, indices, frame)),
          !isBeforeAndAfter && path('curve', curve(line.steps, shown, indices, frame)),
          path('dots', dotted.map((i) => `M${frame.x(line.steps[i])},${frame.y(shown[i])}h0`).join('')));
  group.style.color = line.color;
  return group;
}

function whiskers({steps, low, high}, indices, {x, y}) {
  const known = indices.filter((i) => Number.isFinite(low[i]) && Number.isFinite(high[i]));
  return known.map((i) => `M${x(steps[i])},${y(low[i])}V${y(high[i])}`).join('');
}

function curve(steps, values, indices, {x, y}) {
  const point = (i) => `${x(steps[i]).toFixed(1)},${y(values[i]).toFixed(1)}`;
  const thinned = (stretch) => splitWhere(stretch, (i) => Math.floor(x(steps[i])) !== Math.floor(x(steps[i - 1])))
                                   .flatMap((column) => extremes(column, values));
  const stretches = splitWhere(indices.filter((i) => values[i] !== null), (i) => values[i - 1] === null);
  return stretches.map((stretch) => `M${thinned(stretch).map(point).join('L')}`).join('');
}

function splitWhere(indices, startsPiece) {
  const pieces = [];
  for (const i of indices) {
    if (pieces.length === 0 || startsPiece(i)) {
      pieces.push([]);
    }
    pieces.at(-1).push(i);
  }
  return pieces;
}

/** Keeps the lowest and highest of the points that share a pixel, so that no spike is lost. */
function extremes(indices, values) {
  if (indices.length <= 2) {
    return indices;
  }
  const lowest = indices.reduce((best, i) => values[i] < values[best] ? i : best);
  const highest = indices.reduce((best, i) => values[i] > values[best] ? i : best);
  return [Math.min(lowest, highest), Math.max(lowest, highest)];
}
