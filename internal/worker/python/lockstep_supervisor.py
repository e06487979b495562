"""Keeps a worker and everything that it starts from outliving the trainer.

The supervisor runs none of the project's code, so it still acts when that code spins inside C. It
passes the requests on, and so sees at once when the trainer lets go of them or dies.
"""

from __future__ import annotations

import contextlib
import faulthandler
import glob
import json
import os
import queue
import signal
import sys
import threading
import time
from typing import BinaryIO, NoReturn

VERSION = 2
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
EXTENDED_LIMIT_INFORMATION = 9
KILL_ON_JOB_CLOSE = 0x2000
SECONDS_TO_PRINT_STACK = 0.5


def fork_worker(requests: BinaryIO, replies: int) -> BinaryIO:
    """Return the requests in a new process, which this one watches until either ends."""
    prctl(PR_SET_CHILD_SUBREAPER, 1)  # orphans come here, even those that left the session
    relayed, relay = os.pipe()
    stack, stack_writer = os.pipe()
    worker = os.fork()
    if worker == 0:
        os.setpgid(0, 0)
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        requests.close()
        os.close(relay)
        os.close(stack)
        print_last_stack(stack_writer)
        return open(relayed, "rb")
    os.close(relayed)
    os.close(stack_writer)
    start_relay(requests, relay, worker)
    report(supervise(worker), stack, replies)


def supervise_self(requests: BinaryIO) -> BinaryIO:
    """Stand in for fork_worker on Windows. The trainer itself ends a worker that spins inside C."""
    end_descendants_on_exit()
    faulthandler.enable(all_threads=False)
    relayed, relay = os.pipe()
    start_relay(requests, relay, os.getpid())
    return open(relayed, "rb")


def end_descendants_on_exit() -> None:
    """Join a Windows job that is killed when its one handle closes, which is when this process ends."""
    if sys.platform == "win32":
        import ctypes

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job, this_process = ctypes.c_void_p(kernel.CreateJobObjectW(None, None)), ctypes.c_void_p(-1)
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, in which LimitFlags follows two 64-bit times.
        size = 144 if sys.maxsize > 1 << 32 else 112
        limits = ctypes.create_string_buffer(bytes(16) + KILL_ON_JOB_CLOSE.to_bytes(4, "little"), size)
        if not (
            kernel.SetInformationJobObject(job, EXTENDED_LIMIT_INFORMATION, limits, size)
            and kernel.AssignProcessToJobObject(job, this_process)
        ):
            raise ctypes.WinError(ctypes.get_last_error())


def start_relay(requests: BinaryIO, relay: int, worker: int) -> None:
    backlog: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=read_until_cut, args=(requests, backlog, worker), daemon=True).start()
    threading.Thread(target=pass_on, args=(backlog, relay), daemon=True).start()


def print_last_stack(descriptor: int) -> None:
    """Have this process, but none that it forks, write where it is when it crashes or is terminated."""
    os.set_blocking(descriptor, False)  # nobody reads before the end, and a full pipe must not delay that
    faulthandler.enable(descriptor, all_threads=False)
    faulthandler.register(signal.SIGTERM, descriptor, all_threads=False, chain=True)
    os.register_at_fork(after_in_child=print_no_stack)


def print_no_stack() -> None:
    faulthandler.disable()
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # or else the project has set its own handler
        faulthandler.unregister(signal.SIGTERM)


def read_until_cut(requests: BinaryIO, backlog: queue.SimpleQueue[bytes], worker: int) -> None:
    with contextlib.suppress(OSError):
        for line in requests:
            backlog.put(line)
    kill(worker, signal.SIGTERM)
    time.sleep(SECONDS_TO_PRINT_STACK)
    kill(worker, signal.SIGKILL)


def pass_on(backlog: queue.SimpleQueue[bytes], relay: int) -> None:
    with contextlib.suppress(OSError):
        while True:
            write_all(relay, backlog.get())


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def supervise(worker: int) -> int:
    """Return the worker's exit status once it and all its descendants are gone."""
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(ending, lambda *_: kill(worker, signal.SIGKILL))
    exited, status = os.wait()
    while exited != worker:
        exited, status = os.wait()
    kill(-worker, signal.SIGKILL)
    kill_orphans()
    return os.waitstatus_to_exitcode(status)


def report(status: int, stack: int, replies: int) -> NoReturn:
    ended = {"version": VERSION, "kind": "ended", "status": status}
    os.set_blocking(stack, False)
    with contextlib.suppress(OSError):
        ended["stack"] = os.read(stack, 1 << 16).decode(errors="replace")
    with contextlib.suppress(OSError):  # the first newline ends a reply that was cut short
        write_all(replies, f"\n{json.dumps(ended)}\n".encode())
    os._exit(0)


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
