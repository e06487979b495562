"""Compares merged checkpoints with PEFT's own merge, done in float64 and then rounded to bf16.

Each input line is {"model", "adapter", "merged"}. Each output line is the share of values that differ,
in the tensor where that is largest.
"""

from __future__ import annotations

import json
import sys

import torch
from score import load_model


def largest_share(job: dict[str, str]) -> float:
    adapted = load_model(job["model"], job["adapter"])
    head = adapted.get_output_embeddings()
    if hasattr(head, "base_layer"):  # or its update would reach a tied embedding too
        head.base_layer.weight = torch.nn.Parameter(head.base_layer.weight.detach().clone())
    want = adapted.merge_and_unload().bfloat16().state_dict()
    got = load_model(job["merged"], "").state_dict()
    assert got.keys() == want.keys()
    return max(float((got[name] != want[name]).float().mean()) for name in want)


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(largest_share(json.loads(line))))
