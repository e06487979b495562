"""Is score.py for models with experts or 4-bit weights, which it decodes first.

Each input line also has "quantize". With "packed", PEFT puts the adapter on bitsandbytes' own 4-bit layers
instead, which compute in bf16.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from decoded import load_decoded
from score import encode, load_tokenizer, logprobs, with_adapter


@torch.no_grad()
def score(job: dict[str, Any]) -> list[dict[str, Any]]:
    if job.get("packed"):
        base = transformers.AutoModelForCausalLM.from_pretrained(job["model"], device_map="cpu")
        assert base.is_loaded_in_4bit
        model = with_adapter(base, job["adapter"])
    else:
        base = load_decoded(Path(job["model"]), job["quantize"], torch.float64)
        model = with_adapter(base, job["adapter"]).double()
    tokenizer = load_tokenizer(job["model"])
    sequences = [encode(tokenizer, row) for row in job["rows"]]
    return [{"tokens": tokens, "logprobs": logprobs(model, tokens).tolist()} for tokens in sequences]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(score(json.loads(line))))
