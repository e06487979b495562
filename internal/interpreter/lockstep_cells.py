"""Runs cells in one namespace. See protocol.go.

Thousands of these start in a run, so a module is imported only once it is needed.
"""

from __future__ import annotations

import sys

# The code's own files can be imported, but do not shadow the standard library.
sys.path.sort(key=lambda entry: not entry)

import _thread  # noqa: E402
import ast  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import random  # noqa: E402
import types  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

CO_COROUTINE = 0x80
VALUE = "__cell_value__"
MAX_FRAMES = 6
MAX_QUOTED = 200


class Channel:
    """The way to the host. The standard streams become the code's: it reads nothing, and prints to one."""

    def __init__(self) -> None:
        self.requests, self.replies, self.output = os.fdopen(os.dup(0), "rb"), os.dup(1), os.dup(2)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self.pid = os.getpid()
        self.lock = _thread.allocate_lock()

    def exchange(self, **message: Any) -> Any:
        if os.getpid() != self.pid:
            raise RuntimeError("the environment's functions cannot be called from another process")
        line = memoryview(json.dumps(message).encode() + b"\n")
        with self.lock:
            while line:
                line = line[os.write(self.replies, line) :]
            return self.receive()

    def receive(self) -> Any:
        if not (line := self.requests.readline()):
            os._exit(0)
        return json.loads(line)

    def end(self, status: int, last_words: bytes = b"") -> NoReturn:
        """Exit without waiting for the code's threads, or allocating."""
        if os.getpid() == self.pid:
            os.write(self.replies, last_words)
        os._exit(status)


def bind(function: dict[str, Any], positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    name, params = function["name"], function["params"] or []
    names = [param["name"] for param in params]
    usage = f"{name}({', '.join(names)})"
    if len(positional) > len(names):
        raise TypeError(f"{usage} got too many arguments: {len(positional)}")
    given = dict(zip(names, positional))
    for key in named:
        if key not in names:
            raise TypeError(f"{usage} has no argument {key!r}")
        if key in given:
            raise TypeError(f"{usage} got the argument {key!r} twice")
    given.update(named)
    for param in params:
        if param["name"] not in given and "default" not in param:
            raise TypeError(f"{usage} needs the argument {param['name']!r}")
    return {param["name"]: given.get(param["name"], param.get("default")) for param in params}


def plain(value: Any) -> Any:
    """Return what stands for a value in JSON."""
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=lambda item: (0, item) if isinstance(item, (int, float)) else (1, str(item)))
    if isinstance(value, (range, type({}.keys()), type({}.values()), type({}.items()))):
        return list(value)
    if isinstance(value, types.CoroutineType):
        raise TypeError(unawaited(value.__name__))
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"an argument holds a {type(value).__name__}: pass text, numbers, lists or dicts")


def unwrap(answer: dict[str, Any]) -> Any:
    if "error" in answer:
        raise RuntimeError(answer["error"])
    return json.loads(answer.get("result", "null"))


def unawaited(name: str) -> str:
    return f"{name}() is async and was not awaited, so it did not run. Write: await {name}(...)"


class Cells:
    """The namespace, and what runs in it."""

    def __init__(self, channel: Channel, setup: dict[str, Any]) -> None:
        self.channel, self.setup = channel, setup
        self.sources: dict[str, list[str]] = {}
        self.current = ""
        self.loop: Any = None
        self.coroutines: list[Any] = []  # the calls of async functions that this cell has made
        self.streams = sys.stdout, sys.stderr
        for stream in self.streams:
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        # pickle and dataclasses look for a cell's classes in __main__.
        self.program, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        self.names = vars(sys.modules["__main__"])
        self.asynchronous = {f["name"] for f in setup["functions"] if f["async"]}
        self.names.update({f["name"]: self.define(f) for f in setup["functions"]})
        random.seed(setup["seed"])

    def define(self, function: dict[str, Any]) -> Callable[..., Any]:
        name, limit = function["name"], self.setup["argument_limit"]

        def call(*positional: Any, **named: Any) -> Any:
            arguments = json.dumps(bind(function, positional, named), allow_nan=False, default=plain)
            if len(arguments) > limit:
                raise ValueError(f"the arguments of {name} have {len(arguments)} bytes; the limit is {limit}")
            if not function["async"]:
                return unwrap(self.channel.exchange(kind="call", name=name, arguments=arguments))
            coroutine: Any = self.call_async(name, arguments)
            coroutine.__name__ = coroutine.__qualname__ = name
            self.coroutines.append(coroutine)
            return coroutine

        call.__name__ = call.__qualname__ = name
        call.__doc__ = function["doc"]
        return call

    async def call_async(self, name: str, arguments: str) -> Any:
        return unwrap(await self.event_loop().begin(name, arguments))

    def event_loop(self) -> Any:
        if self.loop is None:
            module: dict[str, Any] = {"__name__": "lockstep_loop"}
            exec(compile(self.setup["loop"], "<loop>", "exec"), module)
            self.loop = module["Loop"](self.channel.exchange, self.explain)
            self.names.setdefault("asyncio", module["asyncio"])
        return self.loop

    def run(self, code: str) -> str:
        """Return the cell's error, or ""."""
        self.current = f"<cell {len(self.sources)}>"
        self.sources[self.current] = code.split("\n")
        sys.stdout, sys.stderr = self.streams
        try:
            tree = ast.parse(code, self.current)
            if name := self.never_awaited(tree, code):
                return unawaited(name)
            self.execute(tree, code)
            value = self.names.pop(VALUE, None)
            if isinstance(value, types.CoroutineType):
                self.coroutines.append(value)
            elif value is not None:
                print(repr(value), file=self.streams[0])
            error = ""
        except (SystemExit, MemoryError):
            raise
        except BaseException as failure:
            error = self.explain(failure)
        forgotten = self.close_forgotten()
        return error or forgotten

    def never_awaited(self, tree: ast.Module, code: str) -> str:
        """Name an async function whose call is certainly lost, before the cell acts without it."""
        if not any(name in code for name in self.asynchronous):
            return ""
        awaits = "await" in code or "asyncio" in code
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) or (isinstance(node, ast.Assign) and not awaits):
                called = node.value.func if isinstance(node.value, ast.Call) else None
                if isinstance(called, ast.Name) and called.id in self.asynchronous:
                    return called.id
        return ""

    def execute(self, tree: ast.Module, code: str) -> None:
        if tree.body and isinstance(last := tree.body[-1], ast.Expr):
            kept = ast.copy_location(ast.Assign([ast.Name(VALUE, ast.Store())], last.value), last)
            tree.body[-1] = ast.fix_missing_locations(kept)
        compiled = compile(tree, self.current, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        awaits = compiled.co_flags & CO_COROUTINE

        async def cell() -> None:
            coroutine = eval(compiled, self.names)
            if awaits:
                await coroutine

        if awaits or self.loop or "asyncio" in code:
            self.event_loop().run_cell(cell())
        else:
            exec(compiled, self.names)

    def close_forgotten(self) -> str:
        """Return an error for the first call that nothing awaited."""
        coroutines, self.coroutines = self.coroutines, []
        forgotten = [c for c in coroutines if c.cr_frame is not None and c.cr_await is None]
        for coroutine in forgotten:
            coroutine.close()
        return unawaited(forgotten[0].__name__) if forgotten else ""

    def explain(self, error: BaseException) -> str:
        """Describe an exception by the cells' own lines."""
        places = []
        step = error.__traceback__
        while step:
            places.append((step.tb_frame.f_code.co_filename, step.tb_lineno))
            step = step.tb_next
        try:
            text = str(error)
        except Exception:
            text = ""
        if isinstance(error, SyntaxError) and error.filename in self.sources:
            places.append((error.filename, error.lineno or 1))
            text = error.msg
        if text.startswith("asyncio.run() cannot"):
            text += ": use await at the top level instead"
        lines = [self.quote(file, line or 1) for file, line in places if file in self.sources]
        if len(lines) > MAX_FRAMES:
            lines[MAX_FRAMES // 2 : -MAX_FRAMES // 2] = ["  ..."]
        heading = ["Traceback:"] if lines else []
        return "\n".join([*heading, *lines, type(error).__name__ + (f": {text}" if text else "")])

    def quote(self, file: str, line: int) -> str:
        text = "".join(self.sources[file][line - 1 : line]).strip()[:MAX_QUOTED]
        return f"  line {line}{'' if file == self.current else ' of an earlier cell'}: {text}"


def places() -> dict[str, str]:
    """Map this machine's folders to what the model reads instead."""
    found = {entry: "<python>" for entry in sys.path if entry}
    return {**found, os.getcwd(): "/workspace", os.environ.get("TMPDIR", "/tmp"): "/tmp"}


def main() -> None:
    if sys.hexversion < 0x03090000:
        sys.exit("this is Python " + sys.version.split()[0])
    channel = Channel()
    setup = channel.receive()
    cells = Cells(channel, setup)
    os.write(channel.replies, b"\n")  # ends whatever a wrapper script printed
    os.write(channel.output, setup["mark"].encode())
    request = channel.exchange(kind="ready", places=places())
    try:
        while True:
            error = cells.run(request["code"])
            if os.getpid() != channel.pid:  # the code forked, and this is the copy
                channel.end(0)
            os.write(channel.output, setup["mark"].encode())
            request = channel.exchange(kind="done", error=error[: setup["error_limit"] + 1])
    except MemoryError:
        channel.end(1, b'{"kind": "exhausted"}\n')
    except SystemExit as leaving:
        channel.end(leaving.code & 0xFF if isinstance(leaving.code, int) else int(leaving.code is not None))
    except BaseException:  # the code has broken what this program needs
        channel.end(1)


main()
