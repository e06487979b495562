// One episode, or one of its sub-agents, as a conversation or as tokens.

import {get} from '../api.js';
import {el, empty, fill, link} from '../dom.js';
import {count} from '../format.js';
import {conversation} from './conversation.js';
import {api, episodeURL, groupURL, linkButton, listURL, promptURL, trail} from './places.js';
import {sampledTokens} from './record.js';
import {direction, figure, rewardText, score, signed} from './scores.js';
import {tokensPanel} from './tokens.js';
import {agentAt, agentName, agentTree} from './tree.js';

export async function episodeView(container, {run, params, query, signal}) {
  const root = await get(api(run, `episodes/${encodeURIComponent(params.offset)}`), {step: query.get('step')}, signal);
  const state = {agent: query.get('agent') ?? '', view: query.get('view'), q: query.get('q') ?? ''};
  const urlWith = (change) => episodeURL(run, root, {...state, ...change});
  const agent = agentAt(root, state.agent);
  const parents = [
    link(listURL(run, {step: root.step}), `Step ${count(root.step)}`), link(groupURL(run, root), `Group ${root.group}`)
  ];
  if (state.agent) {
    parents.push(link(urlWith({agent: ''}), 'Episode'));
  }
  fill(
      container,
      el('div', {class: 'rollouts'},
         trail(
             run, parents, state.agent ? agentName(state.agent) : 'Episode',
             linkButton(groupURL(run, root), 'Its group, side by side'),
             linkButton(promptURL(run, root), 'Early and late')),
         el('div', {class: 'episode'},
            root.children?.length > 0 && agentTree(root, agent, (path) => urlWith({agent: path})),
            agent ? agentPanel(agent, root, state, urlWith) : empty('This episode has no such sub-agent'))));
}

function agentPanel(agent, root, {view, q}, urlWith) {
  const showsTokens = view === 'tokens';
  const tab = (label, name, isCurrent) =>
      el('a', {href: urlWith({view: name}), 'aria-current': isCurrent && 'page'}, label);
  return el(
      'div', {class: 'agent'}, figures(agent),
      el('div', {class: 'card'},
         el('nav', {class: 'switch'}, tab('Conversation', '', !showsTokens), tab('Tokens', 'tokens', showsTokens)),
         showsTokens ? tokensPanel(agent, root.tokens_notice) : conversation(agent, {sought: q})));
}

function figures(agent) {
  return el(
      'div', {class: 'card figures'}, figure('Reward', rewardText(agent)),
      Object.entries(agent.rewards ?? {}).map(([name,
                                                value]) => figure(name, el('span', {class: 'share'}, score(value)))),
      figure('Advantage', el('span', {class: direction(agent.advantage)}, signed(agent.advantage))),
      'teacher_kl' in agent && figure('Teacher KL', score(agent.teacher_kl)), figure('Turns', count(agent.turns)),
      figure('Sampled tokens', count(sampledTokens(agent))));
}
