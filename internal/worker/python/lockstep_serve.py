"""Loads rewards.py and answers the trainer's requests, one JSON line each way. See protocol.go."""

from __future__ import annotations

import asyncio
import base64
import codecs
import faulthandler
import importlib.util
import inspect
import json
import math
import os
import reprlib
import signal
import sys
import traceback
from typing import Any, BinaryIO

import lockstep_api
import lockstep_supervisor

VERSION = 1
REQUESTS, REPLIES, LIFELINE, LAST_STACK = 3, 4, 5, 6
MAX_ERROR_LENGTH = 2000


def main(requests: BinaryIO) -> None:
    descriptors = (REQUESTS, REPLIES, LAST_STACK)
    lockstep_supervisor.fork_worker(LIFELINE, descriptors)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    faulthandler.enable(LAST_STACK, all_threads=False)
    faulthandler.register(signal.SIGTERM, LAST_STACK, all_threads=False, chain=True)
    lockstep_api.install()
    server = Server()
    with open(REPLIES, "wb") as replies:
        for line in requests:
            replies.write(json.dumps(server.answer(line)).encode() + b"\n")
            replies.flush()


class Server:
    """Runs all of the project's code on the main thread, where signal handlers work."""

    def __init__(self) -> None:
        self.folder = os.getcwd()
        self.secrets: dict[str, str] = {}
        # One loop for good, because clients and locks made at import time belong to it.
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)

    def answer(self, line: bytes) -> dict[str, Any]:
        request = json.loads(line)
        reply = {"version": VERSION, "id": request["id"]}
        try:
            if "load" in request:
                reply["functions"] = self.load(request["load"])
            else:
                reply["value"] = self.call(request["call"])
        except BaseException as error:  # sys.exit in a reward costs that score alone
            reply.update(self.describe(error))
        return reply

    def load(self, request: dict[str, Any]) -> dict[str, Any]:
        self.secrets = request["secrets"] or {}
        path = os.path.join(self.folder, "rewards.py")
        source = base64.b64decode(request["source"])
        is_utf16 = source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        code = compile(source.decode("utf-16") if is_utf16 else source, path, "exec", dont_inherit=True)
        spec = importlib.util.spec_from_file_location("rewards", path)
        assert spec is not None
        module = sys.modules["rewards"] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, self.folder)
        exec(code, vars(module))
        return {name: self.describe_function(fn) for name, fn in lockstep_api.REWARD_REGISTRY.items()}

    def describe_function(self, function: Any) -> dict[str, Any]:
        code = getattr(inspect.unwrap(function), "__code__", None)
        return {
            "precondition": bool(function._is_precondition),
            "sandbox": bool(function._is_sandbox),
            "timeout": function._timeout,
            "position": self.position([(code.co_filename, code.co_firstlineno)] if code else []),
        }

    def call(self, request: dict[str, Any]) -> float:
        args = lockstep_api.RewardArgs(
            request["metadata"] or {}, request["variables"] or {}, dict(self.secrets)
        )
        value = lockstep_api.REWARD_REGISTRY[request["name"]](args, request["messages"])
        while inspect.isawaitable(value):
            value = self.loop.run_until_complete(value)
        if isinstance(value, (str, bytes)) or not hasattr(value, "__float__") or not math.isfinite(value):
            raise ValueError(f"returned {reprlib.repr(value)}, which is not a finite number")
        return float(value)

    def describe(self, error: BaseException) -> dict[str, str]:
        frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
        text = "".join(traceback.format_exception_only(type(error), error)).strip()
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            frames.append((error.filename, error.lineno))
            text = f"{type(error).__name__}: {error.msg}"
        if isinstance(error, ModuleNotFoundError):
            text += f" (install it for {sys.executable}, or set LOCKSTEP_PYTHON to a Python that has it)"
        for secret in sorted(self.secrets.values(), key=len, reverse=True):
            if len(secret) >= 8:  # shorter values are settings, like TOKENIZERS_PARALLELISM=false
                text = text.replace(secret, "[secret]")
        return {"error": text[:MAX_ERROR_LENGTH], "position": self.position(frames)}

    def position(self, frames: list[tuple[str, int]]) -> str:
        """Name the innermost frame that is the project's own, and not a library's in its .venv."""
        for path, line in reversed(frames):
            inside = path.removeprefix(os.path.join(self.folder, ""))
            if inside != path and "site-packages" not in inside:
                return f"{inside}:{line}"
        return ""
