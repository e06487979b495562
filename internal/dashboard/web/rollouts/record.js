// Reads facts off an episode as rollouts.jsonl stores it.

const sum = (values) => values.reduce((total, x) => total + x, 0);

/** The mean of the values that are numbers, or NaN if none is. */
export function mean(values) {
  const known = values.filter(Number.isFinite);
  return sum(known) / known.length;
}

export function sampledTokens(episode) {
  return episode.tokens ?? sum((episode.sequences ?? []).map(({mask}) => sum(mask)));
}

/** How many messages come before the model's first turn. A prompt may hold example turns of its own. */
export function promptLength({messages, turns}) {
  const replies = (messages ?? []).flatMap(({role}, i) => role === 'assistant' ? [i] : []);
  return replies[Math.max(0, replies.length - turns)] ?? messages?.length ?? 0;
}

/** The messages with which the prompts of all the episodes begin. */
export function sharedPrompt(episodes) {
  const prompts = episodes.map((episode) => (episode.messages ?? []).slice(0, promptLength(episode)));
  const differs = (message, i) => prompts.some((prompt) => JSON.stringify(prompt[i]) !== JSON.stringify(message));
  const end = prompts[0].findIndex(differs);
  return end < 0 ? prompts[0] : prompts[0].slice(0, end);
}

/** The best first, and the unscored last. */
export function byReward(episodes) {
  const rank = ({reward}) => reward ?? -Number.MAX_VALUE;
  return episodes.toSorted((a, b) => rank(b) - rank(a));
}

export function descendants(episode) {
  return (episode.children ?? []).flatMap((child) => [child, ...descendants(child)]);
}

/** The size of the largest advantage, to which bars are scaled. */
export function advantageScale(episodes) {
  return Math.max(1e-9, ...episodes.map(({advantage}) => Math.abs(advantage ?? 0)));
}
