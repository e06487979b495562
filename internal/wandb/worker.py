"""Follows the logs of one run, and copies them to Weights & Biases.

Standard input has a request, and then lines that say how far the logs are whole. See worker.go.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

Json = dict[str, Any]
Row = dict[str, float]

# W&B learns nothing about this machine, and captures nothing of this process.
PRIVATE = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "sagemaker_disable": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


def say(kind: str, text: str) -> None:
    os.write(1, f"\nlockstep-{kind} {' '.join(text.split())}\n".encode(errors="replace"))


def fail(reason: str) -> NoReturn:
    """Skips W&B's exit hooks, which would wait for the service. Its own process ends with this one."""
    try:
        say("failed", reason)
    finally:
        os._exit(1)


class Parent:
    """The latest word from the process that trains. When that is gone, this one ends at once."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._changed = threading.Event()
        self._progress: Json = {}
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            for line in sys.stdin.buffer:
                self._progress = json.loads(line)
                self._changed.set()
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
            os._exit(1)

    def wait(self) -> Json:
        self._changed.wait()
        self._changed.clear()
        return self._progress


class Log:
    """A file of JSON lines in the order of their steps, which may be missing, growing or edited."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def through(self, step: int) -> Iterator[Json]:
        """Yields the lines up to a step that were not yielded before."""
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                record = parse(line)
                if not line.endswith(b"\n") or record and record["step"] > step:
                    return
                self._offset += len(line)
                if record:
                    yield record


def parse(line: bytes) -> Json | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) and isinstance(record.get("step"), int) else None


def numbers(value: object, key: str = "") -> Row:
    """Flattens the numbers in nested objects to keys like rewards/length."""
    if isinstance(value, (int, float)):
        return {key: value}
    row: Row = {}
    if isinstance(value, dict):
        for name, inner in value.items():
            row.update(numbers(inner, f"{key}/{name}" if key else name))
    return row


def step_row(record: Json) -> Row:
    row = numbers(record.pop("stats", None)) | numbers(record)
    if "time" in row:  # a step that is sent late keeps its place on the axis of time
        row["_timestamp"] = row["time"]
    return row


def interval_row(intervals: Json | None, prefix: str) -> Row:
    row: Row = {}
    for name, interval in (intervals or {}).items():
        key = f"{prefix}/{name.replace('rewards.', 'rewards/', 1)}"
        for part, suffix in (("value", ""), ("low", "/low"), ("high", "/high")):
            row |= numbers(interval.get(part), key + suffix)
    return row


def report_row(report: Json, prefix: str, stats_prefix: str) -> Row:
    counts = {name: report.get(name) for name in ("rows", "samples", "truncated", "failed_rewards")}
    scores = interval_row(report.get("intervals"), prefix)
    return numbers(counts, prefix) | scores | numbers(report.get("stats"), stats_prefix)


def eval_row(report: Json, config: Json) -> Row:
    """Only one evaluation can have Platoon's keys: its own, which comes last, or else the first."""
    names = [entry["name"] for entry in config.get("evals") or [{"name": None}]]
    prefix = f"evals/{report.get('name')}"
    is_main = report.get("name") == names[-1 if "platoon" in config else 0]
    return report_row(report, prefix, "" if is_main else prefix)


def held_out_row(path: Path) -> Row:
    try:
        result = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    row = interval_row(result.get("difference"), "held_out/difference")
    for side in ("before", "after"):
        row |= report_row(result.get(side) or {}, f"held_out/{side}", f"held_out/{side}")
    return row


def open_run(request: Json) -> Any:
    import wandb  # only now, so that the parent is watched during the seconds that this takes

    wanted = request["settings"]
    wishes: Json = PRIVATE | {
        "quiet": True,
        "symlink": False,
        "stop_on_fatal_error": True,
        "stop_fn": lambda: fail("the service refused this run's data, or the run was stopped there"),
    }
    known = {name: value for name, value in wishes.items() if name in wandb.Settings.model_fields}
    ambient = wandb.setup(wandb.Settings(**known)).settings
    key = request["key"] or request["logins"].get(ambient.base_url)
    return wandb.init(
        id=wanted["resume_run_id"],
        resume="allow" if wanted["mode"] == "online" else None,
        mode=wanted["mode"],
        project=wanted["project"] or ambient.project or "lockstep",
        **{name: wanted[name] or None for name in ("entity", "name", "group", "tags", "notes")},
        config=request["config"],
        dir=request["scratch" if wanted["mode"] == "online" else "folder"],
        settings=wandb.Settings(api_key=key or None, **known),
    )


def drop_earlier_copies(copy: Path, run_id: str) -> None:
    """An offline run cannot be added to, so each copy starts at step 1, and two would double the steps."""
    for other in copy.parent.glob("offline-run-*"):
        if other != copy and (other / f"run-{run_id}.wandb").exists():
            shutil.rmtree(other, ignore_errors=True)


def follow(request: Json, parent: Parent) -> None:
    folder = Path(request["folder"])
    run = open_run(request)
    copy, run_id, offline = Path(run.dir).parent, run.id, run.offline
    if offline:
        (copy / "logs" / "debug-core.log").unlink(missing_ok=True)  # a link into the scratch folder
        say("started", f"offline, in {copy}")
    else:
        say("started", run.url + (", resumed" if run.resumed else ""))
    steps, evals = Log(folder / "metrics.jsonl"), Log(folder / "evals.jsonl")
    progress: Json = {}
    first_missing = 0
    while progress.get("exit_code") is None:
        progress = parent.wait()
        for record in steps.through(progress["step"]):
            row = step_row(record)
            for report in evals.through(record["step"]):
                row |= eval_row(report, request["config"])
            if record["step"] >= first_missing:
                run.log(row, step=record["step"], commit=True)
                # W&B drops a step that it has, but tells how far it is only once it has been offered one.
                # Waiting for the answer also keeps rows from piling up on the way to its process.
                first_missing = run.step
    run.summary.update(held_out_row(folder / "eval.json"))
    run.finish(exit_code=progress["exit_code"])
    if offline:  # only now, so that a worker that is cut short never costs the one whole copy
        drop_earlier_copies(copy, run_id)


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    try:
        follow(request, Parent(request["scratch"]))
    except Exception as error:
        if "No API key" in str(error):
            fail("there is no key for this address: set WANDB_API_KEY, or use `lockstep login wandb`")
        fail(f"{type(error).__name__}: {error}")
    os._exit(0)


if __name__ == "__main__":
    main()
