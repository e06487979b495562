"""An event loop whose order of events does not depend on how long anything takes.

Its clock moves only while every task sleeps. A call of the host thus takes no time, and ends before any
timer fires.
"""

from __future__ import annotations

import asyncio
import contextlib
import selectors
import time
from collections.abc import Coroutine
from typing import Any, Callable


class Selector(selectors.DefaultSelector):
    """Hands the loop's waiting to a function."""

    wait: Callable[[Callable[[float | None], Any], float | None], Any]

    def select(self, timeout: float | None = None) -> Any:
        return self.wait(super().select, timeout)


class Loop(asyncio.SelectorEventLoop):
    """Runs a cell, and the tasks that cells have made."""

    def __init__(self, exchange: Callable[..., Any], explain: Callable[[BaseException], str]) -> None:
        self.exchange, self.explain = exchange, explain
        self.now = 0.0
        self.calls: dict[int, asyncio.Future[Any]] = {}
        self.cell: asyncio.Task[BaseException | None] | None = None
        self.settled = False
        selector = Selector()
        selector.wait = self.wait
        super().__init__(selector)
        asyncio.set_event_loop(self)

    def time(self) -> float:
        return self.now

    def run_cell(self, cell: Coroutine[Any, Any, None]) -> None:
        """Return once the cell and every call of the host have ended. Sleeping tasks go on in later cells."""

        async def caught() -> BaseException | None:
            try:
                await cell
            except (SystemExit, MemoryError):
                self.settled = True
                self.stop()
                raise
            except BaseException as error:
                return error
            return None

        self.cell, self.settled = self.create_task(caught()), False
        while not self.settled:
            with contextlib.suppress(KeyboardInterrupt):  # its task has it too
                self.run_forever()
        if error := self.cell.result():
            raise error

    def begin(self, name: str, arguments: str) -> asyncio.Future[Any]:
        if asyncio.get_running_loop() is not self:
            raise RuntimeError(f"{name} cannot be awaited in another event loop: await it at the top level")
        future = self.create_future()
        answer = self.exchange(kind="begin", name=name, arguments=arguments)
        if "error" in answer:
            future.set_result(answer)
        else:
            self.calls[answer["id"]] = future
        return future

    def wait(self, select: Callable[[float | None], Any], timeout: float | None) -> Any:
        if (events := select(0)) or timeout == 0:
            return events
        if self.calls:
            answer = self.exchange(kind="await")
            if not (future := self.calls.pop(answer["id"])).cancelled():
                future.set_result(answer)
        elif self.cell and self.cell.done():
            self.settled = True
            self.stop()
        else:
            started = time.monotonic()
            events = select(timeout)
            self.now += time.monotonic() - started if events or timeout is None else timeout
        return events

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """Do the work of asyncio.to_thread at once, since threads would race."""
        if executor is not None:
            return super().run_in_executor(executor, func, *args)
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        print(context["message"] + (f"\n{self.explain(error)}" if error else ""))
