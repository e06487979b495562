// Talks to the server. Paths start with /api.

import {el} from './dom.js';
import {askForKey, authorization} from './key.js';
import {withQuery} from './router.js';

const POLL_MILLISECONDS = 1000;

/** Returns a reply's JSON. What it throws has the server's words as `message`, and `status`: 0 if nothing answered. */
export async function get(path, params, signal) {
  const response = await request(path, params, signal);
  return response.json().catch(() => throwUnreachable(signal));
}

/** Saves a reply as a file. A plain link would not carry the key. */
export async function download(path, params, filename) {
  const response = await request(path, params);
  const href = URL.createObjectURL(await response.blob());
  el('a', {href, download: filename}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Calls refresh every second while the tab is visible, until signal aborts. After a failed request, it goes on. */
export async function poll(signal, refresh) {
  while (await pause(signal)) {
    if (!document.hidden) {
      await refresh().catch(rethrowBug);
    }
  }
}

/** Waits between two requests, and says whether the next is still wanted. */
export async function pause(signal) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  return !signal.aborted;
}

function rethrowBug(error) {
  if (error.name !== 'AbortError' && error.status === undefined) {
    throw error;
  }
}

async function request(path, params, signal) {
  for (;;) {
    const options = {signal, headers: authorization(), cache: 'no-store'};
    const response = await fetch(withQuery(path, params), options).catch(() => throwUnreachable(signal));
    document.getElementById('offline').hidden = true;
    if (response.ok) {
      return response;
    }
    if (response.status !== 401) {
      const body = await response.json().catch(() => ({}));
      throw failure(response.status, body.detail ?? `The server answered ${response.status}.`);
    }
    await askForKey(options.headers);
  }
}

function throwUnreachable(signal) {
  signal?.throwIfAborted();
  document.getElementById('offline').hidden = false;
  throw failure(0, 'The server does not answer. Is lockstep still running?');
}

function failure(status, message) {
  return Object.assign(new Error(message), {status});
}
