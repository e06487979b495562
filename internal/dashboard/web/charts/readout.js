// Writes a chart's values: the latest ones in its legend, and those of one step in its tooltip.

import {el} from '../dom.js';
import {count} from '../format.js';
import {nearest} from './numbers.js';

export function swatch({color, isEvaluation}) {
  return el('span', {class: isEvaluation ? 'swatch evaluation' : 'swatch', style: {color}});
}

/** Where the line ends as it is drawn. */
function latest(line) {
  return (line.smoothed ?? line.values).findLast(Number.isFinite);
}

/** The latest value. One inexact step matters however long ago it was, so the logprob gap gives its worst. */
export function headline({key, lines: [line], format}) {
  if (key !== 'logprob_gap') {
    return el('b', {class: 'latest', title: line.smoothed && 'The latest value, smoothed'}, format(latest(line)));
  }
  const worst = line.values.reduce((a, b) => Math.max(a, b), 0);
  return el('span', {class: `badge ${worst === 0 ? 'good' : 'bad'}`}, worst === 0 ? 'exact' : `up to ${format(worst)}`);
}

export function legend({lines, format}) {
  const entry = (line) => el('span', {}, swatch(line), line.label, ' ', el('b', {}, progress(line, format)));
  return lines.map(entry);
}

function progress(line, format) {
  const hasBaseline = line.isEvaluation && line.steps[0] === 0 && line.steps.length > 1;
  return (hasBaseline ? `${format(line.values[0])} → ` : '') + format(latest(line));
}

/** Evaluations are far apart, so each gives its nearest. */
export function tooltip({lines, format}, step) {
  const rows = lines.map((line) => {
    const i = nearest(line.steps, step);
    const value = line.isEvaluation || line.steps[i] === step ? line.values[i] : null;
    return [
      el('span', {class: 'label'}, swatch(line), line.label),
      el('b', {}, format(value)),
      el('span', {class: 'muted'}, value !== null && remark(line, i, step, format)),
    ];
  });
  return [el('b', {}, `Step ${count(step)}`), el('div', {class: 'rows'}, rows)];
}

function remark(line, i, step, format) {
  const remarks = [
    line.smoothed && `smoothed ${format(line.smoothed[i])}`,
    Number.isFinite(line.low?.[i]) && `${format(line.low[i])} to ${format(line.high[i])}`,
    line.steps[i] !== step && `at step ${count(line.steps[i])}`,
  ];
  return remarks.filter(Boolean).join(', ');
}
