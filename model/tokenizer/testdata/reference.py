"""Expected values for the tokenizer's tests, from the Hugging Face tokenizers library.

reference.py fixtures      trains the small tokenizers beside this file and stores their expected values
reference.py live FOLDER   prints expected values for the tokenizer.json in a folder
reference.py model NAME    prints the folder of a Hugging Face model, downloading its tokenizer if need be
reference.py unicode       prints how the library classifies and normalizes every code point
"""

from __future__ import annotations

import json
import random
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

HERE = Path(__file__).parent

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

CORPUS = """\
The user asks a question, and the assistant gives the answer. What is the sum of 12 and 345? It's 357.
I'll check that they're right: we've got 1000 tokens, and he'd say I'M SURE, DON'T you think?
You are a helpful assistant. The system has a function whose name and arguments follow.
def add(first, second):\r
    return first + second  # add the numbers\n\n
\t\t{"name": "add", "arguments": {"first": 1.5, "second": 2024}}
Café naïve über Ελληνικά привет мир 你好世界 こんにちは 한국어 مرحبا नमस्ते 😀👍🏽
aaaaaaaa abababab ======== ........         sunset sun set
"""

TEXTS = [
    "",
    " ",
    "Hello, world!",
    CORPUS,
    "it's IT'S it'ſ we'LL 'd 'K",
    "1 12 123 1234 12345678 a1b22  3   44\n5 ٣٤٥٦ ½² Ⅻ",
    "a  b   c\t\td \n e\r\n\r\nf  \n\n  g   ",
    "no\u00a0break\u2003em\u3000wide\u0085next\u2028line\x1cfile\u200bzero\ufeffmark\u180evowel",
    "cafe\u0301 A\u030a \u212b \u1112\u1161\u11ab \u0958 q\u0307\u0323 ﬁ",
    "e" + "\u0301\u0323" * 40 + " o\u034f\u0308 \u1112\u1161\u11ab \u0344\u0f73 s\u0307\u0323",
    "\u0301" * 35 + "a" + "\u0316" * 31 + "\u0301",
    "👩‍👩‍👧‍👦 🇳🇴 \U0010ffff \ufffd \x00\x01\x7f\xad",
    "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>",
    "<|im_start <|im_end|><|im_end|> <<|endoftext|>> <|im_end|>\u0338 </think>\u0338",
    "a  <left>  b  <right>  c \u2003<both>\n\t d <right> <left> <both><both>   ",
    "cat cats a cat. bobcat cat_ écat cat\u0301 cat9 cat-cat cat<|im_end|>cat cat\U000138df",
    "<tag> <tag>s <tag>x café! cafe\u0301! re\u0301sume\u0301 résumé",
    "a" * 257 + " " * 130 + "ab" * 99 + "\n" * 70 + "=" * 65,
    "unmerged xunmerged unmergedx",
    "a\u1c89b \U00010d4a\U00010d40\U00010d41x \U0002ebf0's \U00016d70\U00016d71",  # newer than Unicode 15
    "a\u1df9\u0323 a\u1ac1\u0323 \U00011935\U00011930 e\u0d3b\u0301",  # marks newer than Unicode 9
]

BLOCKS = [(0, 0x7F), (0x80, 0x36F), (0x370, 0x1FFF), (0x2000, 0xD7FF), (0xE000, 0xFFFF), (0x10000, 0x323AF)]


def random_text(rng: random.Random) -> str:
    pieces = []
    for _ in range(rng.randint(1, 8)):
        if rng.random() < 0.3:
            low, high = rng.choice(BLOCKS)
            pieces.append("".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 3))))
        else:
            text = rng.choice(TEXTS[1:])
            start = rng.randrange(len(text))
            pieces.append(text[start : start + rng.randint(1, 14)])
    return "".join(pieces)


def cases(tokenizer: Tokenizer, count: int) -> list[dict[str, Any]]:
    """Cases with a text to encode, then cases of arbitrary ids, some beyond the vocabulary, to decode."""
    rng = random.Random(0)
    found: list[dict[str, Any]] = []
    for text in TEXTS + [random_text(rng) for _ in range(count)]:
        found.append({"text": text, "tokens": tokenizer.encode(text, add_special_tokens=False).ids})
    for _ in range(count // 2):
        limit = rng.choice([256, tokenizer.get_vocab_size() + 40])
        found.append({"tokens": [rng.randrange(limit) for _ in range(12)]})
    for case in found:
        decoded = tokenizer.decode(case["tokens"], skip_special_tokens=False)
        if decoded != case.get("text"):
            case["decoded"] = decoded
    return found


def train(steps: list[Any], size: int, all_bytes: bool = True, unknown: str | None = None) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token=unknown, fuse_unk=unknown is not None))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps) if len(steps) > 1 else steps[0]
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet() if all_bytes else [],
        special_tokens=[] if all_bytes else ["<|endoftext|>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    return tokenizer


def split_steps(digits: str, behavior: str = "isolated", invert: bool = False) -> list[Any]:
    return [
        pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", digits)), behavior, invert),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]


def qwen() -> Tokenizer:
    tokenizer = train(split_steps(r"\p{N}"), 480)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tags = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in tags])
    return tokenizer


def llama() -> Tokenizer:
    """Has a word that only ignore_merges can reach."""
    file = json.loads(train(split_steps(r"\p{N}{1,3}"), 480).to_str())
    file["model"]["ignore_merges"] = True
    file["model"]["vocab"]["unmerged"] = len(file["model"]["vocab"])
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_end|>"])
    return tokenizer


def smollm() -> Tokenizer:
    """Lacks some bytes, as SmolLM2 does."""
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    return train(steps, 340, all_bytes=False)


def gpt2() -> Tokenizer:
    """Has every kind of added token."""
    tokenizer = train([pre_tokenizers.ByteLevel(add_prefix_space=True)], 480)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC()])
    tokenizer.add_special_tokens(["<|im_end|>", "<tag>", "<tag>s"])
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
            AddedToken("cat", single_word=True, normalized=True),
            AddedToken("cafe\u0301!", normalized=True),
            AddedToken("résumé", normalized=False),
            AddedToken("   ", normalized=True),
        ]
    )
    return tokenizer


def unknown_bytes() -> Tokenizer:
    """Also has the rarer forms of Split and Digits."""
    steps = [
        pre_tokenizers.Split(".", "removed"),
        pre_tokenizers.Digits(individual_digits=False),
        *split_steps(r"\p{N}+", "removed", invert=True),
    ]
    return train(steps, 340, all_bytes=False, unknown="<|endoftext|>")


def sentencepiece() -> Tokenizer:
    """Is refused, except under the hftokenizers tag."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=200, special_tokens=["<unk>", "<|im_end|>"], show_progress=False)
    tokenizer.train_from_iterator([CORPUS], trainer)
    return tokenizer


def configured_cases() -> list[dict[str, Any]]:
    """What Transformers makes of tokens that are declared only beside tokenizer.json."""
    from transformers import AutoTokenizer  # slow to import, and needed only here

    flags = {"lstrip": False, "rstrip": False, "single_word": False, "normalized": False}
    declared = {
        "482": {**flags, "content": "<|im_end|>", "special": True, "lstrip": True},
        "490": {**flags, "content": "<b>", "special": True, "rstrip": True},
        "489": {**flags, "content": "<a>", "special": False},
    }
    older_map = {"eos_token": {**flags, "content": "<b>"}, "additional_special_tokens": ["<c>"]}
    layouts: list[tuple[dict[str, Any], dict[str, Any]]] = [
        ({"added_tokens_decoder": declared, "eos_token": "<|im_end|>", "bos_token": None}, older_map),
        ({"eos_token": "<|im_end|>", "bos_token": {**flags, "__type": "AddedToken", "content": "<a>"}}, {}),
        ({"eos_token": "<|im_end|>", "pad_token": "<a>"}, older_map),
    ]
    found = []
    text = "x <a> <b> <c> <|im_end|> y"
    for config, token_map in layouts:
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
        files = {"tokenizer_config.json": config, "special_tokens_map.json": token_map}
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(HERE / "qwen" / "tokenizer.json", folder)
            for name, content in files.items():
                write_lines(Path(folder) / name, [content])
            tokenizer = AutoTokenizer.from_pretrained(folder)
        tokens = tokenizer.encode(text, add_special_tokens=False)
        found.append({"files": files, "text": text, "tokens": tokens, "named": tokenizer.special_tokens_map})
    return found


def write_lines(path: Path, rows: list[Any]) -> None:
    lines = [json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows]
    path.write_text("".join(lines), encoding="utf-8")


def write_fixtures() -> None:
    for make in [qwen, llama, smollm, gpt2, unknown_bytes, sentencepiece]:
        file = json.loads(make().to_str())
        if make in (smollm, gpt2):
            file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
        folder = HERE / make.__name__
        folder.mkdir(exist_ok=True)
        write_lines(folder / "tokenizer.json", [file])
        write_lines(folder / "cases.jsonl", cases(Tokenizer.from_file(str(folder / "tokenizer.json")), 30))
    write_lines(HERE / "qwen" / "configured.json", [configured_cases()])


def unicode_facts() -> dict[str, str]:
    """Planes 4 and up have no letters, numbers or combining marks."""
    characters = [chr(code) for code in range(0x40000) if not 0xD800 <= code < 0xE000]
    facts = {"all": "".join(characters)}
    for pattern in [r"\p{L}+", r"\p{N}+", r"\s+"]:
        pieces = pre_tokenizers.Split(Regex(pattern), "removed", invert=True).pre_tokenize_str(facts["all"])
        facts[pattern] = "".join(piece for piece, _ in pieces)
    facts["marked"] = "".join(f"a\u0345{character}\u0334\n{character}\n" for character in characters)
    facts["normalized"] = normalizers.NFC().normalize_str(facts["marked"])
    return facts


def main(command: str, argument: str = "") -> None:
    if command == "fixtures":
        write_fixtures()
    elif command == "live":
        for case in cases(Tokenizer.from_file(str(Path(argument) / "tokenizer.json")), 5000):
            print(json.dumps(case))
    elif command == "model":
        print(snapshot_download(argument, allow_patterns=["*config.json", "*token*.json", "*.jinja"]))
    elif command == "unicode":
        print(json.dumps(unicode_facts()))
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
