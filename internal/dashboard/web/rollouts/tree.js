// The tree of an episode's sub-agents. An agent's path is its place among its siblings at each level, like "2.1".

import {el} from '../dom.js';
import {plainText} from './parts.js';
import {advantageScale, descendants, promptLength} from './record.js';
import {advantageBar, flags, rewardText} from './scores.js';
import {plural, visible} from './text.js';

const GOAL_LENGTH = 200;

/** Returns the agent at a path, or undefined. The root's path is empty. */
export function agentAt(root, path) {
  return path ? path.split('.').reduce((agent, place) => agent?.children?.[Number(place) - 1], root) : root;
}

export function agentName(path) {
  return path ? `Sub-agent ${path}` : 'Root agent';
}

/** Draws the tree with the agent `shown` marked. `urlOf` gives the address of a path. */
export function agentTree(root, shown, urlOf) {
  const scale = advantageScale([root, ...descendants(root)]);
  const branch = (agent, path) => el(
      'li', {},
      el('a', {href: urlOf(path), dataset: {agent: path}, 'aria-current': agent === shown && 'true'},
         el('span', {class: 'name'}, agentName(path)), el('b', {class: 'reward', title: 'Reward'}, rewardText(agent)),
         el('span', {class: 'preview muted'}, visible(goal(agent))),
         el('span', {class: 'marks'}, advantageBar(agent.advantage, scale), plural(agent.turns, 'turn'),
            flags({...agent, children: 0}))),
      agent.children?.length > 0 &&
          el('ul', {}, agent.children.map((child, i) => branch(child, path ? `${path}.${i + 1}` : `${i + 1}`))));
  return el('nav', {class: 'card agents', 'aria-label': 'Sub-agents'}, el('ul', {}, branch(root, '')));
}

function goal(agent) {
  const request = agent.messages?.slice(0, promptLength(agent)).findLast(({role}) => role === 'user');
  return request ? plainText(request).trim().split('\n')[0].slice(0, GOAL_LENGTH) : '';
}
