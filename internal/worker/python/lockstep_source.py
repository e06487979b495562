"""Imports rewards.py or tools.py from its text, and says where in the project something happened."""

from __future__ import annotations

import ast
import codecs
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

RECORDER = "__lockstep_skip__"


class Source:
    """One of the project's files."""

    def __init__(self, name: str, sandboxed: bool) -> None:
        self.name = name
        self.sandboxed = sandboxed
        self.folder = os.getcwd()
        self.path = os.path.join(self.folder, name)
        self.skipped: list[str] = []
        self.skippable: tuple[type[Exception], ...] = (ImportError, FileNotFoundError)

    def load(self, text: bytes) -> None:
        """Run the file as a module.

        A sandbox may lack the packages and files that the file's other functions need, and this machine
        may lack those of a file whose functions all run in a sandbox. There, a top-level statement that
        fails for such a reason is skipped. A file that has other functions too was imported outside first,
        so whatever else fails in the sandbox is for want of something there, like a key or the network.
        """
        is_utf16 = text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        tree = ast.parse(text.decode("utf-16") if is_utf16 else text, self.path)
        name = self.name.removesuffix(".py")
        spec = importlib.util.spec_from_file_location(name, self.path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if self.sandboxed and not is_all_sandboxed(tree):
            self.skippable = (Exception,)
        if self.sandboxed or is_all_sandboxed(tree):
            tree.body = [guard(part) for statement in tree.body for part in split_imports(statement)]
            vars(module)[RECORDER] = self.skip
        # In a sandbox the folder is the model's, whose files must not shadow installed modules.
        sys.path.insert(len(sys.path) if self.sandboxed else 0, self.folder)
        exec(compile(tree, self.path, "exec", dont_inherit=True), vars(module))

    def skip(self) -> bool:
        """Record the exception that is being handled, if the import can go on after it."""
        error = sys.exc_info()[1]
        is_consequence = isinstance(error, NameError) and bool(self.skipped)
        if not (isinstance(error, self.skippable) or is_consequence):
            return False
        assert error is not None
        self.skipped.append(f"{self.locate(error)}: {type(error).__name__}: {error}")
        return True

    def explain(self, error: BaseException) -> str:
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            return f"{type(error).__name__}: {error.msg}"
        text = "".join(traceback.format_exception_only(type(error), error)).strip()
        if isinstance(error, NameError) and self.skipped:
            return f"{text} (skipped in the sandbox: {'; '.join(self.skipped[:3])})"
        if isinstance(error, ModuleNotFoundError) and not self.sandboxed:
            return f"{text} (list it in requirements.txt, or install it for {sys.executable})"
        return text

    def locate(self, error: BaseException) -> str:
        frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            frames.append((error.filename, error.lineno))
        return self.position(reversed(frames))

    def locate_function(self, function: Any) -> str:
        code = getattr(inspect.unwrap(function), "__code__", None)
        return self.position([(code.co_filename, code.co_firstlineno)] if code else []) or self.name

    def position(self, frames: Iterable[tuple[str, int]]) -> str:
        """Name the first frame that is the project's own, and not a library's in its .venv."""
        for path, line in frames:
            inside = path.removeprefix(os.path.join(self.folder, ""))
            if path == self.path or not (self.sandboxed or inside == path or "site-packages" in inside):
                return f"{inside}:{line}"
        return ""


def is_all_sandboxed(tree: ast.Module) -> bool:
    """Tell whether the file has rewards or tools, each of which says sandbox=True."""
    marks = [
        ast.unparse(decorator)
        for node in ast.walk(tree)
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
        for decorator in node.decorator_list
    ]
    ours = [mark for mark in marks if mark.partition("(")[0].rpartition(".")[2] in ("tool", "reward")]
    return bool(ours) and all("sandbox=True" in mark for mark in ours)


def split_imports(statement: ast.stmt) -> Iterator[ast.stmt]:
    if isinstance(statement, ast.Import):
        yield from (ast.copy_location(ast.Import([alias]), statement) for alias in statement.names)
    else:
        yield statement


def guard(statement: ast.stmt) -> ast.stmt:
    is_future = isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
    if is_future or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
        return statement  # these and the docstring must stay first
    guarded = ast.parse(f"try: pass\nexcept Exception:\n if not {RECORDER}(): raise").body[0]
    assert isinstance(guarded, ast.Try)
    for node in ast.walk(guarded):
        ast.copy_location(node, statement)
    guarded.body = [statement]
    return guarded
