"""Lockstep's parts of the CPU comparison."""

from __future__ import annotations

import json
import statistics
import tempfile
from pathlib import Path

from process import Setup, run
from workload import LEARNING_RATE, Json

MEMORY = "3.5GiB"


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def project(setup: Setup) -> Json:
    work = setup.grpo
    return {
        "dataset_type": "rl",
        "data": {"batch_size": work.prompts, "group_size": work.samples},
        "model": {"path": str(setup.inputs / "model"), "qlora_rank": work.rank},
        "algorithm": {"kl_penalty_coef": 0},
        "rollout": {"max_tokens": work.new_tokens},
        "trainer": {"max_steps": work.steps, "learning_rate": LEARNING_RATE},
        "engine": {"device": "cpu", "memory": MEMORY, "threads": setup.threads},
    }


def grpo(setup: Setup) -> Json:
    with tempfile.TemporaryDirectory(dir=setup.inputs) as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(project(setup)))
        (folder / "train.jsonl").write_bytes((setup.inputs / "train.jsonl").read_bytes())
        finished = run([setup.lockstep, "run", folder, "--output", folder / "run"])
        metrics = read_lines(folder / "run/metrics.jsonl")
        episodes = read_lines(folder / "run/rollouts.jsonl")
    sampled = [step["tokens_sampled"] for step in metrics]
    total = sum(len(sequence["tokens"]) for episode in episodes for sequence in episode["sequences"])
    trained = {(episode["step"], episode["group"]) for episode in episodes if episode["advantage"]}
    setup.check_work(sampled, total, setup.grpo.steps * setup.grpo.prompts - len(trained))
    return {
        "process_seconds": finished.seconds,
        "peak_bytes": finished.peak_bytes,
        "sampled_tokens": sampled,
        "total_tokens": total,
        "metrics": metrics,
    }


def bench(setup: Setup, name: str, flags: Json) -> Json:
    words = [f"--{flag}={value}" for flag, value in flags.items()]
    finished = run(
        [setup.lockstep, "bench", name, "--device=cpu", f"--threads={setup.threads}", "--json", *words]
    )
    return {**json.loads(finished.output), "peak_bytes": finished.peak_bytes}


def decode(setup: Setup) -> Json:
    flags = {
        "model": setup.inputs / "model",
        "batch": ",".join(map(str, setup.batches)),
        "prompt-tokens": setup.decode_prompt_tokens,
        "new-tokens": setup.decode_new_tokens,
    }
    return bench(setup, "decode", flags)


def matmul(setup: Setup) -> Json:
    """Adds the share of the peak over a layer's four matmuls together, each with its adapter."""
    model, rows = ("tiny", 64) if setup.small else ("qwen3-0.6b", 4096)
    report = bench(setup, "kernels", {"model": model, "rows": rows, "op": "Linear", "duration": "1s"})
    layer = [t for t in report["timings"] if t["op"] == "Linear" and not t["shape"].startswith("head")]
    rate = sum(t["gflop_per_s"] * t["seconds"] for t in layer) / sum(t["seconds"] for t in layer)
    return {**report, "gflop_per_s": rate, "share": rate / report["peaks"]["gflop_per_s"]}


def launch(setup: Setup) -> Json:
    command = [setup.lockstep, "generate", "--device=cpu", "--model", setup.inputs / "model"]
    command += ["--prompt=Hello", "--max-tokens=1"]
    run(command)  # brings the checkpoint into the page cache
    seconds = [run(command).seconds for _ in range(9)]
    return {"seconds": seconds, "median_seconds": statistics.median(seconds)}


def scaling(setup: Setup) -> Json:
    def step(groups: int, length: int) -> Json:
        flags = {
            "model": "tiny" if setup.small else "smollm2-135m",
            "steps": 2,
            "groups": groups,
            "samples": 8,
            "prompt-tokens": 64 * length,
            "new-tokens": 32 * length,
            "memory": MEMORY,
        }
        return bench(setup, "step", flags)

    return {"base": step(1, 1), "prompts": step(10, 1), "length": step(1, 10)}
