// One prompt early and late in the run: what training changed in the model's answers to it.

import {get} from '../api.js';
import {el, empty, fill, link} from '../dom.js';
import {count} from '../format.js';
import {setQuery} from '../router.js';
import {promptCard} from './conversation.js';
import {episodeCard} from './group.js';
import {api, groupURL, linkButton, listURL, loadGroup, trail} from './places.js';
import {advantageScale, byReward, sharedPrompt} from './record.js';
import {latestOnly, scan, shareRead} from './scan.js';
import {contrast, rewardText} from './scores.js';
import {plural, visible} from './text.js';
import {visitsChart} from './visits.js';

const SIDES = {
  early: 'Early',
  late: 'Late'
};

// A step may hold a prompt twice, so the address names a visit by its group too.
const visitKey = ({step, group}) => `${step}.${group}`;

export async function promptView(container, {run, query, signal}) {
  const row = query.get('row');
  if (!row) {
    fill(container, empty('No prompt is chosen', link(listURL(run), 'Pick one among the rollouts.')));
    return;
  }
  const status = el('div', {class: 'scan', role: 'status'});
  const body = el('div');
  fill(
      container,
      el('div', {class: 'rollouts'}, trail(run, [], visible(row), linkButton(listURL(run, {row}), 'All its episodes')),
         status, body));

  let visits = [];
  const take = (page) => {
    visits = visits.concat(page.visits ?? []);
  };
  const last = await scan({path: api(run, 'visits'), params: {row}, signal, status, take});
  if (last.cursor) {
    fill(status, `Stopped at ${shareRead(last)} of the log, so later visits are missing.`);
  }
  if (last.cursor && visits.length < 2) {
    fill(body, empty('Too few visits were found so far', link(location.href, 'Search again')));
  } else if (visits.length === 0) {
    fill(body, empty('No visit to this prompt was found', link(listURL(run), 'See all rollouts')));
  } else if (visits.length === 1) {
    await showOnlyVisit(body, run, visits[0], signal);
  } else {
    await showVisits(body, run, visits, query, signal);
  }
}

async function showVisits(body, run, visits, query, signal) {
  const named = (side) => visits.find((visit) => visitKey(visit) === query.get(side));
  const chosen = {early: named('early') ?? visits[0], late: named('late') ?? visits.at(-1)};
  const chart = el('div', {}, visitsChart(visits, chosen));
  const [table, columns] = [el('div'), el('div')];
  const compare = latestOnly(signal, columns, async (wanted) => {
    const groups = await Promise.all([chosen.early, chosen.late].map((visit) => loadGroup(run, visit, wanted)));
    fill(table, groupContrast(groups));
    fill(columns, groupColumns(run, groups));
  });
  const slider = (side) => {
    const step = el('output', {}, `step ${count(chosen[side].step)}`);
    const oninput = ({target}) => {
      chosen[side] = visits[target.value];
      fill(step, `step ${count(chosen[side].step)}`);
      fill(chart, visitsChart(visits, chosen));
    };
    const onchange = () => {
      setQuery({[side]: visitKey(chosen[side])});
      compare();
    };
    return el(
        'label', {class: `visit-slider ${side}`}, el('b', {}, SIDES[side]),
        el('input',
           {type: 'range', name: side, max: visits.length - 1, value: visits.indexOf(chosen[side]), oninput, onchange}),
        step);
  };
  fill(
      body,
      el('div', {class: 'overview'},
         el('div', {class: 'card'}, el('h3', {}, `Mean reward over ${plural(visits.length, 'visit')}`), chart,
            slider('early'), slider('late')),
         table),
      columns);
  await compare();
}

/** Most runs see a prompt once. The nearest thing to a second visit is a group from the run's other end. */
async function showOnlyVisit(body, run, visit, signal) {
  const ends = await Promise.all(
      ['asc', 'desc'].map(async (order) => (await get(api(run, 'episodes'), {order, limit: 1}, signal)).episodes[0]));
  const isEarly = visit.step - ends[0].step <= ends[1].step - visit.step;
  const pair = isEarly ? [visit, ends[1]] : [ends[0], visit];
  const once = `This prompt was sampled only once, at step ${count(visit.step)}. `;
  if (pair[0].step === pair[1].step) {
    fill(
        body,
        empty(
            'Nothing to compare yet', once, 'The run has no other step. ',
            link(groupURL(run, visit), 'See its group.')));
    return;
  }
  const groups = await Promise.all(pair.map((place) => loadGroup(run, place, signal)));
  fill(
      body,
      el('p', {class: 'notice accent'}, el('b', {}, once),
         `Beside it is another prompt, from the run's ${
             isEarly ? 'latest' : 'first'} step. Compare the manner of the answers: one task may be harder.`),
      el('div', {class: 'overview'}, groupContrast(groups)), groupColumns(run, groups));
}

function groupContrast(groups) {
  return contrast('Mean of the group', ...groups.map((episodes) => [`Step ${count(episodes[0].step)}`, episodes]));
}

function groupColumns(run, groups) {
  const prompt = sharedPrompt(groups.flat());
  return [
    promptCard('Prompt', prompt),
    el('div', {class: 'early-late'},
       Object.keys(SIDES).map((side, i) => groupColumn(run, side, groups[i], prompt.length))),
  ];
}

/** Shows one episode of a group at a time, at first the one with the median reward. */
function groupColumn(run, side, episodes, start) {
  const card = el('div');
  const ranked = byReward(episodes);
  const buttons =
      ranked.map((episode, i) => el('button', {class: 'button', onclick: () => show(i)}, rewardText(episode)));
  const show = (shown) => {
    buttons.forEach((button, i) => button.setAttribute('aria-pressed', i === shown));
    fill(card, episodeCard(run, ranked[shown], start, advantageScale(episodes)));
  };
  show(Math.floor((ranked.length - 1) / 2));
  return el(
      'section', {class: side},
      el('header', {}, el('h3', {}, `${SIDES[side]} · step ${count(episodes[0].step)}`),
         link(groupURL(run, episodes[0]), 'Whole group')),
      el('div', {class: 'picker', role: 'group', 'aria-label': 'Episodes by reward'},
         el('span', {class: 'muted'}, 'Rewards'), buttons),
      card);
}
