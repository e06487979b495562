"""Serves the instances of an environment's class. See environment.go.

A seat's sync methods all run on one thread, as sqlite3 and the like demand. Async ones run on the event loop.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import json
import os
import random
import sys
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO, Callable

import lockstep_api
import lockstep_contract as contract
import lockstep_results
import lockstep_serve
from lockstep_calls import Call, Lane
from lockstep_contract import Mistake, Record
from lockstep_source import Source

MAX_TASKS = 1_000_000


def main(requests: BinaryIO, replies: int) -> None:
    lockstep_serve.main(requests, replies, Server)


def then(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Convert what a method returned, once it has been awaited if it must be."""

    async def later() -> Any:
        return convert(await value)

    return later() if inspect.isawaitable(value) else convert(value)


class ClassSource(Source):
    """A file of the project, or a module, whose package's lines count as the project's."""

    package = ""

    def find(self, text: bytes, module: str) -> Any:
        if not module:
            sys.path.insert(0, os.path.dirname(self.path))
            self.load(text)
            return sys.modules[self.name.removesuffix(".py")]
        sys.path.insert(0, self.folder)
        if top := importlib.util.find_spec(module.partition(".")[0]):
            folders = [os.path.join(folder, "") for folder in top.submodule_search_locations or ()]
            self.package = folders[0] if folders else top.origin or ""
        return importlib.import_module(module)

    def position(self, frames: Iterable[tuple[str, int]]) -> str:
        for path, line in frames:
            if found := super().position([(path, line)]):
                return found
            if self.package and path.startswith(self.package):
                return f"{path}:{line}"
        return ""


class Seat:
    """The instances of one rollout, by number. Each public method is an operation."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.instances: dict[int, Any] = {}
        self.lane = Lane()
        self.latest: Call | None = None
        self.rows: Iterator[str] = iter(())

    def create(self, number: int) -> Any:
        def create() -> None:
            self.instances[number] = self.server.cls(**json.loads(self.server.options))

        async def create_on_loop() -> None:  # its clients may need a running one
            create()

        return create_on_loop() if inspect.iscoroutinefunction(self.server.cls.reset) else create()

    def fork(self, number: int, parent: int, task: dict[str, Any]) -> Any:
        method = self.instances[parent].fork

        def adopt(child: Any) -> None:
            if not isinstance(child, self.server.cls) or any(child is i for i in self.instances.values()):
                name = self.server.cls.__name__
                raise Mistake(f"fork must return a new {name}, such as copy.copy(self)", method)
            self.instances[number] = child

        return then(method(Record(task)), adopt)

    def reset(self, number: int, task: dict[str, Any]) -> Any:
        method = self.instances[number].reset
        return then(method(Record(task)), lambda value: contract.offer(value, method))

    def step(self, number: int, action: dict[str, Any]) -> Any:
        method = self.instances[number].step
        action["children"] = [Record(child) for child in action["children"]]
        return then(method(Record(action)), lambda value: contract.outcome(value, method))

    def call(self, number: int, name: str, arguments: dict[str, Any]) -> Any:
        function = self.server.functions[name]
        # A default comes back as JSON, and the method's own may be a tuple.
        defaults = {p["name"]: repr(p["default"]) for p in function["params"] if "default" in p}
        given = {key: value for key, value in arguments.items() if repr(value) != defaults.get(key)}
        values = lockstep_api.checked(name, function["schema"], given)
        return lockstep_api.bind(getattr(self.instances[number], name), values)()

    def tasks(self, number: int, split: str) -> Any:
        """Make the tasks of a split, for more_tasks to hand out."""
        method = self.instances[number].tasks
        rows: list[str] = []
        self.rows = iter(rows)

        def add(row: Any) -> None:
            if len(rows) == MAX_TASKS:
                raise Mistake(
                    f"tasks({split!r}) gives more than {MAX_TASKS:,} tasks: make it end sooner", method
                )
            rows.append(lockstep_results.result(row, self.server.result_limit // 2))

        async def add_async(given: AsyncIterable[Any]) -> None:
            async for row in given:
                add(row)

        def add_all(given: Any) -> Any:
            if isinstance(given, AsyncIterable):
                return add_async(given)
            if isinstance(given, (str, Mapping)) or not isinstance(given, (Iterable, type(None))):
                raise Mistake(f"tasks returned a {type(given).__name__}: return a list of dicts", method)
            for row in () if given is None else given:
                add(row)
            return None

        random.seed(split)  # a resumed run must get the same tasks
        return then(method(split), add_all)

    def more_tasks(self) -> list[Any]:
        page, size = [], 0
        for row in self.rows:
            page.append(json.loads(row))
            if (size := size + len(row.encode()) + 2) > self.server.result_limit // 4:
                break
        return page

    def close(self, number: int) -> Any:
        method = getattr(self.instances.pop(number, None), "close", None)
        return then(method(), lambda _: None) if callable(method) else None


class Server(lockstep_serve.Server):
    source: ClassSource

    def __init__(self, load: dict[str, Any], replies: int) -> None:
        super().__init__(load, replies)
        self.source = ClassSource(load["file"], sandboxed=False)
        self.wanted = load["class"]
        self.options = json.dumps(self.wanted["options"] or {})  # each instance gets its own copy
        self.cls: Any = None
        self.functions: dict[str, Any] = {}
        self.seats: dict[int, Seat] = {}

    def load(self, number: int, text: bytes) -> None:
        self.send(number, "started")
        try:
            self.cls = self.find_class(self.source.find(text, self.wanted["module"]))
            found = contract.describe(self.cls, json.loads(self.options))
            self.functions = {function["name"]: function for function in found["functions"]}
            self.send(number, "done", result=json.dumps(found))
        except BaseException as error:
            self.send(number, "failed", **self.describe(error))

    def find_class(self, module: Any) -> Any:
        name = self.wanted["name"]
        if not isinstance(found := getattr(module, name, None), type):
            others = [
                key
                for key, value in vars(module).items()
                if isinstance(value, type) and hasattr(value, "step")
            ]
            raise Mistake(
                f"there is no class {name}: in env.name, write {' or '.join(others) or 'one that it defines'}"
            )
        return found

    def describe(self, error: BaseException) -> dict[str, str]:
        if not isinstance(error, Mistake):
            return super().describe(error)
        position = self.source.locate_function(error.method)
        if position == self.source.name:
            with contextlib.suppress(TypeError, OSError, SyntaxError, ValueError):
                place = inspect.getfile(self.cls), inspect.getsourcelines(self.cls)[1]
                position = self.source.position([place])
        return {"error": self.redact(str(error))[: lockstep_serve.MAX_ERROR_LENGTH], "position": position}

    def accept(self, number: int, request: dict[str, Any]) -> None:
        call = self.calls[number] = Call(0, functools.partial(self.send, number), self.main.busy())
        seat = self.seats[request["seat"]] = self.seats.get(request["seat"]) or Seat(self)
        if request["name"] == "leave":
            self.seats.pop(request["seat"]).lane.end()
            self.succeed(call, None)
            return
        if seat.latest and seat.latest.expired and seat.latest.thread:  # close must not wait behind it
            seat.lane.end()
            seat.lane = Lane()
        seat.latest = call

        def invoke() -> Any:
            call.start()
            return getattr(seat, request["name"])(*json.loads(request["input"]))

        try:
            seat.lane.run(functools.partial(self.run_on_thread, call, invoke))
        except RuntimeError as error:  # the system's limit on threads
            self.fail(call, error)
