"""Turns annotations into typing objects, from a live function or from its syntax tree."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import inspect
import types
import typing
from typing import Any, Callable

Lookup = Callable[[str], Any]  # raises NameError


class Unknown:
    """Stands for what only running the project's code could tell. A class, so it fits inside hints."""


@dataclasses.dataclass
class Broken:
    """Stands for an annotation that cannot be evaluated."""

    reason: Exception


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature with its annotations evaluated, each apart from the others."""
    signature = inspect.signature(function)
    names = getattr(inspect.unwrap(function), "__globals__", {})
    return signature.replace(
        parameters=[
            p.replace(annotation=resolve(p.annotation, names)) for p in signature.parameters.values()
        ],
        return_annotation=resolve(signature.return_annotation, names),
    )


def resolve(annotation: Any, names: dict[str, Any]) -> Any:
    if annotation is inspect.Signature.empty:
        return annotation
    # Given the function itself, Python before 3.11 would make `x: int = None` optional.
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return typing.get_type_hints(holder, names)["hint"]
    except (NameError, AttributeError, SyntaxError) as error:
        return Broken(error)
    except TypeError as error:
        if not isinstance(annotation, str):
            return Broken(error)
        # Python 3.9 cannot evaluate `int | None`.
        return read_hint(ast.Constant(annotation), lambda name: look_up(name, names))


def look_up(name: str, names: dict[str, Any]) -> Any:
    for scope in (names, vars(builtins)):
        if name in scope:
            return scope[name]
    raise NameError(f"name {name!r} is not defined")


def read_hint(node: ast.expr | None, lookup: Lookup) -> Any:
    """Return what an annotation means. It calls no function that the annotation names."""
    if node is None:
        return inspect.Signature.empty
    try:
        return as_hint(evaluate(node, lookup), lookup)
    except (NameError, SyntaxError) as error:
        return Broken(error)


def as_hint(value: Any, lookup: Lookup) -> Any:
    if isinstance(value, str):
        return as_hint(evaluate(ast.parse(value.strip(), mode="eval").body, lookup), lookup)
    return type(None) if value is None else value


def evaluate(node: ast.expr, lookup: Lookup) -> Any:
    """Return the value of a constant, a dotted name or a type expression, and otherwise Unknown."""
    if isinstance(node, ast.Name):
        return lookup(node.id)
    if isinstance(node, ast.Attribute):
        owner = evaluate(node.value, lookup)
        return vars(owner).get(node.attr, Unknown) if isinstance(owner, types.ModuleType) else Unknown
    if isinstance(node, ast.Subscript):
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return subscript(evaluate(node.value, lookup), items, lookup)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return subscript(typing.Union, [node.left, node.right], lookup)
    try:
        value = ast.literal_eval(node)
        hash(value)  # a list or dict may be changed later
    except (ValueError, TypeError):
        return Unknown
    return value


def subscript(generic: Any, items: list[ast.expr], lookup: Lookup) -> Any:
    is_type = isinstance(generic, type) or type(generic).__module__ == "typing"
    if generic is Unknown or not is_type or not items:
        return Unknown
    if generic is typing.Annotated:
        return as_hint(evaluate(items[0], lookup), lookup)
    values = [evaluate(item, lookup) for item in items]
    if generic is not typing.Literal:
        values = [as_hint(value, lookup) for value in values]
    elif Unknown in values:
        return Unknown
    try:
        return generic[tuple(values) if len(values) > 1 else values[0]]
    except TypeError:
        return Unknown
