// Splits a stored message into what a reader tells apart. A part is {kind, text}, and a call has a name too.

const REASONING_KEYS = ['reasoning_content', 'thinking', 'reasoning'];
const KIND_OF_TAG = {
  think: 'thinking',
  thought: 'thinking',
  python: 'code'
};
const TAGGED = /<(think|thought|python)>([^]*?)(?:<\/\1>|$)/g;  // A reply may be cut off inside a block.
const ERROR_LINE = /^Error: /m;

/** Returns the parts of a message that the model wrote, or that a prompt puts in its mouth. */
export function replyParts(message) {
  const reasoning = REASONING_KEYS.map((key) => message[key]).find((text) => typeof text === 'string');
  const content =
      contentParts(message.content).flatMap((part) => part.kind === 'text' ? taggedParts(part.text) : [part]);
  const written = [{kind: 'thinking', text: reasoning ?? ''}, ...content].filter(({text}) => text.trim());
  const calls = Array.isArray(message.tool_calls) ? message.tool_calls : [];
  return [...written, ...calls.map(callPart)];
}

/** Returns the parts of what a tool or an environment answered. */
export function resultParts(message) {
  const text = plainText(message);
  const start = text.search(ERROR_LINE);
  const parts = start < 0 ? [{kind: 'output', text}] : [
    {kind: 'output', text: text.slice(0, start)},
    {kind: 'error', text: text.slice(start)},
  ];
  return parts.filter((part) => part.text);
}

export function plainText(message) {
  return contentParts(message.content).map(({text}) => text).join('');
}

function contentParts(content) {
  if (Array.isArray(content)) {
    return content.map((part) => ({kind: part.type, text: asText(part[part.type])}));
  }
  return [{kind: 'text', text: asText(content)}];
}

function taggedParts(reply) {
  // Some chat templates open the think block themselves, so that the reply only closes it.
  const close = reply.indexOf('</think>');
  const text = close >= 0 && !reply.slice(0, close).includes('<think>') ? `<think>${reply}` : reply;
  const parts = [];
  const add = (kind, body) => parts.push({kind, text: body.replace(/^\n+/, '').trimEnd()});
  let done = 0;
  for (const block of text.matchAll(TAGGED)) {
    add('text', text.slice(done, block.index));
    add(KIND_OF_TAG[block[1]], block[2]);
    done = block.index + block[0].length;
  }
  add('text', text.slice(done));
  return parts;
}

function callPart(call) {
  const {name, arguments: args} = call?.function ?? call ?? {};
  return {kind: 'call', name: asText(name), text: asText(args)};
}

function asText(value) {
  return typeof value === 'string' ? value : JSON.stringify(value ?? undefined) ?? '';
}
