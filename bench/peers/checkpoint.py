"""Writes a random bf16 checkpoint of a named shape, with a tokenizer that covers its whole vocabulary."""

from __future__ import annotations

import itertools
import string
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from workload import Shape

START, END = "<|im_start|>", "<|im_end|>"
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def random_model(shape: Shape, device: str) -> Any:
    config = transformers.Qwen3Config(
        num_hidden_layers=shape.layers,
        hidden_size=shape.hidden,
        intermediate_size=shape.ffn,
        num_attention_heads=shape.query_heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=shape.head_size,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=shape.tied,
        max_position_embeddings=40960,
        rope_theta=1e6,
        eos_token_id=shape.vocabulary - 1,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config).to(torch.bfloat16)
    with torch.no_grad():
        rule_out(model, config.eos_token_id)
    return model


def rule_out(model: Any, token: int) -> None:
    """Gives a token a probability of zero in any engine, so that all completions have the full length.

    Channel 0 of the residual stream starts at 1 and no layer writes to it. The token's logit reads that
    channel with a large negative weight.
    """
    model.get_input_embeddings().weight[:, 0] = 1
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight[0] = 0
        layer.mlp.down_proj.weight[0] = 0
    model.get_output_embeddings().weight[token, 0] = -4096


def generated_tokenizer(size: int) -> Any:
    """Returns a byte-level BPE whose merges spell every short run of letters. END is its last token."""
    pieces = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    runs = (
        "".join(run)
        for n in itertools.count(2)
        for run in itertools.product(string.ascii_lowercase, repeat=n)
    )
    words = list(itertools.islice(runs, size - len(pieces) - 2))
    vocabulary = {piece: i for i, piece in enumerate(pieces + words)}
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [(word[:-1], word[-1]) for word in words]))
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = tokenizers.decoders.ByteLevel()
    bpe.add_special_tokens([START, END])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token=END, pad_token=END, chat_template=TEMPLATE
    )


def write_checkpoint(shape: Shape, folder: Path, device: str = "cpu") -> None:
    random_model(shape, device).save_pretrained(folder)
    generated_tokenizer(shape.vocabulary).save_pretrained(folder)


def conversations(folder: Path, count: int, tokens: int) -> list[list[dict[str, str]]]:
    """Returns different prompts that each come to exactly so many tokens, chat template included."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return [conversation(tokenizer, f"{i}. Write a long story:", tokens) for i in range(count)]


def conversation(tokenizer: Any, text: str, tokens: int) -> list[dict[str, str]]:
    for letter in itertools.islice(itertools.cycle("a b c d e f g "), 4 * tokens):
        messages = [{"role": "user", "content": text}]
        rendered = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        if len(tokenizer.encode(rendered, add_special_tokens=False)) == tokens:
            return messages
        text += letter
    raise ValueError(f"no prompt comes to {tokens} tokens with this model's template")
