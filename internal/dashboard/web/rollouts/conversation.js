// Draws messages, and how an episode ended.

import {el} from '../dom.js';
import {plainText, replyParts, resultParts} from './parts.js';
import {promptLength} from './record.js';
import {passage, plural, visible} from './text.js';

const PART_LABELS = {
  thinking: 'Thinking',
  code: 'Python',
  call: 'Tool call'
};
const ROLE_LABELS =
    new Map([['system', 'System'], ['user', 'User'], ['assistant', 'Example reply'], ['tool', 'Tool result']]);

/** Draws an episode's messages from `start` on. Past `limit` of them, the middle ones wait behind a button. */
export function conversation(episode, {start = 0, limit = 400, sought = ''} = {}) {
  const prompt = promptLength(episode);
  let turn = 0;
  const drawings = (episode.messages ?? []).map((message, i) => {
    if (i < prompt) {
      return () => promptMessage(message, sought);
    }
    if (message.role !== 'assistant') {
      return () => resultMessage(message, sought);
    }
    const label = episode.turns > 1 ? `Model · turn ${++turn}` : 'Model';
    return () => frame('model', label, replyParts(message), sought);
  });
  return el('div', {class: 'conversation'}, abridged(drawings.slice(start), limit), ending(episode, sought));
}

export function promptCard(title, messages) {
  return messages.length > 0 &&
      el('details', {class: 'card shared-prompt', open: true}, el('summary', {}, title),
         el('div', {class: 'conversation'}, messages.map((message) => promptMessage(message))));
}

function abridged(drawings, limit) {
  const draw = (some) => some.map((drawing) => drawing());
  if (drawings.length <= limit + 1) {
    return draw(drawings);
  }
  const middle = drawings.slice(limit / 2, -limit / 2);
  const onclick = ({currentTarget}) => currentTarget.replaceWith(...draw(middle));
  const more = el('button', {class: 'button more', onclick}, `Show ${plural(middle.length, 'more message')}`);
  return [draw(drawings.slice(0, limit / 2)), more, draw(drawings.slice(-limit / 2))];
}

function promptMessage(message, sought) {
  const parts = message.role === 'assistant' ? replyParts(message) : [{kind: 'text', text: plainText(message)}];
  return frame('given', ROLE_LABELS.get(message.role) ?? message.role, parts, sought);
}

function resultMessage(message, sought) {
  const label = message.role === 'tool' ? `Result of ${message.name ?? 'the call'}` : 'Environment';
  return frame('result', label, resultParts(message), sought);
}

function frame(source, label, parts, sought) {
  const body = parts.length ? parts.map((part) => drawPart(part, sought)) : el('p', {class: 'muted'}, 'No text');
  return el('section', {class: `message ${source}`}, el('h4', {}, visible(label)), el('div', {class: 'parts'}, body));
}

function drawPart({kind, name, text}, sought) {
  const label = PART_LABELS[kind];
  if (!label) {
    return el('div', {class: `part ${kind}`}, passage(text, sought));
  }
  return el(
      'details', {class: `part ${kind}`, open: true},
      el('summary', {}, label, name && el('b', {}, visible(name, sought))), passage(text, sought));
}

/** Most failures of tools are in sight already, as what the model was told. */
function unseenToolErrors({messages, tool_errors: errors}) {
  const told = new Set((messages ?? []).filter(({role}) => role === 'tool').map(plainText));
  return (errors ?? []).filter((error) => !told.has(`Error: ${error}`));
}

function ending(episode, sought) {
  const note = (tone, label, text) =>
      text && el('div', {class: `notice ending ${tone}`}, el('h4', {}, label), passage(text, sought));
  const limit = episode.timed_out ? 'It ran out of time.' : episode.truncated && 'It reached a limit on length.';
  return [
    note('accent', 'Finished with', episode.finish_message),
    note('bad', 'Ended by', episode.error_message),
    note('warn', 'Cut short', limit),
    unseenToolErrors(episode).map((text) => note('bad', 'A tool call failed', text)),
    (episode.errors ?? []).map((text) => note('bad', 'Scoring failed', text)),
  ].flat()
      .filter(Boolean);
}
