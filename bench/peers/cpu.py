"""Runs Lockstep and its peers on the same work on the CPU, one after another, and prints the comparison."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import ours
import table
import theirs
from process import Failure, Setup, run, script
from workload import SHAPES, Json

PARTS: dict[str, Callable[[Setup], Json]] = {
    "launch": ours.launch,
    "grpo": ours.grpo,
    "trl": partial(theirs.trl, checkpointing=False),
    "decode": ours.decode,
    "llama": partial(theirs.llama, native=True),
    "matmul": ours.matmul,
    "trl-checkpointing": partial(theirs.trl, checkpointing=True),
    "scaling": ours.scaling,
    "trl-accumulation": partial(theirs.trl, checkpointing=False, passes=4),
    "llama-packaged": partial(theirs.llama, native=False),
}
OPTIONAL = ("scaling", "trl-accumulation", "llama-packaged")


def parse_arguments() -> argparse.Namespace:
    tools = Path(sys.prefix).parent
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"from {', '.join(PARTS)}; by default all but the last {len(OPTIONAL)}")
    add("--report", action="store_true", help="run nothing, and show the saved results")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--small", action="store_true", help="rehearse at a tiny size")
    add("--model", help="a folder or a Hugging Face name, instead of random weights")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--work", type=Path, default=Path("build/peers"), help="the folder for inputs and results")
    add("--lockstep", type=Path, default=Path("bin/lockstep"))
    add("--llama", type=Path, default=tools / "llama/bin/llama-batched-bench")
    add("--ggml", type=Path, default=tools / "ggml/lib", help="the libraries from build-ggml.sh")
    args = parser.parse_args()
    for name in args.parts:
        if name not in PARTS:
            parser.error(f"no part is called {name!r}: choose from {', '.join(PARTS)}")
    return args


def make_setup(args: argparse.Namespace) -> Setup:
    model = args.model or ("small" if args.small else "qwen3-0.6b")
    if model not in SHAPES and Path(model).is_dir():
        model = str(Path(model).resolve())
    name = re.sub(r"[^\w.-]", "_", model) + ("-small" if args.small else "-cpu")
    paths = (path.resolve() for path in (args.work / name, args.lockstep, args.llama, args.ggml))
    return Setup(model, args.small, args.threads, *paths)


def measure(setup: Setup, names: list[str], results: Path) -> list[str]:
    """Saves each part as it finishes, and returns those that failed."""
    if not setup.inputs.exists():
        run(
            [*script("prepare.py"), setup.inputs, setup.model, setup.workload],
            {"HF_HUB_DISABLE_TELEMETRY": "1"},
        )
    results.mkdir(exist_ok=True)
    started = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
    failed = []
    for name in names:
        print(f"== {name}", file=sys.stderr, flush=True)
        path = results / f"{name}.json"
        context = {"run": started, "threads": setup.threads, "load_average_before": os.getloadavg()[0]}
        try:
            path.write_text(json.dumps({**PARTS[name](setup), **context}, indent=1) + "\n")
        except (Failure, OSError, KeyError, ValueError) as error:
            print(f"{name} failed: {error!r}", file=sys.stderr, flush=True)
            failed.append(name)
    return failed


def show(setup: Setup, parts: Json, as_json: bool) -> None:
    rows = list(table.rows(parts))
    summary = json.dumps({"model": setup.model, "table": list(map(asdict, rows)), "parts": parts}, indent=1)
    (setup.inputs / "comparison.json").write_text(summary + "\n")
    if as_json:
        print(summary)
        return
    print(f"{setup.model}, {setup.grpo}\n\n{table.markdown(rows)}\n")
    runs: dict[str, list[str]] = {}
    for name, part in parts.items():
        runs.setdefault(f"{part['run']}, {part['threads']} threads", []).append(name)
    for label, names in sorted(runs.items()):
        print(f"Run of {label}: {', '.join(names)}")
    print(f"Every figure is in {setup.inputs / 'comparison.json'}")


def main() -> int:
    args = parse_arguments()
    setup = make_setup(args)
    results = setup.inputs / "results"
    if args.report and not results.exists():
        raise Failure(f"there are no results in {results}")
    names = args.parts or [name for name in PARTS if name not in OPTIONAL]
    failed = [] if args.report else measure(setup, names, results)
    saved = {name: results / f"{name}.json" for name in PARTS if name not in failed}
    show(
        setup,
        {name: json.loads(path.read_text()) for name, path in saved.items() if path.exists()},
        args.json,
    )
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(str(failure))
