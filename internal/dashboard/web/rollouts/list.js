// The list of a run's episodes, under a heading for each group.

import {poll} from '../api.js';
import {el, empty, fill, link} from '../dom.js';
import {count} from '../format.js';
import {setQuery} from '../router.js';
import {filterForm, filtersOf} from './filters.js';
import {api, episodeURL, groupURL, listURL, promptURL} from './places.js';
import {latestOnly, scan, shareRead} from './scan.js';
import {advantageBar, components, flags, rewardText} from './scores.js';
import {plural, visible} from './text.js';

const PAGE = 100;
const LARGE_ADVANTAGE = 2;  // Advantages are usually in standard deviations.

export async function listView(container, {run, query, signal}) {
  if (['sft', 'midtrain'].includes(run.type)) {
    fill(
        container,
        empty(
            'This run has no rollouts', 'It trains on given text, and samples nothing. ',
            link(`/runs/${run.key}`, 'See its curves.')));
    return;
  }
  // The browser cannot restore the position by itself, since the list is not there yet when the reader comes back.
  const results = el('div', {class: 'episodes', onclick: () => history.replaceState({scrollY}, '')});
  const status = el('div', {class: 'scan', role: 'status'});
  const newer = el('button', {class: 'button newer', hidden: true, onclick: search}, 'Show newer steps');
  const form = filterForm(run, query, (filters) => {
    setQuery(filters);
    search();
  });
  const find = finder(run, results, status, signal);
  let stepsSearched;

  function search() {
    [stepsSearched, newer.hidden] = [run.steps_done, true];
    fill(results);
    return find(filtersOf(form));
  }

  // New steps are offered and not put in, which would move what is being read.
  poll(signal, async () => {
    const step = Number(form.elements.step.value);
    newer.hidden = run.steps_done <= stepsSearched || (step > 0 && step <= stepsSearched);
  });
  fill(container, el('div', {class: 'rollouts'}, form, newer, columnNames(), results, status));
  await search();
  if (history.state?.scrollY && !signal.aborted) {
    scrollTo(0, history.state.scrollY);
  }
}

/** Returns a function that adds a page of the episodes that match some filters to `results`, and offers the next. */
function finder(run, results, status, signal) {
  const find =
      latestOnly(signal, status, async (wanted, filters, {cursor, shown, unreadable} = {shown: 0, unreadable: 0}) => {
        const goal = shown + PAGE;
        const take = ({episodes, skipped}) => {
          episodes.forEach(
              (episode) => groupCard(results, run, episode, filters.q).append(episodeRow(run, episode, filters.q)));
          shown += episodes.length;
          unreadable += skipped;
          return shown >= goal;
        };
        const params = {...filters, order: filters.order || 'desc', limit: PAGE, cursor};
        const last = await scan({path: api(run, 'episodes'), params, signal: wanted, status, take});
        const more = (label) => el(
            'button', {class: 'button', onclick: () => find(filters, {cursor: last.cursor, shown, unreadable})}, label);
        if (!last.cursor) {
          fill(status, shown ? plural(shown, 'episode') : nothingFound(run, filters));
        } else if (shown >= goal) {
          fill(status, `The first ${count(shown)} episodes`, more('Show more'));
        } else {
          fill(status, `Stopped at ${shareRead(last)} of the log, with ${plural(shown, 'episode')}`, more('Go on'));
        }
        if (unreadable > 0) {
          status.append(
              el('span', {class: 'badge warn'}, `${plural(unreadable, 'line')} of the log could not be read`));
        }
      });
  return find;
}

function columnNames() {
  const names = ['Reward', 'Advantage', 'Last reply', 'Sampled'];
  return el('div', {class: 'column-names', 'aria-hidden': 'true'}, names.map((name) => el('span', {}, name)));
}

function nothingFound(run, {order, ...filters}) {
  if (Object.values(filters).some(Boolean)) {
    return empty('No episode matches', link(listURL(run, {order}), 'Clear the filters'));
  }
  return empty('No rollouts yet', 'Episodes are written at the end of each step, and this run has finished none.');
}

/** Returns the card of an episode's group, which is added to the results if the last one is another's. */
function groupCard(results, run, episode, sought) {
  const key = `${episode.step}/${episode.group}`;
  if (results.lastChild?.dataset.group !== key) {
    results.append(
        el('section', {class: 'card flush', dataset: {group: key}},
           el('header', {}, el('b', {}, `Step ${count(episode.step)} · group ${episode.group}`),
              el('span', {class: 'preview muted'}, visible(episode.prompt ?? '', sought)),
              el('span', {class: 'links'}, link(groupURL(run, episode), 'Side by side'),
                 link(promptURL(run, episode), 'Early and late')))));
  }
  return results.lastChild;
}

function episodeRow(run, episode, sought) {
  return el(
      'a', {class: 'episode-row', href: episodeURL(run, episode, {q: sought})},
      el('b', {class: 'reward', title: 'Reward'}, rewardText(episode)),
      advantageBar(episode.advantage, LARGE_ADVANTAGE),
      el('span', {class: 'gist'},
         el('span', {class: 'preview'},
            episode.reply ? visible(episode.reply, sought) : el('i', {class: 'muted'}, 'No text')),
         el('span', {class: 'marks'}, components(episode), flags(episode))),
      el('span', {class: 'size muted'}, plural(episode.tokens, 'token'),
         episode.turns > 1 && ` · ${episode.turns} turns`));
}
