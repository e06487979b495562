"""The peers' parts of the CPU comparison."""

from __future__ import annotations

import itertools
import json
import sys

from process import Failure, OutOfMemory, Setup, run, script
from workload import OFFLINE, Json


def trl(setup: Setup, checkpointing: bool, passes: int = 2) -> Json:
    """Trains on each batch in so many passes, whose gradients accumulate, or in more if memory runs out."""
    command = [*script("trl_steps.py"), setup.inputs, setup.workload, f"--threads={setup.threads}"]
    command.append(f"--micro-batch={setup.grpo.completions // passes}")
    if checkpointing:
        command.append("--checkpointing")
    try:
        finished = run(command)
    except OutOfMemory:
        if passes == setup.grpo.completions:
            raise
        print(f"TRL ran out of memory: trying {2 * passes} passes a step", file=sys.stderr, flush=True)
        return trl(setup, checkpointing, 2 * passes)
    result: Json = json.loads(finished.output)
    setup.check_work(result["sampled_tokens"], result["total_tokens"], result["groups_without_gradient"])
    return {**result, "process_seconds": finished.seconds, "peak_bytes": finished.peak_bytes}


def llama(setup: Setup, native: bool) -> Json:
    """Times decoding in both 16-bit formats and both kinds of attention, with native or packaged kernels."""
    environment = dict(OFFLINE)
    if native:
        libraries = [setup.ggml / f"libggml{part}.so" for part in ("-base", "-cpu", "")]
        # The loader only warns of a library that it cannot preload.
        if not all(library.exists() for library in libraries):
            raise Failure(f"{setup.ggml} holds no ggml libraries: run build-ggml.sh")
        environment["LD_PRELOAD"] = ":".join(map(str, libraries))
    settings = itertools.product(("f16", "bf16"), ("on", "off"))
    return {"batches": [batch for setting in settings for batch in decode(setup, environment, *setting)]}


def decode(setup: Setup, environment: dict[str, str], dtype: str, flash: str) -> list[Json]:
    # llama.cpp gives each sequence a multiple of 256 positions.
    context = 256 * max(setup.batches)
    command = [setup.llama, "--model", setup.inputs / f"{dtype}.gguf", "--output-format", "jsonl"]
    command += ["--threads", setup.threads, "--ctx-size", context, "--no-mmap", "--flash-attn", flash]
    command += ["-npp", setup.decode_prompt_tokens, "-ntg", setup.decode_new_tokens]
    command += ["-npl", ",".join(map(str, setup.batches))]
    lines = run(command, environment).output.splitlines()
    rows = [json.loads(line) for line in lines if line.startswith("{")]
    if [(row["pl"], row["tg"]) for row in rows] != [
        (batch, setup.decode_new_tokens) for batch in setup.batches
    ]:
        raise Failure(f"llama.cpp did other work than it was given: {rows}")
    setting = f"{dtype}, flash attention {flash}"
    return [
        {"batch": row["pl"], "setting": setting, "tokens_per_s": row["speed_tg"], "raw": row} for row in rows
    ]
