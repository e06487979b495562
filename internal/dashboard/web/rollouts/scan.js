// The server reads a long log a slice of time at once. This asks for slice after slice, and shows how far it is.

import {get} from '../api.js';
import {el, fill} from '../dom.js';

/**
 * Hands each page to `take` until the log ends, `take` returns true, or the reader presses Stop. Meanwhile `status`
 * shows the progress. Returns the last page, whose cursor is empty if the log ended.
 */
export async function scan({path, params, signal, status, take}) {
  let stopped = false;
  const bar = el('progress', {'aria-label': 'Share of the log that was read'});
  const label = el('span', {}, 'Reading…');
  const stop = () => {
    stopped = true;
    label.textContent = 'Stopping…';
  };
  fill(status, bar, label, el('button', {class: 'button', onclick: stop}, 'Stop'));
  for (let cursor = params.cursor;;) {
    const page = await get(path, {...params, cursor}, signal);
    signal.throwIfAborted();
    if (take(page) || !page.cursor || stopped) {
      fill(status);
      return page;
    }
    cursor = page.cursor;
    bar.value = page.scanned;
    label.textContent = `Read ${shareRead(page)} of the log`;
  }
}

export function shareRead({scanned}) {
  return `${Math.floor(100 * scanned)}%`;
}

/**
 * Returns a function that runs `task(signal)` and abandons its previous call. A failed request is explained in `where`.
 */
export function latestOnly(signal, where, task) {
  let current;
  return async (...args) => {
    current?.abort();
    current = new AbortController();
    const wanted = AbortSignal.any([signal, current.signal]);
    try {
      await task(wanted, ...args);
    } catch (error) {
      if (!wanted.aborted) {
        fill(where, el('div', {class: 'notice bad', role: 'alert'}, error.message));
      }
    }
  };
}
