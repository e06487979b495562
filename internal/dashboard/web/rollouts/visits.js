// A prompt's mean reward at each of its visits, as a small chart.

import {el} from '../dom.js';
import {count} from '../format.js';
import {score} from './scores.js';

const MOST_DOTS = 120;

/** Draws visits, which are in the order of their steps, and marks those named early and late. */
export function visitsChart(visits, chosen) {
  const scored = visits.filter((visit) => Number.isFinite(visit.reward_mean));
  if (scored.length === 0) {
    return el('p', {class: 'muted'}, 'No visit was scored.');
  }
  const low = scored.reduce((least, visit) => Math.min(least, visit.reward_mean), Infinity);
  const high = scored.reduce((most, visit) => Math.max(most, visit.reward_mean), -Infinity);
  const [first, last] = [visits[0].step, visits.at(-1).step];
  const x = ({step}) => position(step, first, last);
  const y = (visit) => 100 - position(visit.reward_mean, low, high);
  const side = (visit) => Object.keys(chosen).find((name) => chosen[name] === visit);
  const dot = (visit) => el('span', {
    class: `dot ${side(visit) ?? ''}`,
    title: `Step ${count(visit.step)}: ${score(visit.reward_mean)}`,
    style: {left: `${x(visit)}%`, top: `${y(visit)}%`},
  });
  const axis = (name, labels) =>
      el('div', {class: `axis ${name}`}, [...new Set(labels)].map((label) => el('span', {}, label)));
  return el(
      'div', {class: 'visits-chart', role: 'img', 'aria-label': `Mean reward from ${score(low)} to ${score(high)}`},
      axis('rewards', [high, low].map(score)),
      el('div', {class: 'area'}, polyline(scored.map((visit) => `${x(visit)},${y(visit)}`)),
         scored.filter((visit) => scored.length <= MOST_DOTS || side(visit)).map(dot)),
      axis('steps', [first, last].map((step) => `step ${count(step)}`)));
}

/** Where a value lies between two others, in percent. */
function position(value, low, high) {
  return high > low ? 100 * (value - low) / (high - low) : 50;
}

function polyline(points) {
  const [svg, line] = ['svg', 'polyline'].map((tag) => document.createElementNS('http://www.w3.org/2000/svg', tag));
  svg.setAttribute('viewBox', '0 0 100 100');
  svg.setAttribute('preserveAspectRatio', 'none');
  line.setAttribute('points', points.join(' '));
  svg.append(line);
  return svg;
}
