// The addresses of the rollouts' views and data, and the trail of links between them.

import {get} from '../api.js';
import {el, link} from '../dom.js';
import {withQuery} from '../router.js';

export const api = (run, path) => `/api/runs/${run.key}/${path}`;
export const listURL = (run, filters) => withQuery(`/runs/${run.key}/rollouts`, filters);
export const groupURL = (run, {step, group}) => `/runs/${run.key}/groups/${step}/${group}`;
export const promptURL = (run, {row}) => withQuery(`/runs/${run.key}/prompt`, {row});

/** The step lets the server notice that a resumed run has written another episode at the same offset. */
export const episodeURL = (run, {offset, step}, state) =>
    withQuery(`/runs/${run.key}/episodes/${offset}`, {step, ...state});

/** Returns a group's episodes without their tokens, which are most of their size. */
export async function loadGroup(run, {step, group}, signal) {
  const path = `groups/${encodeURIComponent(step)}/${encodeURIComponent(group)}`;
  return (await get(api(run, path), {sequences: 0}, signal)).episodes;
}

/** The heading of a view below the list: links to what holds it, its own title, and buttons. */
export function trail(run, parents, title, ...buttons) {
  const links = [link(listURL(run), 'Rollouts'), ...parents];
  return el(
      'div', {class: 'heading trail'},
      el('nav', {'aria-label': 'Breadcrumb'}, links.map((a) => [a, el('span', {class: 'muted'}, '/')]),
         el('h2', {}, title)),
      el('div', {class: 'actions'}, buttons));
}

export function linkButton(href, label) {
  return el('a', {class: 'button', href}, label);
}
