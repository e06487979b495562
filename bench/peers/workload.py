"""The model shapes and the work that every side is given. Needs only the standard library."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
LEARNING_RATE = 1e-5
OUT_OF_MEMORY = 4  # the exit status of a peer that stopped itself

# Set before a peer is imported: it must neither fetch nor report anything.
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}


@dataclass(frozen=True)
class Shape:
    """A Qwen3 model's sizes."""

    layers: int
    hidden: int
    ffn: int
    query_heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    tied: bool = True


SHAPES = {
    "small": Shape(2, 128, 256, 2, 1, 64, 1024),
    "qwen3-0.6b": Shape(28, 1024, 3072, 16, 8, 128, 151936),
    "qwen3-4b": Shape(36, 2560, 9728, 32, 8, 128, 151936),
    "qwen3-8b": Shape(36, 4096, 12288, 32, 8, 128, 151936, tied=False),
}


@dataclass(frozen=True)
class Grpo:
    """On-policy GRPO steps with no KL term, and an adapter on all seven projections."""

    prompts: int
    prompt_tokens: int
    samples: int
    new_tokens: int
    rank: int = 32
    steps: int = 2

    @property
    def completions(self) -> int:
        return self.prompts * self.samples

    @property
    def sampled_tokens(self) -> int:
        return self.completions * self.new_tokens


GRPO = {
    "cpu": Grpo(prompts=2, prompt_tokens=130, samples=8, new_tokens=64),
    "gpu": Grpo(prompts=32, prompt_tokens=256, samples=8, new_tokens=512),
    "small": Grpo(prompts=2, prompt_tokens=70, samples=8, new_tokens=16),
}

# Lockstep's built-in `length` reward with this limit differs between completions, so every group has a
# gradient.
REWARD_MAX_LENGTH = 16


def length_reward(text: str) -> float:
    return REWARD_MAX_LENGTH / max(len(text.strip()), REWARD_MAX_LENGTH)
