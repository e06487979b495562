// Draws rewards, advantages and what went wrong, alike in every view.

import {el} from '../dom.js';
import {number, percent} from '../format.js';
import {descendants, mean, sampledTokens} from './record.js';
import {plural, visible} from './text.js';

/** Rounds a score to three decimals, unless that would hide it. */
export const score = (x) => number(Math.abs(x) >= 0.01 ? Number(x.toFixed(3)) : x);
export const signed = (x) => (x > 0 ? '+' : '') + score(x);
export const rewardText = ({reward}) => Number.isFinite(reward) ? score(reward) : 'unscored';

/** An advantage as a number and a bar that grows from the middle, full at `scale`. */
export function advantageBar(advantage, scale) {
  const width = `${50 * Math.min(1, Math.abs(advantage ?? 0) / scale)}%`;
  return el(
      'span', {class: `advantage ${direction(advantage)}`, title: 'Advantage'},
      el('span', {class: 'track'}, el('span', {style: {width}})), el('span', {class: 'value'}, signed(advantage)));
}

export function direction(x) {
  return ['down', 'level', 'up'][Math.sign(x || 0) + 1];
}

export function components({rewards}) {
  return Object.entries(rewards ?? {})
      .map(([name, value]) => el('span', {class: 'component'}, visible(name), ' ', el('b', {}, score(value))));
}

/** Badges for a whole episode or for the list's summary of one. */
export function flags(episode) {
  const badge = (tone, text) => el('span', {class: `badge ${tone}`}, text);
  const children = Array.isArray(episode.children) ? descendants(episode).length : episode.children;
  return [
    episode.timed_out ? badge('warn', 'timed out') : episode.truncated && badge('warn', 'truncated'),
    hasError(episode) && badge('bad', 'error'),
    children > 0 && badge('accent', plural(children, 'sub-agent')),
  ];
}

export function figure(label, value) {
  return el('div', {class: 'figure'}, el('span', {class: 'muted'}, visible(label)), el('b', {}, value));
}

/** Compares two sets of episodes by the means of each reward and of what a gamed reward tends to move. */
export function contrast(title, [firstLabel, first], [secondLabel, second]) {
  const names = new Set([...first, ...second].flatMap(({rewards}) => Object.keys(rewards ?? {})));
  const row = (label, measure, format = score, kind = 'measure') => {
    const [a, b] = [first, second].map((episodes) => mean(episodes.map(measure)));
    const change = Math.abs(b - a) < 1e-12 ? 0 : b - a;
    return el(
        'tr', {class: kind}, el('th', {scope: 'row'}, visible(label)),
        [a, b].map((x) => el('td', {class: 'number'}, format(x))),
        el('td', {class: `number ${direction(change)}`}, change > 0 && '+', format(change)));
  };
  const headings = [firstLabel, secondLabel, 'Difference'].map((label) => el('th', {class: 'number'}, label));
  return el(
      'div', {class: 'card flush contrast'},
      el('table', {class: 'table'}, el('thead', {}, el('tr', {}, el('th', {}, title), headings)),
         el('tbody', {}, row('Reward', (e) => e.reward, score, 'total'),
            [...names].map((name) => row(name, (e) => e.rewards?.[name], score, 'share')),
            row('Sampled tokens', sampledTokens, (x) => number(Number(x.toFixed(1)))), row('Turns', (e) => e.turns),
            row('Truncated', (e) => Number(Boolean(e.truncated)), percent),
            row('With an error', (e) => Number(hasError(e)), percent))));
}

/** A sub-agent's errors count, as in the list's filter. A summary has them among its own. */
function hasError({errors, tool_errors: toolErrors, error_message: message, children}) {
  return Boolean(errors?.length || toolErrors?.length || message) ||
      (Array.isArray(children) && children.some(hasError));
}
