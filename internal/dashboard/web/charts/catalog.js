// Decides which charts there are, in what order, and with which lines.
//
// A chart is {key, title, hint, format, lines}, and may have:
//   raw       it is never smoothed
//   fromZero  its axis shows 0
//   showIf    a test of its lines, without passing which it is left out
//   parts     labels by key, of the series that it holds in place of its own
// A line is {label, color, run, steps, values}. An evaluation's has isEvaluation, low and high too.

import {bytes, number, percent, seconds} from '../format.js';

const COLORS = 8;  // As many as charts.css has.
const STATS = 'stats.';

const REWARD = {
  key: 'reward_mean',
  title: 'Reward',
  hint: 'Mean of a step’s episodes'
};
const LOSS = {
  key: 'loss',
  title: 'Loss',
  hint: 'In RL it need not fall'
};
const TEACHER = {
  key: 'teacher_kl',
  title: 'KL from the teacher',
  hint: 'Per sampled token'
};
const UNIFORM = {
  key: 'uniform_share',
  title: 'Groups with equal rewards',
  hint: 'These give no signal',
  format: percent,
  fromZero: true
};
const SPREAD = {
  key: 'reward_std',
  title: 'Spread of rewards',
  hint: 'Standard deviation',
  fromZero: true
};
const BEHAVIOR = [
  {key: 'length_mean', title: 'Length', hint: 'Sampled tokens an episode'},
  {key: 'truncated_share', title: 'Truncated', hint: 'Episodes that reached a limit', format: percent, fromZero: true},
  {key: 'entropy', title: 'Entropy', hint: 'Near 0, the model has stopped exploring'},
  UNIFORM,
  SPREAD,
  {key: 'tool_calls', title: 'Tool calls', hint: 'In a step', showIf: isEverNonzero},
  {key: 'tool_errors', title: 'Tool errors', hint: 'In a step', showIf: isEverNonzero},
  {key: 'failed_rewards', title: 'Failed rewards', hint: 'Left out of the means', showIf: isEverNonzero},
  {key: 'timed_out', title: 'Timed out', hint: 'Episodes in a step', showIf: isEverNonzero},
];
const OPTIMIZATION = [
  LOSS,
  {key: 'kl', title: 'KL from the reference', hint: 'Per token'},
  {key: 'grad_norm', title: 'Gradient norm', hint: 'Before clipping', fromZero: true},
  {
    key: 'logprob_gap',
    title: 'Logprob gap',
    hint: '0 is exact: sampler and trainer agree to the bit',
    raw: true,
    fromZero: true
  },
  {key: 'learning_rate', title: 'Learning rate', raw: true, fromZero: true, showIf: varies},
  {key: 'staleness_mean', title: 'Staleness', hint: 'Steps by which the sampler was behind', fromZero: true},
];
const THROUGHPUT = {
  key: 'tokens_per_second',
  title: 'Throughput',
  hint: 'Tokens a second',
  fromZero: true
};
const TIME = {
  key: 'step_seconds',
  title: 'Time',
  hint: 'Of a step',
  format: seconds,
  fromZero: true
};
const PHASES = {
  sample_seconds: 'sampling',
  train_seconds: 'training'
};
const MEMORY = {
  key: 'memory_bytes',
  title: 'Memory',
  format: bytes,
  raw: true,
  fromZero: true
};

export function seriesColor(index) {
  return `var(--series-${index % COLORS})`;
}

/** Returns the charts that always show, as lists by the title of their section. */
export function mainCharts(histories) {
  return Object.entries(sections(histories)).map(([title, charts]) => [title, withLines(charts, histories)]);
}

/** Returns a chart for each other series whose name has all the words. */
export function otherCharts(histories, words) {
  const shown =
      Object.values(sections(histories)).flat().flatMap((chart) => Object.keys(chart.parts ?? {[chart.key]: ''}));
  const keys = metricNames(histories).filter((key) => ![...shown, 'step', 'time'].includes(key));
  const matching = keys.filter((key) => words.every((word) => key.toLowerCase().includes(word)));
  return withLines(
      matching.map((key) => ({key, title: key.startsWith(STATS) ? key.slice(STATS.length) : key})), histories);
}

function sections(histories) {
  const names = metricNames(histories);
  const named = (prefix) => names.filter((name) => name.startsWith(prefix));
  const components =
      named('rewards.').map((key) => ({key, title: key.slice('rewards.'.length), hint: 'Part of the reward'}));
  const passes = named('pass@').map((key) => ({key, title: key, hint: 'On held-out rows', format: percent}));
  const aims = names.includes(TEACHER.key) ? [TEACHER, REWARD] : [REWARD];
  const samples = histories.some((history) => history.series.has('episodes') || history.series.has(REWARD.key));
  const [lead, ...rest] = samples ? aims : [{...LOSS, hint: 'Per trained token'}, ...aims];
  // A run that learns from a teacher logs rewards of 0, which would look like a failure.
  const unused = histories.every((history) => history.series.has(TEACHER.key)) ? [REWARD, UNIFORM, SPREAD] : [];
  const others = [...rest, ...components, ...passes, ...BEHAVIOR].filter((chart) => !unused.includes(chart));
  return {
    Learning: [{...lead, isLead: true}, ...others],
    Optimization: OPTIMIZATION.filter((chart) => chart.key !== lead.key),
    Speed: [THROUGHPUT, ...timeCharts(samples, histories.length), MEMORY],
  };
}

/** Colour tells runs apart when there are several, so each phase then needs a chart of its own. */
function timeCharts(hasPhases, runs) {
  if (!hasPhases) {
    return [TIME];
  }
  if (runs === 1) {
    return [{...TIME, parts: {[TIME.key]: 'whole step', ...PHASES}}];
  }
  return Object.entries(PHASES).map(([key, phase]) => ({...TIME, key, title: `Time in ${phase}`}));
}

function metricNames(histories) {
  const names = histories.flatMap((history) => [...history.series.keys(), ...history.evaluations.map((e) => e.metric)]);
  return [...new Set(names)].sort();
}

function withLines(charts, histories) {
  const linesOf = (chart) => histories.length === 1 ? runLines(chart, histories[0]) : overlaidLines(chart, histories);
  const isWorthShowing = (chart) => chart.lines.length > 0 && (chart.showIf?.(chart.lines) ?? true);
  return charts.map((chart) => ({format: number, ...chart, lines: linesOf(chart)})).filter(isWorthShowing);
}

function isEverNonzero(lines) {
  return lines.some((line) => line.values.some(Boolean));
}

function varies(lines) {
  return lines.some((line) => line.values.some((value) => value !== line.values[0]));
}

function runLines(chart, {run, steps, series, evaluations}) {
  const parts = Object.entries(chart.parts ?? {[chart.key]: 'training'});
  const trained =
      parts.map(([key, label], i) => ({label, color: seriesColor(i), steps, values: series.get(key) ?? []}));
  const evaluationNames = [...new Set(evaluations.map((evaluation) => evaluation.name))];
  const evaluationLine = ({name, ...points}) => ({
    ...points,
    label: name === 'held_out' ? 'held-out' : name,
    color: seriesColor(1 + evaluationNames.indexOf(name)),
    isEvaluation: true,
  });
  const evaluated = evaluations.filter((evaluation) => evaluation.metric === chart.key).map(evaluationLine);
  return [...trained, ...evaluated].filter((line) => line.values.some(Number.isFinite)).map((line) => ({...line, run}));
}

function overlaidLines(chart, histories) {
  const label = (line) => line.isEvaluation ? `${line.run.name}, ${line.label}` : line.run.name;
  const inColor = (lines, color) => lines.map((line) => ({...line, label: label(line), color}));
  return histories.flatMap((history, i) => inColor(runLines(chart, history), seriesColor(i)));
}
