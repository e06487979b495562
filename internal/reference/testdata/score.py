"""Scores rows with Transformers and PEFT in float64.

Each input line is {"model", "adapter", "rows"}, with rows as lockstep score takes them. Each output line
is a list of {"tokens", "logprobs"}. With "tokens_only", no weights are loaded.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file


def read_adapter(folder: Path) -> dict[str, torch.Tensor]:
    return load_file(folder / "adapter_model.safetensors")


def load_model(name: str, adapter: str) -> Any:
    """Fails where the libraries would only warn that tensors are missing or left over."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float64, output_loading_info=True
    )
    assert not any(report.values()), report
    return with_adapter(model, adapter).double()


def with_adapter(model: Any, adapter: str) -> Any:
    if not adapter:
        return model
    model = peft.PeftModel.from_pretrained(model, adapter, is_trainable=True).eval()
    assert adapter_state(model).keys() == read_adapter(Path(adapter)).keys()
    return model


def adapter_state(model: Any) -> dict[str, torch.Tensor]:
    return dict(peft.get_peft_model_state_dict(model, save_embedding_layers=False))


def logprobs(model: Any, tokens: list[int], temperature: float = 1.0) -> torch.Tensor:
    ids = torch.tensor(tokens)
    logits = model(ids[None]).logits[0, :-1].double() / temperature
    return logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0]


def encode(tokenizer: Any, row: dict[str, Any]) -> list[int]:
    text = row.get("text")
    if text is None:
        is_prompt = row["messages"][-1]["role"] != "assistant"
        text = tokenizer.apply_chat_template(row["messages"], add_generation_prompt=is_prompt, tokenize=False)
    return list(tokenizer.encode(text, add_special_tokens=False))


def load_tokenizer(name: str) -> Any:
    # AutoTokenizer would replace a Qwen model's pre-tokenizer with Qwen's, whatever tokenizer.json says.
    return transformers.PreTrainedTokenizerFast.from_pretrained(name)


@torch.no_grad()
def score(job: dict[str, Any]) -> list[dict[str, Any]]:
    if job.get("tokens_only"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
        return [{"tokens": encode(tokenizer, row)} for row in job["rows"]]
    tokenizer = load_tokenizer(job["model"])
    model = load_model(job["model"], job["adapter"])
    sequences = [encode(tokenizer, row) for row in job["rows"]]
    return [{"tokens": tokens, "logprobs": logprobs(model, tokens).tolist()} for tokens in sequences]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(score(json.loads(line))))
