// The tokens that the trainer saw. Sampled ones are shaded by how unlikely they were, and underlined if trained.

import {el, empty, fill} from '../dom.js';
import {count, number, percent} from '../format.js';
import {plural, visible} from './text.js';

// A token whose probability is below the first n of these has shade n.
const SHADE_BOUNDS = [0.9, 0.5, 0.1, 0.01];
const KIND_LABELS = {
  trained: 'Sampled and trained',
  untrained: 'Sampled, not trained',
  prompt: 'Prompt',
  context: 'Tool output and template',
};

// The browser lays out only the blocks in sight. A block ends at a newline, if one comes in time.
const BLOCK_TOKENS = {
  least: 300,
  most: 1500
};

export function tokensPanel(agent, notice) {
  const sequences = (agent.sequences ?? []).map((sequence) => ({...sequence, kinds: kindsOf(sequence)}));
  if (sequences.length === 0) {
    return empty('No tokens', 'Nothing was sampled for this episode.');
  }
  const tooltip = el('div', {class: 'token-tip', role: 'tooltip', hidden: true});
  return el(
      'div', {class: 'tokens'},
      notice && el('p', {class: 'notice warn'}, 'Tokens are shown by their ids: ', visible(notice)),
      legend(sequences.flatMap(({kinds}) => kinds)),
      agent.advantage === 0 && !('teacher_kl' in agent) &&
          el('p', {class: 'notice'}, 'The advantage is 0, so the reward moved none of these tokens.'),
      sequences.map(
          (sequence, i) =>
              [sequences.length > 1 &&
                   el('h3', {},
                      `Sequence ${i + 1} of ${sequences.length} · ${plural(sequence.tokens.length, 'token')}`),
               sequenceText(sequence, tooltip),
  ]),
      tooltip);
}

function kindsOf({mask, untrained}) {
  const firstSampled = mask.includes(1) ? mask.indexOf(1) : mask.length;
  return mask.map((isSampled, i) => {
    if (isSampled) {
      return untrained?.[i] ? 'untrained' : 'trained';
    }
    return i < firstSampled ? 'prompt' : 'context';
  });
}

function legend(kinds) {
  const tally = (kind) => kinds.filter((other) => other === kind).length;
  const shades = [`≥ ${percent(SHADE_BOUNDS[0])}`, ...SHADE_BOUNDS.map((bound) => `< ${percent(bound)}`)];
  return el(
      'div', {class: 'token-legend'},
      el('span', {},
         Object.entries(KIND_LABELS)
             .map(
                 ([kind, label]) =>
                     el('span', {dataset: {kind}}, el('span', {class: kind}, label), ' ',
                        el('b', {}, count(tally(kind)))))),
      el('span', {class: 'shades'}, 'Probability',
         shades.map((label, shade) => el('span', {class: `shade${shade}`}, label))));
}

function sequenceText(sequence, tooltip) {
  const pieces = sequence.pieces ?? sequence.tokens.map((id) => `${id} `);
  const onpointerover = ({target}) => describe(tooltip, sequence, target.closest('[data-at]'));
  const onpointerleave = ({pointerType}) => pointerType === 'touch' || describe(tooltip, sequence, null);
  const text = el('div', {class: 'sequence', onpointerover, onpointerleave});
  for (let start = 0; start < pieces.length;) {
    const end = blockEnd(pieces, start);
    text.append(block(sequence, pieces, start, end));
    start = end;
  }
  return text;
}

function blockEnd(pieces, start) {
  const limit = Math.min(pieces.length, start + BLOCK_TOKENS.most);
  let end = Math.min(limit, start + BLOCK_TOKENS.least);
  while (end < limit && !pieces[end - 1].endsWith('\n')) {
    end++;
  }
  return end;
}

/** Each sampled token is an element. Given tokens have no logprob, so a stretch of them is one element. */
function block({kinds, mask, logprobs}, pieces, start, end) {
  const spans = [];
  for (let at = start, next; at < end; at = next) {
    next = at + 1;
    if (mask[at]) {
      const text = visible(pieces[at].replaceAll('\n', '↵\n'));
      spans.push(el('span', {class: `${kinds[at]} shade${shadeOf(logprobs[at])}`, 'data-at': at}, text));
      continue;
    }
    while (next < end && !mask[next]) {
      next++;
    }
    spans.push(el('span', {class: kinds[at]}, visible(pieces.slice(at, next).join(''))));
  }
  return el('div', {}, spans);
}

function shadeOf(logprob) {
  return SHADE_BOUNDS.filter((bound) => Math.exp(logprob) < bound).length;
}

function describe(tooltip, {tokens, pieces, logprobs, versions, kinds}, span) {
  tooltip.hidden = !span;
  if (!span) {
    return;
  }
  const at = Number(span.dataset.at);
  const line = (label, value) => [el('span', {class: 'muted'}, label), el('b', {}, value)];
  fill(
      tooltip, pieces && el('code', {}, pieces[at] ? visible(JSON.stringify(pieces[at])) : 'part of a character'),
      line('Logprob', number(logprobs[at])), line('Probability', percent(Math.exp(logprobs[at]))),
      line('Trained', kinds[at] === 'trained' ? 'yes' : 'no'), line('Token', `${tokens[at]}, at ${count(at)}`),
      versions && line('Weights of step', count(versions[at])));
  placeBeside(tooltip, span.getClientRects()[0]);
}

function placeBeside(tooltip, {left, top, bottom}) {
  const gap = 8;
  const {clientWidth, clientHeight} = document.documentElement;
  const fitsBelow = bottom + gap + tooltip.offsetHeight < clientHeight;
  tooltip.style.left = `${Math.max(gap, Math.min(left, clientWidth - tooltip.offsetWidth - gap))}px`;
  tooltip.style.top = `${fitsBelow ? bottom + gap : top - gap - tooltip.offsetHeight}px`;
}
