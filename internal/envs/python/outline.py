"""Prints what parsing can tell of an environment's class. It imports nothing of the project or its packages.

What only running the code could tell is never a problem. The worker checks the class again.
"""

from __future__ import annotations

import ast
import codecs
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

REQUIRED = {"reset": "task", "step": "action"}
UNCERTAIN = {"methods": ["tasks"], "certain": False}


class Problem(Exception):
    """Its arguments are a line, which may be 0, and a text."""


def find_module(name: str, folder: str) -> str | None:
    """Return a module's file, "" if it has none, or None if it is absent. Its packages are not imported."""
    top, *rest = name.split(".")
    sys.path.insert(0, folder)
    spec = importlib.util.find_spec(top)
    sys.path.pop(0)
    for part in rest:
        if spec is not None:
            spec = importlib.machinery.PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec is None:
        return None
    return spec.origin if spec.origin and spec.origin.endswith(".py") else ""


def bound(body: list[ast.stmt]) -> Iterator[tuple[str, ast.AST]]:
    """Yield the names that statements may define, each with its definition or value."""
    for statement in body:
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield statement.name, statement
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id, getattr(statement, "value", None) or statement
            elif isinstance(node, ast.alias):
                yield node.asname or node.name, statement
            elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                yield node.name, statement


def members(cls: ast.ClassDef, names: dict[str, ast.AST]) -> tuple[dict[str, ast.AST], bool]:
    """Return what a class and its bases in this file define, and whether that is all."""
    found: dict[str, ast.AST] = {}
    certain = not cls.decorator_list and not cls.keywords
    for base in reversed(cls.bases):
        parent = names.get(base.id) if isinstance(base, ast.Name) else None
        known = isinstance(parent, ast.ClassDef) and parent.lineno < cls.lineno
        if known and isinstance(parent, ast.ClassDef):
            inherited, known = members(parent, names)
            found.update(inherited)
        certain = certain and known
    return {**found, **dict(bound(cls.body))}, certain


def check_options(cls: ast.ClassDef, init: ast.AST | None, options: dict[str, Any]) -> None:
    named, required, line = [], [], cls.lineno
    if isinstance(init, ast.FunctionDef) and not init.decorator_list:
        a, line = init.args, init.lineno
        positional = [p.arg for p in a.posonlyargs + a.args][1:]
        named = positional + [p.arg for p in a.kwonlyargs] + (list(options) if a.kwarg else [])
        required = positional[: len(positional) - len(a.defaults)]
        required += [p.arg for p, default in zip(a.kwonlyargs, a.kw_defaults) if default is None]
    elif init is not None:
        return
    for key in options:
        if key not in named:
            valid = ", ".join(named) or "none"
            raise Problem(line, f"env.options.{key} is not an option of {cls.name}, which takes {valid}")
    for key in required:
        if key not in options:
            raise Problem(line, f"{cls.name} needs env.options.{key}: set it, or add a default")


def outline(path: str, name: str, options: dict[str, Any]) -> dict[str, Any]:
    with open(path, "rb") as file:
        text = file.read()
    try:
        is_utf16 = text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        names = dict(bound(ast.parse(text.decode("utf-16") if is_utf16 else text).body))
    except (SyntaxError, ValueError) as error:
        raise Problem(getattr(error, "lineno", 0), f"SyntaxError: {getattr(error, 'msg', error)}") from None
    if not {name, "*", "__getattr__"} & set(names):
        others = " or ".join(key for key, node in names.items() if isinstance(node, ast.ClassDef))
        raise Problem(0, f"there is no class {name}: in env.name, write {others or 'one that it defines'}")
    if not isinstance(cls := names.get(name), ast.ClassDef):
        return UNCERTAIN
    found, certain = members(cls, names)
    listed = found.get("functions", ast.List([]))
    items = listed.elts if isinstance(listed, (ast.List, ast.Tuple)) else [listed]
    if certain:
        for method, argument in REQUIRED.items():
            if method not in found:
                raise Problem(
                    cls.lineno, f"{name} has no method {method}: add def {method}(self, {argument})"
                )
        for item in items:
            if isinstance(item, ast.Constant) and item.value not in found:
                raise Problem(item.lineno, f"functions lists {item.value!r}, but {name} has no such method")
        if "__new__" not in found:
            check_options(cls, found.get("__init__"), options)
    methods = [*found] if certain else [*found, "tasks"]
    return {"methods": methods, "functions": [{} for _ in items], "certain": certain}


def main() -> None:
    asked = json.load(sys.stdin.buffer)
    wanted, shown, folder = asked["class"], asked["file"], asked["folder"]
    path = find_module(wanted["module"], folder) if wanted["module"] else os.path.join(folder, shown)
    try:
        if path is None and not asked["pending"]:
            raise Problem(0, f"the module is not installed for {sys.executable}: add it to requirements.txt")
        shown = path.removeprefix(os.path.join(folder, "")) if path else shown
        found = outline(path, wanted["name"], wanted["options"] or {}) if path else UNCERTAIN
    except Problem as problem:
        line, text = problem.args
        found = {"problems": [{"position": f"{shown}:{line}" if line else shown, "text": text}]}
    print("\n" + json.dumps(found), end="")


main()
