// Asks for the server's key, and keeps it until the tab closes.

import {el} from './dom.js';

const STORAGE_NAME = 'lockstep.key';

let asking = null;  // Requests that are refused together share one prompt.

/** Returns the headers that carry the key, if there is one. */
export function authorization() {
  const key = sessionStorage.getItem(STORAGE_NAME);
  return key ? {Authorization: `Bearer ${key}`} : {};
}

/** Resolves once there is another key to try than the one in the refused headers. */
export async function askForKey(refused) {
  if (refused.Authorization === authorization().Authorization) {
    asking ??= showPrompt(Boolean(refused.Authorization)).finally(() => asking = null);
    await asking;
  }
}

async function showPrompt(wasWrong) {
  const input = el('input', {
    class: 'field',
    type: 'password',
    required: true,
    autocomplete: 'off',
    pattern: '[ -~]+',  // Nothing else can be sent in a header.
    'aria-label': 'Key',
  });
  const form = el(
      'form', {method: 'dialog'}, el('h2', {}, 'This server needs a key'),
      el('p', {class: 'muted'}, 'Enter one of the keys that it was started with. It is kept until you close this tab.'),
      wasWrong && el('p', {class: 'notice bad', role: 'alert'}, 'That key was refused.'), input,
      el('button', {class: 'button primary'}, 'Continue'));
  const dialog =
      el('dialog', {class: 'card key', 'aria-label': 'Key', onclose: () => input.value || dialog.showModal()}, form);
  document.body.append(dialog);
  dialog.showModal();
  dialog.addEventListener('cancel', () => input.value = '');
  await new Promise((resolve) => form.addEventListener('submit', resolve));
  sessionStorage.setItem(STORAGE_NAME, input.value.trim());
  dialog.remove();
}
