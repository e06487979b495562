// The heading and tabs that every view of one run has.

import {get, poll} from './api.js';
import {el, fill, whenChanged} from './dom.js';
import {count, moment} from './format.js';
import {navigate} from './router.js';

const TONES = {
  starting: 'accent',
  running: 'accent',
  stopping: 'warn',
  finished: 'good',
  interrupted: 'warn',
  failed: 'bad',
  killed: 'bad',
  unreadable: 'bad',
};
const TABS = {
  Curves: '',
  Rollouts: '/rollouts',
  Config: '/config'
};

export function runPath(run) {
  return `/runs/${run.key}`;
}

export function isLive(run) {
  return ['starting', 'running', 'stopping'].includes(run.status);
}

export function statusBadge(run) {
  return el('span', {class: `badge status ${TONES[run.status] ?? ''}`}, run.status);
}

export function stepsDone(run) {
  return run.steps ? `${count(run.steps_done)} of ${count(run.steps)}` : count(run.steps_done);
}

/** Returns a view that shows another under the run's heading, and keeps the run that it is given up to date. */
export function inRun(tab, view) {
  return async (container, context) => {
    const load = () => get(`/api/runs/${context.params.key}`, {}, context.signal);
    const run = await load();
    const [heading, content] = [el('div', {class: 'run'}), el('div')];
    const drawHeading = whenChanged(() => fill(heading, summary(run)));
    document.title = `${run.name} · ${tab} · Lockstep`;
    drawHeading(run);
    fill(container, heading, run.status !== 'unreadable' && tabs(run, tab), content);
    poll(context.signal, async () => {
      const latest = await load();
      if (identity(latest) !== identity(run)) {
        navigate(location.href, {replace: true});
      }
      drawHeading(Object.assign(run, {error: ''}, latest));
    });
    if (run.status !== 'unreadable') {
      await view(content, {...context, run});
    }
  };
}

/**
 * What a view may take to be fixed. It changes when a run's manifest first appears, or another run takes its folder.
 */
function identity(run) {
  return [run.id, run.status === 'unreadable', run.has_rollouts].join();
}

function summary(run) {
  const facts = {
    Step: run.status !== 'unreadable' && stepsDone(run),
    Model: run.model,
    Type: run.type,
    Device: run.device,
    Started: run.id && moment(run.started),
  };
  const fact = ([name, value]) => value ? el('span', {}, `${name} `, el('b', {}, value)) : null;
  return [
    el('div', {class: 'heading'}, el('h1', {title: run.folder}, run.name), statusBadge(run)),
    el('p', {class: 'facts'}, Object.entries(facts).map(fact)),
    run.error ? el('p', {class: 'notice bad'}, run.error) : null,
  ];
}

function tabs(run, current) {
  const names = Object.keys(TABS).filter((name) => name !== 'Rollouts' || run.has_rollouts || name === current);
  const tab = (name) => el('a', {href: runPath(run) + TABS[name], 'aria-current': name === current && 'page'}, name);
  return el('nav', {class: 'tabs', 'aria-label': 'Run'}, names.map(tab));
}
