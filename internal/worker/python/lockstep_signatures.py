"""The rules for the signatures of rewards and tools. Each function yields every rule that is broken."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator
from typing import Any, get_origin

from lockstep_hints import Broken, Unknown
from lockstep_models import RewardArgs
from lockstep_schema import hint_schema, is_json, offered

EMPTY = inspect.Signature.empty
MAX_TIMEOUT = 1e6


def timeout_problems(timeout: Any) -> Iterator[str]:
    is_number = isinstance(timeout, (int, float)) and not isinstance(timeout, bool)
    if timeout is not None and not (is_number and 0 < timeout <= MAX_TIMEOUT):
        yield f"timeout is {timeout!r}, but must be seconds above 0 and at most 1e6"


def reward_problems(signature: inspect.Signature) -> Iterator[str]:
    parameters = list(signature.parameters.values())
    if len(parameters) != 2 or any(p.kind > p.POSITIONAL_OR_KEYWORD for p in parameters):
        yield "it must take exactly two parameters, (args: RewardArgs, messages: list)"
    else:
        for parameter, wanted in zip(parameters, (RewardArgs, list)):
            yield from mismatches(f"parameter {parameter.name}", parameter.annotation, wanted)
    yield from mismatches("its result", signature.return_annotation, float)


def mismatches(subject: str, hint: Any, wanted: type) -> Iterator[str]:
    if hint is EMPTY:
        yield f"{subject} needs the type hint {wanted.__name__}"
    elif isinstance(hint, Broken):
        yield f"the type hint of {subject} cannot be evaluated: {hint.reason}"
    elif hint is not Unknown and (get_origin(hint) or hint) is not wanted:
        yield f"{subject} must have the type hint {wanted.__name__}, not {spell(hint)}"


def description_problems(description: str) -> Iterator[str]:
    if not description:
        yield "it needs a docstring, which tells the model what it does"


def tool_problems(signature: inspect.Signature, file: str) -> Iterator[str]:
    for p in signature.parameters.values():
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            stars = "*" if p.kind == p.VAR_POSITIONAL else "**"
            yield f"it cannot take {stars}{p.name}: name each parameter"
    for p in offered(signature, file):
        if p.annotation is EMPTY:
            yield f"parameter {p.name} needs a type hint, such as {p.name}: str"
        elif isinstance(p.annotation, Broken):
            yield f"the type hint of parameter {p.name} cannot be evaluated: {p.annotation.reason}"
        elif not has_schema(p.annotation):
            yield f"parameter {p.name} has a Literal value that JSON cannot hold"
    result = signature.return_annotation
    if result is EMPTY:
        yield "its result needs a type hint, such as -> str"
    elif isinstance(result, Broken):
        yield f"the type hint of its result cannot be evaluated: {result.reason}"
    elif not is_json(result):
        yield f"its result must be JSON (str, int, float, bool, list, dict or None), not {spell(result)}"


def has_schema(hint: Any) -> bool:
    try:
        json.dumps(hint_schema(hint), allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def spell(hint: Any) -> str:
    if hint is type(None):
        return "None"
    return hint.__name__ if isinstance(hint, type) and get_origin(hint) is None else repr(hint)
