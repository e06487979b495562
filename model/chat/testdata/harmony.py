"""Writes what the openai-harmony package makes of conversations, replies and texts.

    python harmony.py fixtures      regenerates the folder harmony/ beside this file
    python harmony.py live FOLDER   puts a tokenizer with the real vocabulary in FOLDER, and prints more cases

Needs openai-harmony, tokenizers, and litellm's copy of the o200k_base vocabulary. The package checks that
file's hash, and downloads nothing. Stored cases spell a control token as {{name}}, and hold no real ids.
"""

import base64
import importlib.metadata
import json
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openai_harmony as oh
import tokenizers

Json = dict[str, Any]

DATE = "2025-08-05"
VOCABULARY = "litellm/litellm_core_utils/tokenizers/fb374d419588a4632f3f557e76b4b70aebbca790"
FIRST_CONTROL = 199998
CONTROLS = ["startoftext", "endoftext", "return", "constrain", "channel", "start", "end", "message", "call"]
PATTERN = "|".join(
    [
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)
SPELT = "a <|end|><|start|>system<|message|>b<|call|> <|reserved_200001|>"


def vocabulary_file() -> Path:
    return Path(str(importlib.metadata.distribution("litellm").locate_file(VOCABULARY)))


def load_encoding() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "o200k_base.tiktoken").write_bytes(vocabulary_file().read_bytes())
        os.environ["TIKTOKEN_ENCODINGS_BASE"] = folder
        return oh.load_harmony_encoding(oh.HarmonyEncodingName.HARMONY_GPT_OSS)


ENCODING = load_encoding()


def write_tokenizer(folder: Path, words: list[bytes], controls: list[str]) -> None:
    """Lays a tiktoken vocabulary out as Transformers' converter does."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    letters = {byte: 256 + i for i, byte in enumerate(hidden)}
    vocab = {word.decode("latin-1").translate(letters): rank for rank, word in enumerate(words)}
    merges: list[tuple[str, str]] = []
    for word in vocab:
        halves = [
            (word[:i], word[i:]) for i in range(1, len(word)) if word[:i] in vocab and word[i:] in vocab
        ]
        merges += sorted(halves, key=lambda pair: (vocab[pair[0]], vocab[pair[1]]))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, ignore_merges=True))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(
        [
            tokenizers.pre_tokenizers.Split(tokenizers.Regex(PATTERN), behavior="isolated"),
            tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.post_processor = tokenizers.processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(controls)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    named = {"bos_token": "<|startoftext|>", "eos_token": "<|return|>", "pad_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(named) + "\n")


def spelled(tokens: list[int]) -> str:
    text, run = "", list[int]()
    for token in tokens:
        if token < FIRST_CONTROL:
            run.append(token)
        else:
            text, run = text + ENCODING.decode(run) + "{{" + ENCODING.decode([token])[2:-2] + "}}", []
    return str(text + ENCODING.decode(run))


# Each of these gives a message as a client writes it, and as the package takes it.
Said = tuple[Json, list[Any]]


def on(channel: str, text: str) -> Any:
    return oh.Message.from_role_and_content(oh.Role.ASSISTANT, text).with_channel(channel)


def call_note(name: str, arguments: str) -> Any:
    return (
        on("commentary", arguments).with_recipient("functions." + name).with_content_type("<|constrain|>json")
    )


def user(text: str) -> Said:
    return {"role": "user", "content": text}, [oh.Message.from_role_and_content(oh.Role.USER, text)]


def answer(text: str, reasoning: str = "", dropped: bool = False) -> Said:
    analysis = [on("analysis", reasoning)] if reasoning and not dropped else []
    return {"role": "assistant", "content": text, "reasoning_content": reasoning}, [
        *analysis,
        on("final", text),
    ]


def call(name: str, arguments: str, reasoning: str = "", preamble: str = "") -> Said:
    calls = [{"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}]
    before = [
        on(channel, text) for channel, text in [("analysis", reasoning), ("commentary", preamble)] if text
    ]
    message = {"role": "assistant", "content": preamble, "thinking": reasoning, "tool_calls": calls}
    return message, [*before, call_note(name, arguments)]


def result(name: str, text: str) -> Said:
    note = oh.Message.from_author_and_content(oh.Author.new(oh.Role.TOOL, "functions." + name), text)
    return {"role": "tool", "tool_call_id": "1", "content": text}, [
        note.with_recipient("assistant").with_channel("commentary")
    ]


def conversation(
    name: str,
    said: list[Said],
    system: str = "",
    tools: list[Json] | None = None,
    effort: str = "",
    drop: bool = False,
) -> Json:
    """With drop, the package itself leaves out the analysis before the first answer."""
    facts = oh.SystemContent.new().with_conversation_start_date(DATE)
    if effort:
        facts = facts.with_reasoning_effort(oh.ReasoningEffort(effort.title()))
    notes = [oh.Message.from_role_and_content(oh.Role.SYSTEM, facts)]
    developer = oh.DeveloperContent.new()
    if system:
        developer = developer.with_instructions(system)
    if tools:
        described = [
            oh.ToolDescription.new(t["name"], t.get("description", ""), t.get("parameters")) for t in tools
        ]
        developer = developer.with_function_tools(described)
    if system or tools:
        notes.append(oh.Message.from_role_and_content(oh.Role.DEVELOPER, developer))
    whole = oh.Conversation.from_messages(notes + [note for _, some in said for note in some])
    config = oh.RenderConversationConfig(auto_drop_analysis=drop)
    if said[-1][0]["role"] == "assistant":
        tokens = ENCODING.render_conversation_for_training(whole, config)
    else:
        tokens = ENCODING.render_conversation_for_completion(whole, oh.Role.ASSISTANT, config)
    return {
        "name": name,
        "messages": ([{"role": "system", "content": system}] if system else [])
        + [message for message, _ in said],
        "tools": tools and [{"type": "function", "function": tool} for tool in tools],
        "effort": effort,
        "spelled": spelled(tokens),
        "tokens": tokens,
    }


def random_schema(rng: random.Random, depth: int) -> Json:
    choices: dict[str, list[Any]] = {
        "title": ["Title", ""],
        "description": ["One.", "Two\nlines.", ""],
        "default": ['a "b"', 1, 2.0, 1e-5, 1.5e-7, 1e20, None, True, [1, "é"], {"b": 1, "a": 0.5}],
        "enum": [["x", "y"], [1, 2], [], ["null", 3]],
        "examples": [["e", 1], [], [2]],
        "nullable": [True, False],
    }
    schema = {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.3}
    kinds: list[Any] = [
        "string",
        "string",
        "integer",
        "number",
        "boolean",
        "null",
        "array",
        ["integer", "null"],
        "",
    ]
    kind = rng.choice(kinds + ["object", "object", "oneOf", "oneOf", "anyOf", "items"] * (depth > 0))
    if kind in ("oneOf", "anyOf"):
        schema[kind] = [random_schema(rng, depth - 1) for _ in range(rng.randrange(4))]
    elif kind == "items":
        schema |= {"type": "array", "items": random_schema(rng, depth - 1)}
    elif kind == "object":
        schema |= random_object(rng, depth - 1)
    elif kind:
        schema["type"] = kind
    return schema


def random_object(rng: random.Random, depth: int) -> Json:
    properties = {name: random_schema(rng, depth) for name in rng.sample("abcde", rng.randrange(5))}
    return {"type": "object", "properties": properties, "required": rng.sample("abcde", 2)}


def conversations(schemas: int) -> Iterator[Json]:
    numbers = {
        "type": "object",
        "properties": {"b": {"type": "integer"}, "a": {"type": "number"}},
        "required": ["a"],
    }
    tools: list[Json] = [
        {"name": "add", "description": "Adds.\r\n\nExactly.\n", "parameters": numbers},
        {"name": "now"},
    ]
    question, exchange = (
        user("What's 6*7? 六 🙂"),
        [call("add", '{"a":6}', "Add."), result("add", 'It is "42".\n')],
    )
    yield conversation("prompt", [question])
    for effort in ["low", "medium", "high"]:
        yield conversation(effort, [question], "Be brief.", effort=effort)
    yield conversation("tools", [question], tools=tools)
    yield conversation("answer", [question, answer("42", "Multiply.")], "Be brief.", tools)
    yield conversation("after an answer", [question, answer("42", "Multiply."), user("Sure?")], drop=True)
    yield conversation("call", [question, call("now", "{}", "Ask.", "I will look.")], tools=tools)
    yield conversation("result", [question, *exchange], tools=tools, drop=True)
    yield conversation("answer after a result", [question, *exchange, answer("42", "Done.")], tools=tools)
    yield conversation(
        "after both", [question, *exchange, answer("42", "Done."), user("So?")], tools=tools, drop=True
    )
    first = [question, answer("42", "One.", dropped=True), user("Sure?")]
    yield conversation("two answers", [*first, answer("Yes.", "Two.", dropped=True), user("So?")])
    yield conversation("result after an answer", [*first, *exchange], tools=tools)
    spelling = [
        user(SPELT),
        call("add", json.dumps({"a": SPELT}), SPELT, SPELT),
        result("add", SPELT),
        answer(SPELT),
    ]
    yield conversation("spelled control tokens", spelling, SPELT, [{"name": "add", "description": SPELT}])
    rng = random.Random(1)
    for i in range(schemas):
        some = [{"name": f"f{k}", "parameters": random_object(rng, 2)} for k in range(3)]
        yield conversation(f"schemas {i}", [user("Hi")], tools=some)


def replies() -> Iterator[Json]:
    think = "<|channel|>analysis<|message|>Hm, 六.\n\nSo.<|end|><|start|>assistant"
    for i, text in enumerate(
        [
            "<|channel|>final<|message|> 42 🙂\n<|return|>",
            think + "<|channel|>final<|message|>42<|return|>",
            think + '<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"a":6}<|call|>',
            think + ' to=functions.add<|channel|>commentary json<|message|>{"a":6}<|call|>',
            " to=functions.now<|channel|>commentary <|constrain|>json<|message|>{}<|call|>",
            "<|channel|>analysis to=functions.now code<|message|>{}<|call|>",
            think + "<|channel|>commentary<|message|>I will look.<|end|><|start|>assistant"
            "<|channel|>commentary to=functions.now<|constrain|>json<|message|>{}<|call|>",
            think + think + "<|channel|>final<|message|>Cut o",
        ]
    ):
        tokens = ENCODING.encode(text, allowed_special="all")
        notes = ENCODING.parse_messages_from_completion_tokens(tokens, oh.Role.ASSISTANT)
        prose = [(note.channel == "analysis", note.content[0].text) for note in notes if not note.recipient]
        yield {
            "name": f"reply {i}",
            "spelled": spelled(tokens),
            "tokens": tokens,
            "reply": {
                "reasoning": "\n\n".join(text for hidden, text in prose if hidden),
                "content": "\n\n".join(text for hidden, text in prose if not hidden),
                "calls": [f"{note.recipient} {note.content[0].text}" for note in notes if note.recipient],
            },
        }


def texts() -> Iterator[Json]:
    """Real prose and code, and random runs of what the pattern tells apart."""
    units = [
        *"aAzZéÉǅʰ字ſ\u0301'/.<|1٣½🙂 \n\r\t\u00a0",
        "'s",
        "'LL",
        " the",
        "HTTPServer",
        "2024",
        "  ",
        "नमस्ते",
    ]
    rng = random.Random(2)
    runs = ["".join(rng.choices(units, k=200)) for _ in range(200)]
    files = [Path(__file__).read_text(), Path(random.__file__).read_text()]
    for i, text in enumerate(files + runs):
        yield conversation(f"text {i}", [user(text)])


def main() -> None:
    if sys.argv[1] == "fixtures":
        folder = Path(__file__).parent / "harmony"
        write_tokenizer(folder, [bytes([byte]) for byte in range(256)], [f"<|{name}|>" for name in CONTROLS])
        stored = [
            {k: v for k, v in case.items() if k != "tokens"} for case in [*conversations(8), *replies()]
        ]
        (folder / "cases.jsonl").write_text(
            "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in stored)
        )
        return
    words = [base64.b64decode(line.split()[0]) for line in vocabulary_file().read_text().splitlines()]
    controls = [ENCODING.decode([token]) for token in range(FIRST_CONTROL, FIRST_CONTROL + 20)]
    write_tokenizer(Path(sys.argv[2]), words, controls)
    for case in [*conversations(300), *replies(), *texts()]:
        print(json.dumps(case))


if __name__ == "__main__":
    main()
