"""Runs one side of the comparison as a process, and measures it from outside."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from workload import GRPO, OFFLINE, OUT_OF_MEMORY, SHAPES, Grpo


class Failure(Exception):
    """A part that gave no usable measurement."""


class OutOfMemory(Failure):
    """A process that gave up for want of memory, or was killed."""


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_bytes: int


def run(command: Sequence[object], environment: Mapping[str, str] = OFFLINE) -> Finished:
    """A child's peak starts from its parent's, so the scripts that call this import no large library."""
    words = [str(word) for word in command]
    print("+", shlex.join(words), file=sys.stderr, flush=True)
    started = time.perf_counter()
    with subprocess.Popen(
        words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env={**os.environ, **environment}
    ) as child:
        assert child.stdout is not None
        output = child.stdout.read().decode(errors="replace")
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - started
    if child.returncode != 0:
        kind = OutOfMemory if child.returncode in (OUT_OF_MEMORY, -signal.SIGKILL) else Failure
        raise kind(f"{shlex.join(words)} ended with status {child.returncode}")
    return Finished(output, seconds, usage.ru_maxrss * 1024)


def script(name: str) -> list[object]:
    return [sys.executable, "-B", Path(__file__).with_name(name)]


@dataclass(frozen=True)
class Setup:
    """What the parts of one comparison share."""

    model: str
    small: bool
    threads: int
    inputs: Path
    lockstep: Path
    llama: Path
    ggml: Path

    batches = (1, 8, 32)
    decode_prompt_tokens = 32
    decode_new_tokens = 32

    @property
    def workload(self) -> str:
        return "small" if self.small else "cpu"

    @property
    def grpo(self) -> Grpo:
        return GRPO[self.workload]

    def check_work(self, sampled: list[int], total: int, groups_without_gradient: int) -> None:
        """Requires the full work of a generated model. A real one may end a reply early."""
        work = self.grpo
        full = work.steps * work.completions * (work.prompt_tokens + work.new_tokens)
        if self.model in SHAPES and (sampled != [work.sampled_tokens] * work.steps or total != full):
            raise Failure(f"{sampled} sampled tokens and {total} in all are not those of {work}")
        if groups_without_gradient:
            raise Failure(f"{groups_without_gradient} groups had no gradient, so their work could be skipped")
