"""The calls in progress, and the threads that they run on."""

from __future__ import annotations

import asyncio
import collections.abc
import queue
import sys
import threading
import time
import traceback
from collections.abc import Generator
from typing import Any, Callable


class Call:
    """One request to run a function. It gets one final reply, from whichever thread is first."""

    def __init__(self, limit: float, send: Callable[..., None], busy_before: float) -> None:
        self.limit = limit
        self.send = send
        self.received = time.monotonic()
        self.busy_before = busy_before  # MainThread.busy() on arrival
        self.held = 0.0  # seconds on the main thread, without the current stretch
        self.started = self.waiting = self.expired = False
        self.finished: float | None = None
        self.finishing = threading.Lock()
        self.thread: int | None = None  # set while it runs on a thread of its own
        self.task: asyncio.Task[None] | None = None
        self.awaited: Any = None

    def start(self) -> None:
        self.started = True
        self.send("started")

    def pause(self) -> None:
        if not self.waiting:
            self.waiting = True
            self.send("waiting")

    def finish(self) -> bool:
        """Claim the final reply."""
        with self.finishing:
            first = self.finished is None
            self.finished = self.finished or time.monotonic()
            return first

    def frames(self, thread: int | None) -> list[tuple[str, int]]:
        """List where it is, innermost first: on that thread, or else in what it awaits."""
        frames = []
        if thread is not None and (top := sys._current_frames().get(thread)):
            frames = [frame for frame, _ in traceback.walk_stack(top)]
        else:
            awaited = self.awaited
            while frame := getattr(awaited, "cr_frame", None):
                frames.insert(0, frame)
                awaited = awaited.cr_await
        return [(frame.f_code.co_filename, frame.f_lineno) for frame in frames]


class Threads:
    """As many threads as there is work for. They are kept, because starting one waits for the scheduler.

    Unlike an executor's, they are daemons, so that a hung tool does not hold up the exit.
    """

    def __init__(self) -> None:
        self.idle = threading.Semaphore(0)
        self.work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def run(self, work: Callable[[], None]) -> None:
        if not self.idle.acquire(blocking=False):
            threading.Thread(target=self.serve, daemon=True).start()
        self.work.put(work)

    def serve(self) -> None:
        while True:
            self.work.get()()
            self.idle.release()


class Lane:
    """One daemon thread that does its work in order."""

    def __init__(self) -> None:
        self.work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.started = False

    def run(self, work: Callable[[], None]) -> None:
        if not self.started:
            threading.Thread(target=self.serve, daemon=True).start()
            self.started = True
        self.work.put(work)

    def serve(self) -> None:
        while work := self.work.get():
            work()

    def end(self) -> None:
        self.work.put(None)


class MainThread:
    """Accounts for the main thread, so that no call is charged for the time that another blocks it."""

    def __init__(self) -> None:
        self.ident = threading.get_ident()
        # The holder, since when, and the seconds held by anyone before: one value, as other threads read it.
        self.state: tuple[Call | None, float, float] = (None, 0.0, 0.0)

    @property
    def holder(self) -> Call | None:
        return self.state[0]

    def run(self, call: Call, function: Callable[..., Any], *arguments: Any) -> Any:
        previous = self.holder
        self.hand_to(call)
        try:
            return function(*arguments)
        finally:
            self.hand_to(previous)

    def hand_to(self, call: Call | None) -> None:
        holder, since, total = self.state
        now = time.monotonic()
        self.state = (call, now, total + now - since if holder else total)
        if holder:
            holder.held += now - since

    def busy(self) -> float:
        holder, since, total = self.state
        return total + time.monotonic() - since if holder else total

    def remaining(self, call: Call) -> float:
        held = call.held  # read first: a race with hand_to then errs in the call's favour
        holder, since, total = self.state
        now = time.monotonic()
        others = total - call.busy_before - held + (now - since if holder and holder is not call else 0)
        return call.limit - (now - call.received) + (others if call.thread is None else 0)

    def is_lost(self) -> bool:
        """Tell whether a call that is over, and so has no limit left, keeps the thread."""
        holder, since, _ = self.state
        return bool(holder and holder.finished and time.monotonic() - max(since, holder.finished) > 1)

    def create_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """As the loop's task factory, charge a task to the call that creates it."""
        holder = self.holder
        return asyncio.Task(Charged(coroutine, holder, self) if holder else coroutine, loop=loop, **options)


class Charged(collections.abc.Coroutine):  # type: ignore[type-arg]
    """A coroutine whose steps count as a call's time on the main thread."""

    def __init__(self, coroutine: Any, call: Call, main: MainThread) -> None:
        self.coroutine, self.call, self.main = coroutine, call, main

    def send(self, value: Any) -> Any:
        awaited = self.main.run(self.call, self.coroutine.send, value)
        self.call.pause()
        return awaited

    def throw(self, *error: Any) -> Any:
        return self.main.run(self.call, self.coroutine.throw, *error)

    def close(self) -> None:
        self.coroutine.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        return self.coroutine.__await__()  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.coroutine, name)  # anyio and debuggers look at cr_frame and the like
