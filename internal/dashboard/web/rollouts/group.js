// The episodes of one group side by side: what training compared.

import {el, fill, link} from '../dom.js';
import {count} from '../format.js';
import {conversation, promptCard} from './conversation.js';
import {episodeURL, linkButton, listURL, loadGroup, promptURL, trail} from './places.js';
import {advantageScale, byReward, descendants, mean, sampledTokens, sharedPrompt} from './record.js';
import {advantageBar, components, contrast, direction, figure, flags, rewardText, score} from './scores.js';
import {plural, visible} from './text.js';

const MESSAGES_IN_A_CARD = 6;

export async function groupView(container, {run, params, signal}) {
  const episodes = await loadGroup(run, params, signal);
  const [first] = episodes;
  const prompt = sharedPrompt(episodes);
  const scale = advantageScale(episodes);
  fill(
      container,
      el('div', {class: 'rollouts'},
         trail(
             run, [link(listURL(run, {step: first.step}), `Step ${count(first.step)}`)], `Group ${first.group}`,
             linkButton(promptURL(run, first), 'This prompt, early and late')),
         facts(episodes, prompt.length), equalRewardsNotice(episodes),
         el('div', {class: 'overview'}, promptCard('Prompt', prompt), lesson(episodes)),
         el('div', {class: 'side-by-side'},
            byReward(episodes).map((episode) => episodeCard(run, episode, prompt.length, scale)))));
}

/** An episode's scores and its messages from `start` on. `scale` is that of the advantage's bar. */
export function episodeCard(run, episode, start, scale) {
  return el(
      'article', {class: 'card episode-card'},
      el('header', {}, figure('Reward', rewardText(episode)), advantageBar(episode.advantage, scale),
         link(episodeURL(run, episode), 'Open'),
         el('span', {class: 'marks'}, components(episode),
            el('span', {class: 'muted'}, plural(sampledTokens(episode), 'token')), flags(episode))),
      conversation(episode, {start, limit: MESSAGES_IN_A_CARD}));
}

function facts(episodes, start) {
  const distinct = new Set(episodes.map(({messages}) => JSON.stringify(messages?.slice(start))));
  const fact = (label, value) => el('span', {}, `${label} `, el('b', {}, value));
  return el(
      'p', {class: 'facts'}, fact('Row', visible(episodes[0].row)), fact('Episodes', count(episodes.length)),
      fact('Distinct', count(distinct.size)), fact('Mean reward', score(mean(episodes.map(({reward}) => reward)))));
}

function equalRewardsNotice(episodes) {
  const rewards = episodes.map(({reward}) => reward).filter(Number.isFinite);
  if (episodes.some((episode) => 'teacher_kl' in episode)) {
    return el(
        'p', {class: 'notice'}, 'This run learns from a teacher, token by token. Rewards do not rank its episodes.');
  }
  if (new Set(rewards).size > 1) {
    return null;
  }
  const fact = ['No episode was scored.', 'Only one episode was scored.'][rewards.length] ??
      `All ${rewards.length} rewards are equal (${score(rewards[0])}).`;
  let effect = 'Every advantage is 0, so the reward taught the model nothing here.';
  if (episodes.some(({advantage}) => advantage)) {
    effect = 'The advantages come from a comparison with the rest of the batch.';
  } else if (episodes.flatMap(descendants).some(({advantage}) => advantage)) {
    effect = 'Only sub-agents have an advantage.';
  }
  return el('p', {class: 'notice warn equal-rewards'}, el('b', {}, fact), ` ${effect}`);
}

/** What sets the episodes that training made likelier apart from those that it made less likely. */
function lesson(episodes) {
  const [down, up] = ['down', 'up'].map((way) => episodes.filter(({advantage}) => direction(advantage) === way));
  return down.length > 0 && up.length > 0 &&
      contrast('What this group teaches', [`Discouraged (${down.length})`, down], [`Encouraged (${up.length})`, up]);
}
