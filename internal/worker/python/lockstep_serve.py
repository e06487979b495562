"""Answers the trainer's requests. See protocol.go.

The main thread runs the event loop and sync rewards, because signal handlers work only there. Another
thread reads the requests, so that a call which blocks the main thread can still be timed out.
"""

from __future__ import annotations

import asyncio
import base64
import collections
import concurrent.futures
import contextlib
import functools
import inspect
import json
import os
import signal
import sys
import threading
import traceback
from typing import Any, BinaryIO, Callable

import lockstep_api
import lockstep_results
import lockstep_supervisor
from lockstep_calls import Call, Charged, MainThread, Threads
from lockstep_source import Source

MAX_ERROR_LENGTH = 2000
MAX_EXECUTOR_THREADS = 4096
MAX_OPEN_FILES = 10240
MIN_EXTENSION = 0.05  # seconds; keeps a call with almost no time left from being checked without pause
INTERRUPT = signal.SIGINT if sys.platform == "win32" else signal.SIGUSR2


class Expired(BaseException):
    """Takes the main thread from a call that is out of time."""


def main(requests: BinaryIO, replies: int, kind: type[Server] | None = None) -> None:
    if sys.platform == "win32":
        requests = lockstep_supervisor.supervise_self(requests)
    else:
        requests = lockstep_supervisor.fork_worker(requests, replies)
    first = json.loads(requests.readline())
    prepare_process(first["load"]["secrets"] or {})
    lockstep_api.install()
    server = (kind or Server)(first["load"], replies)
    server.load(first["id"], base64.b64decode(first["load"]["source"] or ""))
    threading.Thread(target=server.listen, args=(requests,), daemon=True).start()
    server.run()


def prepare_process(secrets: dict[str, str]) -> None:
    for name, value in secrets.items():
        os.environ.setdefault(name, value)
    if sys.prefix != sys.base_prefix:  # as if the environment had been activated
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if sys.platform != "win32":
        allow_more_files()


def allow_more_files() -> None:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < MAX_OPEN_FILES:  # every call may have a connection open
        with contextlib.suppress(ValueError, OSError):
            wanted = MAX_OPEN_FILES if hard < 0 else min(hard, MAX_OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Server:
    """Serves the rewards or the tools of one file."""

    def __init__(self, load: dict[str, Any], replies: int) -> None:
        self.replies = replies
        self.replying = threading.Lock()
        self.source = Source(load["file"], load["sandboxed"])
        self.serves_tools: bool = load["tools"]
        self.registry = lockstep_api.TOOL_REGISTRY if self.serves_tools else lockstep_api.REWARD_REGISTRY
        self.result_limit: int = load["result_limit"]
        self.secrets: dict[str, str] = load["secrets"] or {}
        self.redact = functools.partial(lockstep_results.without_secrets, secrets=self.secrets)
        self.calls: dict[int, Call] = {}
        self.main = MainThread()
        self.threads = Threads()
        self.between_runs: collections.deque[Callable[[], None] | None] = collections.deque()
        # One loop for good, because clients and locks made at import time belong to it.
        self.loop = asyncio.new_event_loop()
        self.loop.set_task_factory(self.main.create_task)
        self.loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(MAX_EXECUTOR_THREADS))
        asyncio.set_event_loop(self.loop)
        signal.signal(INTERRUPT, self.interrupt)

    def send(self, number: int, kind: str, **fields: Any) -> None:
        line = json.dumps({"version": lockstep_supervisor.VERSION, "id": number, "kind": kind, **fields})
        with self.replying:
            lockstep_supervisor.write_all(self.replies, line.encode() + b"\n")
        if kind in ("done", "failed", "expired"):
            self.calls.pop(number, None)

    def load(self, number: int, text: bytes) -> None:
        self.send(number, "started")
        try:
            self.source.load(text)
            found = {
                name: {**lockstep_api.describe(function), "position": self.source.locate_function(function)}
                for name, function in self.registry.items()
            }
            fields: dict[str, Any] = (
                {"tools": list(found.values())} if self.serves_tools else {"rewards": found}
            )
            if self.source.sandboxed:
                fields["skipped"] = [self.redact(line) for line in self.source.skipped]
            self.send(number, "done", **fields)
        except BaseException as error:
            self.send(number, "failed", **self.describe(error))

    def describe(self, error: BaseException) -> dict[str, str]:
        text = str(error) if isinstance(error, lockstep_api.ArgumentError) else self.source.explain(error)
        return {"error": self.redact(text)[:MAX_ERROR_LENGTH], "position": self.source.locate(error)}

    def run(self) -> None:
        """Run the loop, and stop it for each sync reward, which may want to run a loop itself."""
        while True:
            asyncio.set_event_loop(self.loop)
            with contextlib.suppress(SystemExit, KeyboardInterrupt, Expired):  # its task has it too
                self.loop.run_forever()
            while self.between_runs:
                if (work := self.between_runs.popleft()) is None:
                    return
                work()

    def leave_loop_for(self, work: Callable[[], None] | None) -> None:
        self.between_runs.append(work)
        self.loop.stop()

    def listen(self, requests: BinaryIO) -> None:
        try:
            with requests:
                for line in requests:
                    request = json.loads(line)
                    if "exit" in request:
                        break
                    if "check" in request:
                        self.check(request["id"])
                    else:
                        self.accept(request["id"], request["call"])
            self.loop.call_soon_threadsafe(self.leave_loop_for, None)
        except BaseException:  # without this thread the worker is of no use
            traceback.print_exc()
            os._exit(1)

    def accept(self, number: int, request: dict[str, Any]) -> None:
        call = self.calls[number] = Call(
            request["limit"], functools.partial(self.send, number), self.main.busy()
        )
        invoke = functools.partial(self.invoke, call, request["name"], request["input"])
        if inspect.iscoroutinefunction(self.registry.get(request["name"])):
            self.loop.call_soon_threadsafe(self.start_task, call, invoke)
        elif not self.serves_tools:
            work = functools.partial(self.run_sync, call, functools.partial(self.main.run, call, invoke))
            self.loop.call_soon_threadsafe(self.leave_loop_for, work)
        else:
            try:
                self.threads.run(functools.partial(self.run_on_thread, call, invoke))
            except RuntimeError as error:  # the system's limit on threads
                self.fail(call, error)

    def invoke(self, call: Call, name: str, encoded: str) -> Any:
        call.start()
        given = json.loads(encoded)
        if name not in self.registry:
            raise NameError(f"{name} is not defined")
        if self.serves_tools:
            return lockstep_api.bind_tool(name, given["arguments"], given["metadata"])()
        return lockstep_api.bind_reward(
            name, given["messages"], given["metadata"], given["variables"], dict(self.secrets)
        )()

    def run_on_thread(self, call: Call, invoke: Callable[[], Any]) -> None:
        call.thread = threading.get_ident()
        self.run_sync(call, invoke)
        call.thread = None

    def run_sync(self, call: Call, invoke: Callable[[], Any]) -> None:
        try:
            value = invoke()
            if inspect.isawaitable(value):
                call.pause()
                self.loop.call_soon_threadsafe(self.start_task, call, lambda: value)
            else:
                self.succeed(call, value)
        except BaseException as error:  # sys.exit in a function costs that call alone
            self.fail(call, error)

    def start_task(self, call: Call, invoke: Callable[[], Any]) -> None:
        if not call.finished:
            call.task = asyncio.Task(Charged(self.run_async(call, invoke), call, self.main), loop=self.loop)

    async def run_async(self, call: Call, invoke: Callable[[], Any]) -> None:
        try:
            value = invoke()
            while inspect.isawaitable(value):
                call.awaited = value
                value = await value
            self.succeed(call, value)
        except BaseException as error:
            self.fail(call, error)

    def succeed(self, call: Call, value: Any) -> None:
        fields: dict[str, Any]
        if self.serves_tools:
            fields = {"result": lockstep_results.result(value, self.result_limit)}
        else:
            fields = {"score": lockstep_results.score(value)}
        if call.finish():
            call.send("done", **fields)

    def fail(self, call: Call, error: BaseException) -> None:
        fields = self.describe(error)
        if call.finish():
            call.send("failed", **fields)

    def check(self, number: int) -> None:
        call = self.calls.get(number)
        if call is None or (call.thread is None and self.main.is_lost()):
            return  # in the second case, silence makes the trainer run the call elsewhere
        if (remaining := self.main.remaining(call)) > 0:
            call.send("extended", remaining=max(remaining, MIN_EXTENSION))
        elif call.finish():
            self.expire(call)

    def expire(self, call: Call) -> None:
        blocks_main = self.main.holder is call
        position = self.source.position(call.frames(self.main.ident if blocks_main else call.thread))
        call.expired = True
        call.send("expired", position=position, stuck=blocks_main or call.task is None)
        if blocks_main and sys.platform == "win32":
            signal.raise_signal(INTERRUPT)
        elif blocks_main:
            signal.pthread_kill(self.main.ident, INTERRUPT)
        if call.task:
            self.loop.call_soon_threadsafe(call.task.cancel)

    def interrupt(self, *_: object) -> None:
        if (holder := self.main.holder) and holder.expired:
            raise Expired
