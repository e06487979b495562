"""Describes and judges one function that is marked @reward or @tool, from its syntax tree."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from typing import Any, Union

import lockstep_signatures as rules
from lockstep_hints import Unknown, read_hint
from lockstep_models import ToolArgs
from lockstep_names import Marker, Names, same_scope
from lockstep_records import Fields
from lockstep_schema import is_certain, json_type, offered, takes_tool_args, tool_schema

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
Finding = tuple[int, str]  # a line and what is wrong there

OPTIONS = {"reward": ("precondition", "sandbox", "timeout"), "tool": ("sandbox", "timeout")}
EMPTY_BODY = "its body is empty, so it returns None"


class Definition:
    def __init__(self, node: Function, marker: Marker, names: Names, file: str) -> None:
        self.node = node
        self.marker = marker
        self.file = file
        self.signature = read_signature(node, names)
        self.description = read_docstring(node)

    def option(self, name: str) -> Any:
        value = self.marker.options.get(name)
        return None if value is Unknown else value

    def describe(self) -> Fields:
        options, timeout = self.marker.options, self.option("timeout")
        description = {
            "name": self.node.name,
            "position": f"{self.file}:{self.node.lineno}",
            "precondition": bool(self.option("precondition")),
            "sandbox": bool(self.option("sandbox")),
            "timeout": 0 if any(rules.timeout_problems(timeout)) else float(timeout or 0),
            "exact": all(value is not Unknown for name, value in options.items() if name != "timeout"),
        }
        if self.marker.kind == "tool":
            parameters = [p for p in offered(self.signature, self.file) if rules.has_schema(p.annotation)]
            description.update(description=self.description, parameters=tool_schema(parameters))
            if not all(is_certain(p.annotation) for p in parameters):
                description["exact"] = False
        return description

    def problems(self) -> Iterator[Finding]:
        """Yield what would stop the import, make every call fail, or leave the range of a reward."""
        texts = list(self.option_problems())
        if self.marker.kind == "reward":
            texts += rules.reward_problems(self.signature)
            texts += [EMPTY_BODY] if is_stub(self.node) else []
        else:
            texts += rules.description_problems(self.description)
            texts += rules.tool_problems(self.signature, self.file)
        yield from ((self.node.lineno, text) for text in texts)
        for line, value in self.literal_rewards():
            if isinstance(value, (int, float)) and not 0 <= value <= 1:
                yield line, f"it returns {value}, but a reward is between 0 and 1"

    def option_problems(self) -> Iterator[str]:
        kind = self.marker.kind
        if self.marker.has_positional:
            yield f"@{kind} takes its options by name, as in @{kind}(timeout=10)"
        for name in self.marker.options:
            if name is not None and name not in OPTIONS[kind]:
                yield f"@{kind} has no option {name}, only {', '.join(OPTIONS[kind])}"
        yield from rules.timeout_problems(self.option("timeout"))

    def warnings(self) -> Iterator[Finding]:
        for line, value in self.literal_rewards():
            if value is None or isinstance(value, str):
                yield line, f"it returns {value!r:.40}, which is no number and counts as a failure"
        if self.marker.kind == "tool" and is_stub(self.node):
            yield self.node.lineno, EMPTY_BODY  # enough for sft, which needs only the schema
        args = self.signature.parameters.get("args")
        if self.marker.kind == "tool" and args and takes_tool_args(args, self.file):
            is_meant_for_model = args.annotation is not ToolArgs and json_type(args.annotation)
            if is_meant_for_model and args.kind != args.VAR_POSITIONAL:
                yield self.node.lineno, "args gets a ToolArgs: rename it if the model is to fill it in"

    def literal_rewards(self) -> Iterator[tuple[int, Any]]:
        """Yield the constants that a reward itself returns. Its inner functions may return anything."""
        if self.marker.kind == "reward":
            for node in same_scope(self.node):
                if isinstance(node, ast.Return):
                    yield from literals(node.value) if node.value else [(node.lineno, None)]


def literals(node: ast.expr) -> Iterator[tuple[int, Any]]:
    if isinstance(node, ast.IfExp):
        yield from literals(node.body)
        yield from literals(node.orelse)
    elif isinstance(node, ast.Constant) or (
        isinstance(node, ast.UnaryOp)
        and isinstance(node.op, (ast.USub, ast.UAdd))
        and type(getattr(node.operand, "value", None)) in (int, float)
    ):
        yield node.lineno, ast.literal_eval(node)


def is_stub(node: Function) -> bool:
    return all(
        isinstance(statement, ast.Pass)
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
        for statement in node.body
    )


def read_signature(node: Function, names: Names) -> inspect.Signature:
    kinds, args = inspect.Parameter, node.args
    positional = args.posonlyargs + args.args
    with_default = positional[len(positional) - len(args.defaults) :]
    with_default += [arg for arg, default in zip(args.kwonlyargs, args.kw_defaults) if default]
    groups = (
        (kinds.POSITIONAL_ONLY, args.posonlyargs),
        (kinds.POSITIONAL_OR_KEYWORD, args.args),
        (kinds.VAR_POSITIONAL, [args.vararg] if args.vararg else []),
        (kinds.KEYWORD_ONLY, args.kwonlyargs),
        (kinds.VAR_KEYWORD, [args.kwarg] if args.kwarg else []),
    )
    parameters = [
        inspect.Parameter(
            arg.arg,
            kind,
            default=Unknown if arg in with_default else kinds.empty,
            annotation=read_hint(arg.annotation, names.look_up),
        )
        for kind, group in groups
        for arg in group
    ]
    return inspect.Signature(parameters, return_annotation=read_hint(node.returns, names.look_up))


def read_docstring(node: Function) -> str:
    """Pass the text through the compiler, which from Python 3.13 on removes its indentation."""
    module: Fields = {}
    exec(repr(ast.get_docstring(node, clean=False) or ""), module)
    return str(module.get("__doc__") or "").strip()
