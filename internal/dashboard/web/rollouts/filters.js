// The form above the list of episodes. Its fields are named as in the address and in the server's query.

import {el} from '../dom.js';
import {visible} from './text.js';

const TYPING_PAUSE_MILLISECONDS = 250;

/** Returns the form, filled from the query. `onChange` is given all its values whenever the reader changes one. */
export function filterForm(run, query, onChange) {
  const field = (name, label, props) =>
      el('input', {class: 'field', name, 'aria-label': label, value: query.get(name) ?? '', ...props});
  const step = (name, label, placeholder) => field(name, label, {type: 'number', min: 1, placeholder});
  const reward = (name, label) => field(name, label, {type: 'number', step: 'any', placeholder: name});
  const toggle = (name, label) =>
      el('label', {}, el('input', {type: 'checkbox', name, checked: query.get(name) === '1'}), label);
  const stepper = (by, label, arrow) => el(
      'button', {class: 'button', type: 'button', 'aria-label': label, title: label, onclick: () => move(by)}, arrow);
  const form =
      el('form', {class: 'toolbar filters', role: 'search'},
         field('q', 'Text', {type: 'search', placeholder: 'Search the conversations'}),
         el('span', {class: 'cluster'}, 'Step', stepper(-1, 'Previous step', '‹'), step('step', 'Step', 'all'),
            stepper(1, 'Next step', '›')),
         el('span', {class: 'cluster'}, 'Reward', reward('min', 'Lowest reward'), reward('max', 'Highest reward')),
         toggle('error', 'Errors'), toggle('truncated', 'Truncated'),
         el('select',
            {class: 'field', name: 'order', 'aria-label': 'Order', value: query.get('order') === 'asc' ? 'asc' : ''},
            el('option', {value: ''}, 'Newest first'), el('option', {value: 'asc'}, 'Oldest first')),
         [['row', 'Prompt'], ['from', 'From step'], ['to', 'To step']].map(
             ([name, label]) => query.get(name) && chip(name, label)));

  let typing;
  function changed() {
    clearTimeout(typing);
    if (form.isConnected && form.reportValidity()) {
      onChange(filtersOf(form));
    }
  }

  function move(by) {
    const last = Math.max(1, run.steps_done);
    const {step: input} = form.elements;
    input.value = input.value ? Math.max(1, Math.min(last, Number(input.value) + by)) : (by < 0 ? last : 1);
    changed();
  }

  // A filter that only a link can set shows as a button that removes it.
  function chip(name, label) {
    const onclick = ({currentTarget}) => {
      Object.assign(currentTarget, {value: '', hidden: true});
      changed();
    };
    return el(
        'button',
        {class: 'button chip', type: 'button', name, value: query.get(name), title: 'Remove this filter', onclick},
        `${label} `, visible(query.get(name)), ' ×');
  }

  form.addEventListener('input', ({target}) => {
    clearTimeout(typing);
    const isTyped = target.matches('input.field');
    typing = setTimeout(() => form.checkValidity() && changed(), isTyped ? TYPING_PAUSE_MILLISECONDS : 0);
  });
  form.addEventListener('keydown', ({key, target}) => key === 'Enter' && target.matches('input') && changed());
  return form;
}

export function filtersOf(form) {
  const named = [...form.elements].filter(({name}) => name);
  return Object.fromEntries(named.map(({name, type, checked, value}) => [name, type === 'checkbox' ? checked : value]));
}
