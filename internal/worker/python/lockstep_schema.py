"""Makes a tool's JSON schema from its type hints. Key order matters: the model reads the text."""

from __future__ import annotations

import inspect
import os
import types
from typing import Any, Literal, Union, get_args, get_origin

from lockstep_hints import Unknown
from lockstep_models import ToolArgs

Schema = dict[str, Any]

NONE = type(None)
UNIONS = (Union, getattr(types, "UnionType", Union))
JSON_TYPES = (
    (str, "string"),
    (int, "integer"),
    (float, "number"),
    (bool, "boolean"),
    (NONE, "null"),
    (list, "array"),
    (dict, "object"),
)


def takes_tool_args(parameter: inspect.Parameter, file: str) -> bool:
    """Report whether the parameter gets a ToolArgs. In the days of env.py, args was a name like any."""
    return parameter.annotation is ToolArgs or (
        parameter.name == "args" and os.path.basename(file) != "env.py"
    )


def offered(signature: inspect.Signature, file: str) -> list[inspect.Parameter]:
    """Return the parameters that the model fills in."""
    return [
        p
        for p in signature.parameters.values()
        if p.name not in ("self", "cls")
        and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        and not takes_tool_args(p, file)
    ]


def tool_schema(parameters: list[inspect.Parameter]) -> Schema:
    return {
        "type": "object",
        "properties": {p.name: hint_schema(p.annotation) for p in parameters},
        "required": [p.name for p in parameters if p.default is p.empty],
        "additionalProperties": False,
    }


def hint_schema(hint: Any) -> Schema:
    origin, members = get_origin(hint), get_args(hint)
    if origin in UNIONS:
        return union_schema(members)
    if origin is Literal:
        return {"type": "string", "enum": list(members)}
    if origin is list and members:
        return {"type": "array", "items": hint_schema(members[0])}
    return {"type": json_type(hint) or "string"}


def union_schema(members: tuple[Any, ...]) -> Schema:
    options = [hint_schema(member) for member in members if member is not NONE]
    if len(options) == 1:
        return {**options[0], "type": [options[0]["type"], "null"]}
    return {"anyOf": options + ([{"type": "null"}] if NONE in members else [])}


def json_type(hint: Any) -> str | None:
    origin = get_origin(hint) or hint
    return next((name for python_type, name in JSON_TYPES if origin is python_type), None)


def is_json(hint: Any) -> bool:
    """Report whether a tool may declare that it returns hint."""
    if get_origin(hint) in UNIONS:
        return all(is_json(member) for member in get_args(hint))
    return hint is Any or hint is Unknown or get_origin(hint) is Literal or json_type(hint) is not None


def is_certain(hint: Any) -> bool:
    """Report whether nothing that hint's schema depends on is Unknown."""
    if get_origin(hint) in (*UNIONS, list):
        return all(is_certain(member) for member in get_args(hint))
    return hint is not Unknown
