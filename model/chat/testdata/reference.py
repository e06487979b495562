"""Expected values for the chat tests, from Transformers.

reference.py fixtures      writes the chatml folder, cases.jsonl and snippets.jsonl beside this file
reference.py live FOLDER   prints cases for the real SmolLM2, and for the real templates that TRL ships,
                           which it saves under FOLDER with a small tokenizer

The chatml folder takes its tokenizer from the tokenizer package's fixtures.
"""

from __future__ import annotations

import copy
import json
import shutil
import sys
from collections.abc import Iterator
from importlib.metadata import distribution
from itertools import groupby
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from jinja2 import TemplateError
from transformers import AutoTokenizer, PreTrainedTokenizerFast

HERE = Path(__file__).parent

TRL_TEMPLATES = [
    "deepseek_r1_distill",
    "llama3",
    "llama3_1",
    "llama3_2",
    "qwen2",
    "qwen2_5",
    "qwen3",
    "qwen3_coder",
    "qwen3_instruct_2507",
    "qwen3_thinking_2507",
    "qwen3_training",
    "smollm2",
]

OTHER_CONTROL_TOKENS = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<｜end▁of▁sentence｜>"]

HERMES_ADVICE = 'To use a tool, write <tool_call>{"name": ..., "arguments": {...}}</tool_call>'

VALUES = {
    "z": 1,
    "a": 1.0,
    "floats": [1e-05, 0.0001, 1e16, 123456789.0, -0.0, 2.5e300],
    "huge": 2**70,
    "text": '<é😀> "it\'s" & \\ \n\t\x01\x7f\u2028',
    "empty": [{}, [], None, True],
}

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "add",
            "description": "Adds <numbers> & más",
            "parameters": {
                "type": "object",
                "properties": {"z": {"type": "array", "items": {}}, "a": {"type": "number", "default": 1.0}},
                "required": [],
            },
        },
    }
]

SNIPPETS = [
    "{{ 2 * 'ab' }}{{ 'a' * -1 }}{{ [1] * 2 }}{{ 1 + 7 // 2 * 3 * -2 - 1 }} {{ 3 * 1.5 }} {{ true * 2 }}",
    "{{ 7 % 4 * 2 if 2 * 2 == 4 else 0 }}{{ ('-' * (1 + 1) ~ 'x') | upper }}{{ 'abcdef'[1:2 * 2 + 1:2] }}",
    "{{ dict(z=1, b=dict(y=2, a=[3, 4]), m='x' ~ 1, c=none) | tojson }}",
    "{{ [1.0, none, 'a', ['b']] | join('-') }}{{ 'ab' | join(',') }}{{ [{'n': 1}] | join(attribute='n') }}",
    "{{ 'aaa'.replace('a', 'bb', 2) }}{{ 'ab' | replace('', '-') }}{{ 11 | replace(1, 2, count=1) }}",
    "{% set t = 'a\\n\\nb\\n' %}{{ t | indent }}|{{ t | indent(1, true, true) }}|{{ t | indent('>') }}",
    "{{ v | tojson }}",
    "{{ v | tojson(indent=2) }}{{ v | tojson(indent=0) }}",
    "{{ v | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    '{{ v }} {{ v.a }} {{ v.huge }} {{ v.empty[2] }} {{ v.missing }} {{ v.floats[0] | string }} {{ ["\'"] }}',
    "{{ v | list }} {{ 'aé' | list }} {{ 'x | tojson' }} | tojson",
    "{% for key, item in {'items': {'a': 1}}.items() %}{{ key }}={{ item }}{% endfor %}",
    "a \n  {% if true %}\n  b\n\t{% endif %}\n  {# c #}\n  {{ 1 }}\n\n",
    "a {{ 1 }}{%- if true %}{{ 2 -}}{{ 3 }} b {% endif %}{{ 4 }}\nc",
    "  {%+ if true +%}\n a\u00a0{#- c -#}\u2003b\r\n {% endif %}\r\n",
    "{% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nend",
    "{{ 'a\\r\\u00e9\\x41\\d\\\\n' \"b\\\"'\" '}}%}' }}",
    "{% set x = 0 %}{% for i in range(3) %}{{ x }}{{ y }}{% set x = 5 %}{% set y = i %}{% endfor %}{{ x }}",
    "{% for i in range(6, 0, -2) %}{% if i == 2 %}{% break %}{% endif %}{{ i }}{% else %}no{% endfor %}",
    "{{ 'a,b,c'.split(',', 1) }} {{ ' a  b c '.split() }} {{ ' a  b c '.split(None, 1) }}",
    "{{ 'éaéa'.find('a') }} {{ 'éaéa'.rfind('a') }} {{ 'é'.find('a') }} {{ 'ab'.startswith(('x', 'a')) }}",
    "[{{ '\x1c a\u00a0'.strip() }}][{{ '\x0b a '.lstrip() }}][{{ 'xaxy'.rstrip('xy') }}][{{ 1.0 | trim }}]",
    "{{ 'a' is sequence }} {{ v is sequence }} {{ nothing is iterable }} {{ 1 is not iterable }}",
    "{% macro down(n) %}{{ n }}{% if n %}{{ down(n - 1) }}{% endif %}{% endmacro %}{{ down(3) }}",
    "{% set block %} a {% endset %}{{ block | trim | upper }} {{ tools }} {{ documents }} {{ eos_token }}",
    "{{ messages[0].thinking }} {{ messages[0].reasoning_content }} {{ 'name' in messages[0] }}",
]


def say(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def call(arguments: Any) -> dict[str, Any]:
    return {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": arguments}}


def conversations() -> dict[str, dict[str, Any]]:
    question = say("user", "What is 6*7?")
    again = say("user", " Double it.\n")
    thought = say("assistant", "<think>\n6*7\n</think>\n\n42")
    result = say("tool", '{"sum": 3}', tool_call_id="call_1")
    done = say("assistant", "It is 3.")
    return {
        "prompt": {"messages": [question]},
        "system": {"messages": [say("system", "Be brief. "), say("user", "cafe\u0301 <|im_end|>  12 😀")]},
        "turns": {"messages": [question, say("assistant", "42"), again, say("assistant", "84")]},
        "thoughts": {"messages": [question, thought, again, thought]},
        "reasoning": {
            "messages": [question, say("assistant", "42", reasoning_content="6*7", tool_calls=None)]
        },
        "reasoning alias": {"messages": [question, say("assistant", "42", reasoning="6*7")]},
        "thinking on": {"messages": [question, thought, again], "thinking": True},
        "thinking off": {"messages": [question, say("assistant", "42"), again], "thinking": False},
        "no tools": {"messages": [question], "tools": []},
        "object arguments": {
            "messages": [question, say("assistant", "", tool_calls=[call(VALUES)]), result, done],
            "tools": TOOLS,
        },
        "string arguments": {
            "messages": [question, say("assistant", "", tool_calls=[call('{"a":1}')]), result]
        },
        "two calls": {
            "messages": [
                question,
                say("assistant", "Both.", tool_calls=[call({}), call({"a": 2})]),
                result,
                result,
            ]
        },
        "two rounds": {
            "messages": [
                question,
                say("assistant", "", tool_calls=[call('{"a": 1.5, "z": [1, "é"]}')]),
                result,
                say("assistant", "", tool_calls=[call("{}")]),
                say("tool", ' two\n\nlines, "é" <b> 12\n'),
            ],
            "tools": TOOLS,
            "thinking": False,
        },
    }


def with_argument_objects(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    messages = copy.deepcopy(messages)
    for message in messages:
        for function in (entry["function"] for entry in message.get("tool_calls") or []):
            if isinstance(function["arguments"], str):
                function["arguments"] = json.loads(function["arguments"])
    return messages


def as_hermes(messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The conversation for a template that ignores tools. It must not have a system message too."""
    plain: list[dict[str, Any]] = []
    if tools:
        schemas = [json.dumps(tool["function"], separators=(",", ":"), ensure_ascii=False) for tool in tools]
        plain.append(say("system", "\n".join(["<tools>", *schemas, "</tools>", HERMES_ADVICE])))
    for is_result, group in groupby(with_argument_objects(messages), lambda m: m["role"] == "tool"):
        if is_result:
            results = [f"<tool_response>\n{m['content']}\n</tool_response>" for m in group]
            plain.append(say("user", "\n".join(results)))
            continue
        for message in group:
            lines = [message["content"]] if message["content"] else []
            for entry in message.pop("tool_calls", None) or []:
                lines += ["<tool_call>", json.dumps(entry["function"], ensure_ascii=False), "</tool_call>"]
            plain.append({**message, "content": "\n".join(lines)})
    return plain


def prepared(tokenizer: Any, template: str, conversation: dict[str, Any]) -> list[dict[str, Any]]:
    """The messages as we hand them to a template: see docs/tokenizers.md."""

    def shows(text: str, *messages: dict[str, Any]) -> bool:
        try:
            return text in tokenizer.apply_chat_template(
                [say("user", "Hi"), *messages], tools=TOOLS, chat_template=template, tokenize=False
            )
        except (TemplateError, TypeError):
            return False

    if not shows("Adds"):
        return as_hermes(conversation["messages"], conversation.get("tools", []))
    if not shows('{"a":1}', say("assistant", "", tool_calls=[call('{"a":1}')])):
        return with_argument_objects(conversation["messages"])
    return list(conversation["messages"])


def cases(tokenizer: Any, about: dict[str, str], template: str) -> Iterator[dict[str, Any]]:
    """Each conversation's tokens, if the template accepts it, and the mask of its generation tags."""
    for name, conversation in conversations().items():
        options = {"chat_template": template, "tools": conversation.get("tools")}
        if "thinking" in conversation:
            options["enable_thinking"] = conversation["thinking"]
        messages = prepared(tokenizer, template, conversation)
        case = {**about, "name": name, **conversation}
        try:
            encoded = tokenizer.apply_chat_template(
                messages,
                add_generation_prompt=messages[-1]["role"] != "assistant",
                return_assistant_tokens_mask="endgeneration" in template,
                **options,
            )
        except (TemplateError, TypeError):
            yield case
        else:
            yield {**case, "tokens": encoded["input_ids"], "mask": encoded.get("assistant_masks")}


def snippets(tokenizer: Any) -> Iterator[dict[str, Any]]:
    messages = [say("user", "", values=VALUES, reasoning="because", name=None)]
    yield {"messages": messages}
    for snippet in SNIPPETS:
        template = "{% set v = messages[0]['values'] %}\n" + snippet
        text = tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False)
        yield {"template": template, "text": text}


def as_lines(rows: Iterator[dict[str, Any]]) -> str:
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)


def write_chatml_folder() -> None:
    shutil.copy(HERE / "../../tokenizer/testdata/qwen/tokenizer.json", HERE / "chatml")
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|endoftext|>",
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "chat_template": (HERE / "templates/chatml.jinja").read_text().rstrip("\n"),
    }
    (HERE / "chatml/tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_fixtures() -> None:
    write_chatml_folder()
    tokenizer = AutoTokenizer.from_pretrained(HERE / "chatml")
    with (HERE / "cases.jsonl").open("w") as file:
        for path in sorted((HERE / "templates").glob("*.jinja")):
            file.write(
                as_lines(cases(tokenizer, {"template": f"testdata/templates/{path.name}"}, path.read_text()))
            )
    (HERE / "snippets.jsonl").write_text(as_lines(snippets(tokenizer)))


def print_live_cases(scratch: Path, names: list[str]) -> None:
    folder = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*config.json", "*token*"]
    )
    # AutoTokenizer would replace the pre-tokenizer in this model's tokenizer.json: see docs/tokenizers.md.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    print(as_lines(cases(tokenizer, {"model": folder}, tokenizer.chat_template)), end="")
    tokenizer = AutoTokenizer.from_pretrained(HERE / "chatml")
    tokenizer.add_tokens(OTHER_CONTROL_TOKENS, special_tokens=True)
    for name in names:
        path = Path(str(distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")))
        tokenizer.chat_template = path.read_text(encoding="utf-8")
        tokenizer.save_pretrained(scratch / name)
        print(as_lines(cases(tokenizer, {"model": str(scratch / name)}, tokenizer.chat_template)), end="")


if __name__ == "__main__":
    if sys.argv[1] == "fixtures":
        write_fixtures()
    else:
        print_live_cases(Path(sys.argv[2]), sys.argv[3:] or TRL_TEMPLATES)
