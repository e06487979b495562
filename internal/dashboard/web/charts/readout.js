// Writes a chart's values: the latest ones in its legend, and those of one step in its tooltip.

import {el} from '../dom.js';
import {count} from '../format.js';
import {nearest} from './numbers.js';

export function swatch({color, isEvaluation}) {
  return el('span', {class: isEvaluation ? 'swatch evaluation' : 'swatch', style: {color}});
}

export function latest(line) {
  return line.values.findLast(Number.isFinite);
}

export function legend({lines, format}) {
  const entry = (line) => el('span', {}, swatch(line), line.label, ' ', el('b', {}, format(latest(line))));
  return lines.map(entry);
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
  return [
    line.smoothed && `smoothed ${format(line.smoothed[i])}`,
    Number.isFinite(line.low?.[i]) && `${format(line.low[i])} to ${format(line.high[i])}`,
    line.steps[i] !== step && `at step ${count(line.steps[i])}`,
  ].filter(Boolean).join(', ');
}
