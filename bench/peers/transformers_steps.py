"""A plain GRPO loop on Transformers with PEFT, in bf16. Not yet run on a GPU."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import peft
import torch
from checkpoint import random_model
from workload import LEARNING_RATE, PROJECTIONS, Grpo, Json, Shape

WARM_UP_TOKENS = 8


class Loop:
    def __init__(self, shape: Shape, rank: int, device: str, micro_batch: int) -> None:
        self.device = device
        self.micro_batch = micro_batch
        self.vocabulary = shape.vocabulary
        adapter = peft.LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules=PROJECTIONS, task_type="CAUSAL_LM"
        )
        self.model = peft.get_peft_model(random_model(shape, device), adapter, autocast_adapter_dtype=False)
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(self.parameters, lr=LEARNING_RATE, fused=True)

    def clock(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def sample(self, work: Grpo) -> Any:
        """Samples all completions in one batch, with the adapter merged, which saves its small matmuls."""
        prompts = torch.randint(self.vocabulary - 1, (work.prompts, work.prompt_tokens), device=self.device)
        prompts = prompts.repeat_interleave(work.samples, dim=0)
        self.model.eval()
        self.model.merge_adapter()
        sequences = self.model.generate(
            input_ids=prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=True,
            top_k=0,
            max_new_tokens=work.new_tokens,
            pad_token_id=self.vocabulary - 1,
        )
        self.model.unmerge_adapter()
        if (sequences == self.vocabulary - 1).any():
            raise RuntimeError("a completion ended early")
        return sequences

    def backward(self, sequences: Any, work: Grpo) -> None:
        """On policy, PPO's ratio is 1, so its gradient needs no separate pass for the old logprobs."""
        rewards = (
            (sequences[:, work.prompt_tokens :] % 2 == 0).float().mean(1).view(work.prompts, work.samples)
        )
        advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
        self.model.train()
        for tokens, weights in zip(
            sequences.split(self.micro_batch), advantages.view(-1).split(self.micro_batch)
        ):
            logits = self.model(
                input_ids=tokens[:, :-1], logits_to_keep=work.new_tokens, use_cache=False
            ).logits
            targets = tokens[:, work.prompt_tokens :]
            losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), targets.flatten(), reduction="none"
            )
            ((losses.view_as(targets) * weights[:, None]).sum() / work.sampled_tokens).backward()

    def step(self, work: Grpo) -> Json:
        started = self.clock()
        sequences = self.sample(work)
        sampled = self.clock()
        self.backward(sequences, work)
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {
            "seconds": self.clock() - started,
            "sample_seconds": sampled - started,
            "tokens_sampled": sequences[:, work.prompt_tokens :].numel(),
            "grad_norm": norm.item(),
        }


def steps(shape: Shape, work: Grpo, device: str, micro_batch: int) -> Iterator[Json]:
    loop = Loop(shape, work.rank, device, micro_batch)
    loop.step(replace(work, prompts=2, new_tokens=WARM_UP_TOKENS))
    for _ in range(work.steps):
        yield loop.step(work)
