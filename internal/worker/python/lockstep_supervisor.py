"""Keeps a worker and everything that it starts from outliving the trainer.

The supervisor runs none of the project's code, so it still acts when that code spins inside C.
"""

from __future__ import annotations

import contextlib
import glob
import os
import signal
import sys
import threading
import time
from typing import NoReturn

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
SECONDS_TO_PRINT_STACK = 0.5


def fork_worker(lifeline: int, worker_descriptors: tuple[int, ...]) -> None:
    """Return in a new process, which this one watches until it exits or the lifeline closes."""
    prctl(PR_SET_CHILD_SUBREAPER, 1)  # orphans come here, even those that left the session
    worker = os.fork()
    if worker == 0:
        os.setpgid(0, 0)
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.close(lifeline)
        return
    for descriptor in worker_descriptors:
        os.close(descriptor)
    supervise(worker, lifeline)


def supervise(worker: int, lifeline: int) -> NoReturn:
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(ending, lambda *_: kill(worker, signal.SIGKILL))
    threading.Thread(target=stop_when_cut, args=(worker, lifeline), daemon=True).start()
    exited, status = os.wait()
    while exited != worker:
        exited, status = os.wait()
    kill(-worker, signal.SIGKILL)
    kill_orphans()
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


def stop_when_cut(worker: int, lifeline: int) -> None:
    os.read(lifeline, 1)  # nothing is ever written: this returns when the trainer lets go or dies
    kill(worker, signal.SIGTERM)
    time.sleep(SECONDS_TO_PRINT_STACK)
    kill(worker, signal.SIGKILL)


def kill_orphans() -> None:
    """Kill a generation at a time: the children of each become ours when it dies."""
    while orphans := children():
        for orphan in orphans:
            kill(orphan, signal.SIGKILL)
        for orphan in orphans:
            os.waitpid(orphan, 0)


def children() -> list[int]:
    found = []
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError), open(path, "rb") as stat:
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            if parent == os.getpid():
                found.append(int(path.split("/")[2]))
    return found


def kill(target: int, how: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(target, how)


def prctl(option: int, value: int) -> None:
    """Where prctl is missing, the worker's process group is all that can be cleaned up."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
