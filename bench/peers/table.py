"""Turns the saved parts into the comparison. A row appears once all the parts that it needs are there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import astuple, dataclass

from workload import Json

TRL_PARTS = {"trl": "TRL", "trl-checkpointing": "TRL, checkpointing", "trl-accumulation": "TRL"}
LLAMA_PARTS = {"llama": "llama.cpp", "llama-packaged": "llama.cpp as packaged"}


@dataclass(frozen=True)
class Row:
    measure: str
    lockstep: str
    against: str
    result: str
    must: str = ""
    goal: str = ""
    met: str = ""


def verdict(must: bool, goal: bool = False) -> str:
    if not must:
        return "NO"
    return "goal" if goal else "must"


def gib(size: float) -> str:
    return f"{size / 2**30:.2f} GiB"


def grpo_rows(ours: Json, theirs: Json, peer: str, judged: bool) -> Iterator[Row]:
    our_step, their_step = ours["process_seconds"] / len(ours["metrics"]), min(theirs["step_seconds"])
    speed = their_step / our_step
    peer += f", micro-batch {theirs['micro_batch']}"
    result = f"{speed:.2f}x"
    if ours["sampled_tokens"] != theirs["sampled_tokens"]:
        result += f" (unequal work: {ours['sampled_tokens']} and {theirs['sampled_tokens']} tokens)"
    targets = ("4x", "6x", verdict(speed >= 4, speed >= 6)) if judged else ()
    yield Row(f"GRPO step: {peer}", f"{our_step:.1f} s", f"{their_step:.1f} s", result, *targets)

    saving = theirs["peak_bytes"] / ours["peak_bytes"]
    targets = ("1/4", "1/6", verdict(saving >= 4, saving >= 6)) if judged else ()
    peaks = gib(ours["peak_bytes"]), gib(theirs["peak_bytes"])
    yield Row(f"Peak resident memory: {peer}", *peaks, f"1/{saving:.2f}", *targets)


def decode_rows(ours: Json, theirs: Json, peer: str) -> Iterator[Row]:
    for batch in ours["batches"]:
        rivals = [rival for rival in theirs["batches"] if rival["batch"] == batch["batch"]]
        best = max(rivals, key=lambda rival: rival["tokens_per_s"])
        speed = batch["tokens_per_s"] / best["tokens_per_s"]
        yield Row(
            f"Decode, batch {batch['batch']}: {peer}",
            f"{batch['tokens_per_s']:.1f} tokens/s",
            f"{best['tokens_per_s']:.1f} tokens/s ({best['setting']})",
            f"{speed:.2f}x, {batch['read_share']:.0%} of read bandwidth",
            "1x",
            "1.3x or 90%",
            verdict(speed >= 1, speed >= 1.3 or batch["read_share"] >= 0.9),
        )


def matmul_row(report: Json) -> Row:
    share = report["share"]
    rate, peak = f"{report['gflop_per_s']:.1f} GFLOP/s", f"{report['peaks']['gflop_per_s']:.1f} GFLOP/s"
    met = verdict(share >= 0.75, share >= 0.9)
    return Row("Large matmul: FMA peak", rate, peak, f"{share:.1%}", "75%", "90%", met)


def launch_row(report: Json) -> Row:
    seconds = report["median_seconds"]
    text = f"{seconds:.2f} s"
    return Row("Launch to first token", text, "", text, "2 s", "1 s", verdict(seconds <= 2, seconds <= 1))


def scaling_rows(reports: Json) -> Iterator[Row]:
    def growth(measure: str, large: float, base: float, texts: tuple[str, str]) -> Row:
        return Row(measure, *texts, f"{large / base:.2f}x", "10x at most", "", verdict(large <= 10 * base))

    base, prompts, length = reports["base"], reports["prompts"], reports["length"]
    times = prompts["step_seconds"], base["step_seconds"]
    yield growth("10x the prompts: step", *times, (f"{times[0]:.2f} s", f"{times[1]:.2f} s"))
    peak, plan = prompts["peak_bytes"], prompts["memory"]["total"]
    result = f"{peak / plan:.0%}"
    yield Row(
        "10x the prompts: peak and plan",
        gib(peak),
        gib(plan),
        result,
        "100% at most",
        "",
        verdict(peak <= plan),
    )
    peaks = length["peak_bytes"], base["peak_bytes"]
    yield growth("10x the length: peak", *peaks, (gib(peaks[0]), gib(peaks[1])))


def rows(parts: Json) -> Iterator[Row]:
    for name, peer in TRL_PARTS.items():
        if "grpo" in parts and name in parts:
            yield from grpo_rows(parts["grpo"], parts[name], peer, judged=name == "trl")
    for name, peer in LLAMA_PARTS.items():
        if "decode" in parts and name in parts:
            yield from decode_rows(parts["decode"], parts[name], peer)
    if "matmul" in parts:
        yield matmul_row(parts["matmul"])
    if "launch" in parts:
        yield launch_row(parts["launch"])
    if "scaling" in parts:
        yield from scaling_rows(parts["scaling"])


def markdown(table: list[Row]) -> str:
    cells = [("Measure", "Lockstep", "Against", "Result", "Must", "Goal", "Met"), *map(astuple, table)]
    widths = [max(len(line[column]) for line in cells) for column in range(len(cells[0]))]
    cells.insert(1, tuple("-" * width for width in widths))
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)
