"""Checks the arguments that a model wrote against a tool's schema."""

from __future__ import annotations

import contextlib
from typing import Any

from lockstep_schema import JSON_TYPES, Schema

TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def validate_tool_args(tool_name: str, schema: Schema, args: dict[str, Any]) -> tuple[bool, str | None]:
    """Check names and top-level types, and convert values in place. The message is for the model."""
    properties = schema.get("properties", {})
    for name in schema.get("required", ()):
        if name not in args:
            return False, f"{tool_name} needs the argument {name!r}"
    for name in args:
        if name not in properties and not schema.get("additionalProperties", True):
            return False, f"{tool_name} has no argument {name!r}; it takes {', '.join(properties) or 'none'}"
    for name, value in args.items():
        wanted = wanted_types(properties.get(name, {}))
        try:
            args[name] = convert(value, wanted)
        except ValueError:
            return False, f"{tool_name} needs {' or '.join(wanted)} for {name!r}, not {type_of(value)}"
    return True, None


def wanted_types(schema: Schema) -> list[str]:
    wanted = schema.get("type") or []
    return [wanted] if isinstance(wanted, str) else list(wanted)


def type_of(value: Any) -> str:
    if isinstance(value, bool):
        return "boolean"
    return next((name for kind, name in JSON_TYPES if isinstance(value, kind)), type(value).__name__)


def convert(value: Any, wanted: list[str]) -> Any:
    actual = type_of(value)
    if not wanted or actual in wanted or (actual == "integer" and "number" in wanted):
        return value
    for kind in wanted:
        if kind == "string":
            return str(value)
        if actual == "string" and kind in ("integer", "number"):
            with contextlib.suppress(ValueError):
                return int(value) if kind == "integer" else float(value)
        if actual == "string" and kind == "boolean" and value.lower() in TRUTHS:
            return TRUTHS[value.lower()]
    raise ValueError(actual)


def without_unwanted_nulls(schema: Schema, args: dict[str, Any]) -> dict[str, Any]:
    """Let null stand for the default of an argument that cannot be null, rather than become "None"."""

    def means_default(name: str) -> bool:
        wanted = wanted_types(schema.get("properties", {}).get(name, {}))
        return bool(wanted) and "null" not in wanted and name not in schema.get("required", ())

    return {name: value for name, value in args.items() if value is not None or not means_default(name)}


def restore_literals(schema: Schema, args: dict[str, Any]) -> None:
    """Give a Literal[1, 2] its 1 back: the schema calls it a string, so it was converted to one."""
    for name, value in args.items():
        choices = schema.get("properties", {}).get(name, {}).get("enum", ())
        if value not in choices:
            args[name] = next((choice for choice in choices if str(choice) == value), value)
