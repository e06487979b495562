"""What the names of a parsed module stand for, as far as that can be told without running it."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any

import lockstep_registry as registry
from lockstep_hints import Unknown, evaluate, look_up

# Hints are commonly built from these, and importing them runs nothing of the project's.
HARMLESS = ("typing", "collections", "collections.abc", "datetime", "decimal", "functools", "pathlib", "uuid")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SCOPES = (*FUNCTIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclasses.dataclass
class Marker:
    """@reward or @tool, with the options that it was called with."""

    kind: str
    options: dict[str | None, Any]  # the key None stands for **options
    has_positional: bool = False


class Names:
    """A module's global names, filled in statement by statement."""

    def __init__(self, name: str) -> None:
        self.module = types.ModuleType(name)
        self.values = vars(self.module)
        self.is_open = False  # a star import may have brought any name

    def look_up(self, name: str) -> Any:
        if self.is_open and name not in self.values:
            with contextlib.suppress(NameError):
                return look_up(name, {})
            return Unknown
        return look_up(name, self.values)

    def bind(self, name: str, value: Any, conditional: bool) -> None:
        self.values[name] = Unknown if conditional and self.values.get(name, value) != value else value

    def value(self, node: ast.expr) -> Any:
        """Evaluate node. A decorator that is called with options gives a Marker."""
        if isinstance(node, ast.Call) and (marker := self.marker(node.func)):
            options = {keyword.arg: self.value(keyword.value) for keyword in node.keywords}
            return Marker(marker.kind, marker.options | options, bool(node.args))
        try:
            return evaluate(node, self.look_up)
        except (NameError, SyntaxError, RecursionError):
            return Unknown

    def marker(self, node: ast.expr) -> Marker | None:
        value = self.value(node)
        if value is registry.reward or value is registry.tool:
            return Marker(value.__name__, {})
        return value if isinstance(value, Marker) else None

    def registers(self, node: ast.expr) -> str | None:
        """Return the kind of function that node can register: it is a decorator or a registry."""
        if marker := self.marker(node):
            return marker.kind
        value = self.value(node)
        if value is registry.REWARD_REGISTRY or value is registry.clear_reward_registry:
            return "reward"
        return "tool" if value is registry.TOOL_REGISTRY or value is registry.clear_tool_registry else None


def known_module(name: str) -> types.ModuleType | None:
    if name.partition(".")[0] == "rnow":
        return sys.modules.get(name)
    name = "typing" if name == "typing_extensions" else name
    return importlib.import_module(name) if name in HARMLESS else None


def same_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield what is below node, without entering inner functions, classes or comprehensions."""
    pending = list(ast.iter_child_nodes(node))
    while pending:
        child = pending.pop()
        yield child
        if not isinstance(child, (*SCOPES, ast.ClassDef)):
            pending.extend(ast.iter_child_nodes(child))


def assigned_names(node: ast.AST) -> set[str]:
    names = set()
    for child in same_scope(node):
        if isinstance(child, ast.Name) and not isinstance(child.ctx, ast.Load):
            names.add(child.id)
        elif isinstance(child, ast.arg):
            names.add(child.arg)
    return names


def global_references(tree: ast.AST) -> Iterator[ast.expr]:
    """Yield the names and dotted names that are read from the module's scope: not a local `reward`."""
    pending: list[tuple[ast.AST, set[str]]] = [(tree, set())]
    while pending:
        node, local = pending.pop()
        if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load):
            root: ast.expr = node
            while isinstance(root, ast.Attribute):
                root = root.value
            if isinstance(root, ast.Name) and root.id not in local:
                yield node
        inner = local | assigned_names(node) if isinstance(node, SCOPES) else local
        decorators = getattr(node, "decorator_list", ())
        pending.extend(
            (child, local if child in decorators else inner) for child in ast.iter_child_nodes(node)
        )
