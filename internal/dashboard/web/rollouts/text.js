// Shows text that a model, a tool or a data file wrote.

import {el, fill} from '../dom.js';
import {count} from '../format.js';

// Characters that hide or reorder text. Tabs, newlines and the joiners that emoji and some scripts need are left alone.
const UNSEEN = /((?:(?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])+)/u;
const LONG_TEXT = 4000;

/** Returns text with its control characters spelled out, and with what equals `sought` marked, in any case. */
export function visible(text, sought = '') {
  const nodes = document.createDocumentFragment();
  String(text).split(UNSEEN).forEach((part, i) => {
    if (i % 2) {
      nodes.append(el('span', {class: 'control'}, [...part].map(spelled).join('')));
    } else {
      appendMarked(nodes, part, sought);
    }
  });
  return nodes;
}

/** Returns a block of text. A long one is cut until the reader asks for the rest, unless that holds what is sought. */
export function passage(text, sought = '') {
  const block = el('div', {class: 'passage'});
  const showAll = () => fill(block, visible(text, sought));
  if (text.length <= 1.25 * LONG_TEXT || (sought && text.toLowerCase().includes(sought.toLowerCase()))) {
    showAll();
    return block;
  }
  // The end stays in sight, as that is where an answer is.
  const label = `Show ${count(text.length - LONG_TEXT)} more characters`;
  const [head, tail] = [text.slice(0, LONG_TEXT / 2), text.slice(-LONG_TEXT / 2)];
  fill(block, visible(head), el('button', {class: 'button more', onclick: showAll}, label), visible(tail));
  return block;
}

export function plural(n, noun) {
  return `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
}

function spelled(character) {
  const code = character.codePointAt(0);
  return code < 0x100 ? `\\x${code.toString(16).padStart(2, '0')}` : `\\u{${code.toString(16)}}`;
}

function appendMarked(nodes, text, sought) {
  const literal = sought.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
  const parts = sought ? text.split(new RegExp(`(${literal})`, 'iu')) : [text];
  parts.forEach((part, i) => nodes.append(i % 2 ? el('mark', {}, part) : part));
}
