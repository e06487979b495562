"""Repeats training runs with PyTorch's autograd and AdamW, in float64.

Each input line is {"config", "run"}, with the training "rows" too for SFT. Of a GRPO run, only the tokens,
masks and rewards in rollouts.jsonl are used. Each output line has the steps' losses and gradient norms,
and the distances from the final adapter to the starting one and to the run's.
"""

from __future__ import annotations

import json
import statistics
import sys
from pathlib import Path
from typing import Any

import torch
from score import adapter_state, encode, load_model, load_tokenizer, logprobs, read_adapter


class GRPO:
    def __init__(self, job: dict[str, Any]) -> None:
        self.algorithm = job["config"]["algorithm"]
        self.rollout = job["config"]["rollout"]
        self.reference = load_model(job["config"]["model"]["path"], job["config"]["model"]["adapter"])
        lines = (Path(job["run"]) / "rollouts.jsonl").read_bytes().splitlines()
        self.episodes = [json.loads(line) for line in lines]

    def loss(self, model: Any, step: int) -> torch.Tensor:
        episodes = [episode for episode in self.episodes if episode["step"] == step]
        losses = [self.token_losses(model, episode, advantage(episode, episodes)) for episode in episodes]
        if self.algorithm["aggregation"] == "sequence":
            return torch.stack([tokens.mean() for tokens in losses]).mean()
        if self.algorithm["aggregation"] == "constant":
            return torch.cat(losses).sum() / (len(losses) * self.rollout["max_tokens"])
        return torch.cat(losses).mean()

    def token_losses(self, model: Any, episode: dict[str, Any], gain: float) -> torch.Tensor:
        (sequence,) = episode["sequences"]
        sampled = torch.tensor(sequence["mask"][1:], dtype=torch.bool)
        current = logprobs(model, sequence["tokens"], self.rollout["temperature"])[sampled]
        with torch.no_grad():
            reference = logprobs(self.reference, sequence["tokens"], self.rollout["temperature"])[sampled]
        # Each batch is used once, so the ratio is 1 and no clip acts.
        ratio = (current - current.detach()).exp()
        policy = -gain * (current if self.algorithm["loss_fn"] == "cispo" else ratio)
        gap = reference - current
        return policy + self.algorithm["kl_penalty_coef"] * (gap.exp() - gap - 1)


def advantage(episode: dict[str, Any], episodes: list[dict[str, Any]]) -> float:
    rewards = [other["reward"] for other in episodes if other["group"] == episode["group"]]
    return float((episode["reward"] - statistics.mean(rewards)) / (statistics.stdev(rewards) + 1e-4))


class SFT:
    def __init__(self, job: dict[str, Any]) -> None:
        self.tokenizer = load_tokenizer(job["config"]["model"]["path"])
        self.rows = job["rows"]
        self.batch_size = job["config"]["data"]["batch_size"]

    def loss(self, model: Any, step: int) -> torch.Tensor:
        batch = self.rows[(step - 1) * self.batch_size : step * self.batch_size]
        return -torch.cat([self.assistant_logprobs(model, row) for row in batch]).mean()

    def assistant_logprobs(self, model: Any, row: dict[str, Any]) -> torch.Tensor:
        tokens = encode(self.tokenizer, row)
        marked = torch.zeros(len(tokens), dtype=torch.bool)
        for turn, message in enumerate(row["messages"]):
            if message["role"] == "assistant":
                start = len(encode(self.tokenizer, {"messages": row["messages"][:turn]}))
                marked[start : tokens.index(self.tokenizer.eos_token_id, start) + 1] = True
        return logprobs(model, tokens)[marked[1:]]


def distance(model: Any, adapter: Path) -> float:
    stored = read_adapter(adapter)
    differences = [(values - stored[name]).flatten() for name, values in adapter_state(model).items()]
    return float(torch.cat(differences).norm())


def replay(job: dict[str, Any]) -> dict[str, Any]:
    config, trainer = job["config"], job["config"]["trainer"]
    objective = GRPO(job) if config["dataset_type"] == "rl" else SFT(job)
    model = load_model(config["model"]["path"], config["model"]["adapter"])
    trained = [values for values in model.parameters() if values.requires_grad]
    optimizer = torch.optim.AdamW(
        trained,
        lr=trainer["learning_rate"],
        betas=(trainer["beta1"], trainer["beta2"]),
        eps=trainer["eps"],
        weight_decay=trainer["weight_decay"],
    )
    steps = []
    for step in range(1, trainer["max_steps"] + 1):
        optimizer.zero_grad()
        loss = objective.loss(model, step)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, trainer["grad_clip"])
        optimizer.step()
        steps.append({"loss": loss.item(), "grad_norm": norm.item()})
    return {
        "steps": steps,
        "to_start": distance(model, Path(config["model"]["adapter"])),
        "to_run": distance(model, Path(job["run"]) / "adapter"),
    }


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(replay(json.loads(line))))
