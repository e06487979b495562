"""Times a peer's GRPO steps on random weights of a named shape.

This has been rehearsed on a CPU, except for trl-vllm, and has not run on a GPU.
"""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import gpu_common
from workload import GRPO, SHAPES, Grpo, Json, Shape

PACKAGES = {
    "transformers": ["torch", "transformers", "peft"],
    "trl": ["torch", "transformers", "peft", "datasets", "trl"],
    "trl-vllm": ["torch", "transformers", "peft", "datasets", "trl", "vllm"],
}


def time_transformers(args: argparse.Namespace, shape: Shape, work: Grpo, report: Json) -> None:
    import transformers_steps

    report["steps"] = []
    for step in transformers_steps.steps(shape, work, args.device, args.micro_batch):
        report["steps"].append(step)
        report["step_seconds"] = min(done["seconds"] for done in report["steps"])
        gpu_common.save(args, report)


def time_trl(args: argparse.Namespace, shape: Shape, work: Grpo, report: Json) -> None:
    import checkpoint
    import trl_steps

    def save(seconds: list[float]) -> None:
        report.update(steps=[{"seconds": step} for step in seconds], step_seconds=min(seconds))
        gpu_common.save(args, report)

    settings = {**trl_steps.device_settings(args.device), "gradient_checkpointing": False}
    if args.peer == "trl-vllm":
        settings.update(
            use_vllm=True,
            vllm_mode="colocate",
            vllm_gpu_memory_utilization=0.35,
            vllm_max_model_length=work.prompt_tokens + work.new_tokens,
        )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checkpoint.write_checkpoint(shape, folder, args.device)
        prompts = checkpoint.conversations(folder, work.prompts * work.steps, work.prompt_tokens)
        result = trl_steps.train(folder, prompts, work, args.micro_batch, settings, trl_steps.StepClock(save))
    if result["sampled_tokens"] != [work.sampled_tokens] * work.steps:
        del report["step_seconds"]
        gpu_common.save(args, report)
        raise RuntimeError(f"{result['sampled_tokens']} sampled tokens are not those of {work}")
    report["trl"] = result


def main() -> None:
    parser = gpu_common.parser(__doc__)
    parser.add_argument("peer", choices=PACKAGES)
    parser.add_argument("--model", choices=SHAPES, default="qwen3-0.6b")
    parser.add_argument("--steps", type=int, help="the fastest counts; 1 after a warm-up, or 2 for TRL")
    parser.add_argument(
        "--micro-batch", type=int, default=16, help="sequences a backward pass; 16 suits 80 GB"
    )
    args = parser.parse_args()
    report = gpu_common.start(args, PACKAGES[args.peer])

    plain = args.peer == "transformers"
    model = "small" if args.small else args.model
    work = replace(GRPO["small" if args.small else "gpu"], steps=args.steps or (1 if plain else 2))
    report.update(peer=args.peer, model=model, work=asdict(work))
    (time_transformers if plain else time_trl)(args, SHAPES[model], work, report)
    if args.device == "cuda":
        import torch

        report["peak_allocated_bytes"] = torch.cuda.max_memory_allocated()
    gpu_common.finish(args, report)


if __name__ == "__main__":
    main()
