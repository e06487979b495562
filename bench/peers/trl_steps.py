"""Times TRL's GRPOTrainer with PEFT. As a script, it does so on the CPU and prints JSON."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
import peft
import psutil
import torch
import transformers
import trl
from workload import GRPO, LEARNING_RATE, OUT_OF_MEMORY, PROJECTIONS, Grpo, Json, length_reward

MEMORY_RESERVE = 2**30


class StepClock(transformers.TrainerCallback):  # type: ignore[misc]
    """Times sampling, rewards, the backward pass and the optimizer, and leaves out loading and logging."""

    def __init__(self, after_step: Callable[[list[float]], None]) -> None:
        self.after_step = after_step
        self.started = 0.0
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self.started)
        self.after_step(self.seconds)


def show_step(seconds: list[float]) -> None:
    print(f"TRL step {len(seconds)}: {seconds[-1]:.1f} s", file=sys.stderr, flush=True)


def reward(completions: list[list[Json]], **_: Any) -> list[float]:
    return [length_reward(messages[-1]["content"]) for messages in completions]


def device_settings(device: str) -> Json:
    # TRL's default is bf16, which a CPU without bf16 instructions emulates slowly.
    on_gpu = device == "cuda"
    dtype = "bfloat16" if on_gpu else "float32"
    return {"use_cpu": not on_gpu, "bf16": on_gpu, "model_init_kwargs": {"dtype": dtype}}


def train(
    model: Path, prompts: list[Any], work: Grpo, micro_batch: int, settings: Json, clock: StepClock
) -> Json:
    with tempfile.TemporaryDirectory() as output, contextlib.redirect_stdout(sys.stderr):
        config = trl.GRPOConfig(
            output_dir=output,
            max_steps=work.steps,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=work.completions // micro_batch,
            num_generations=work.samples,
            max_completion_length=work.new_tokens,
            beta=0.0,
            learning_rate=LEARNING_RATE,
            lr_scheduler_type="constant",
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **settings,
        )
        trainer = trl.GRPOTrainer(
            model=str(model),
            args=config,
            reward_funcs=reward,
            train_dataset=datasets.Dataset.from_dict({"prompt": prompts}),
            peft_config=peft.LoraConfig(
                r=work.rank, lora_alpha=2 * work.rank, target_modules=PROJECTIONS, task_type="CAUSAL_LM"
            ),
            callbacks=[clock],
        )
        trainer.train()
    logs = [entry for entry in trainer.state.log_history if "grad_norm" in entry]
    return {
        "step_seconds": clock.seconds,
        "sampled_tokens": [round(entry["completions/mean_length"] * work.completions) for entry in logs],
        "total_tokens": round(logs[-1]["num_tokens"]),
        "groups_without_gradient": sum(round(entry["frac_reward_zero_std"] * work.prompts) for entry in logs),
        "grad_norms": [entry["grad_norm"] for entry in logs],
        "micro_batch": micro_batch,
        "checkpointing": trainer.model.is_gradient_checkpointing,
        "versions": {module.__name__: module.__version__ for module in (torch, transformers, peft, trl)},
    }


def guard_memory() -> None:
    """Ends the process before the machine starts to thrash, which would spoil the timing."""
    while psutil.virtual_memory().available > MEMORY_RESERVE:
        time.sleep(0.2)
    os._exit(OUT_OF_MEMORY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, help="a folder written by prepare.py")
    parser.add_argument("workload", choices=GRPO)
    parser.add_argument("--micro-batch", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--checkpointing", action="store_true")
    args = parser.parse_args()

    threading.Thread(target=guard_memory, daemon=True).start()
    torch.set_num_threads(args.threads)
    rows = (args.inputs / "train.jsonl").read_text().splitlines()
    prompts = [json.loads(row)["messages"] for row in rows]
    settings = {**device_settings("cpu"), "gradient_checkpointing": args.checkpointing}
    result = train(
        args.inputs / "model", prompts, GRPO[args.workload], args.micro_batch, settings, StepClock(show_step)
    )
    result["threads"] = torch.get_num_threads()
    result["mkl"] = torch.backends.mkl.is_available()
    result["vector_instructions"] = torch.backends.cpu.get_cpu_capability()
    print(json.dumps(result))


if __name__ == "__main__":
    main()
