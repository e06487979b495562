"""The @reward and @tool decorators, and the registries that they fill."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Iterable
from typing import Any

import lockstep_signatures as rules
from lockstep_hints import Broken, signature_of
from lockstep_schema import offered, takes_tool_args, tool_schema

REWARD_REGISTRY: dict[str, Any] = {}
TOOL_REGISTRY: dict[str, Any] = {}


def reward(
    fn: Any = None, *, precondition: bool = False, sandbox: bool = False, timeout: float | None = None
) -> Any:
    """Register a reward under its function's name. Works bare or called."""
    if fn is None:
        return functools.partial(reward, precondition=precondition, sandbox=sandbox, timeout=timeout)
    subject = subject_of("reward", fn)
    refuse(ValueError, subject, rules.timeout_problems(timeout))
    signature = signature_of(fn)
    refuse(error_for(signature), subject, rules.reward_problems(signature))
    fn._is_reward = True
    fn._reward_name = fn.__name__
    fn._is_precondition = precondition
    fn._is_sandbox = sandbox
    fn._timeout = timeout
    return register(REWARD_REGISTRY, subject, fn)


def tool(fn: Any = None, *, sandbox: bool = False, timeout: float | None = None) -> Any:
    """Register a tool under its function's name. Works bare or called."""
    if fn is None:
        return functools.partial(tool, sandbox=sandbox, timeout=timeout)
    subject = subject_of("tool", fn)
    description = (fn.__doc__ or "").strip()
    signature = signature_of(fn)
    file = getattr(getattr(inspect.unwrap(fn), "__code__", None), "co_filename", "")
    refuse(ValueError, subject, [*rules.timeout_problems(timeout), *rules.description_problems(description)])
    refuse(error_for(signature), subject, rules.tool_problems(signature, file))
    fn._is_tool = True
    fn._tool_name = fn.__name__
    fn._schema = tool_schema(offered(signature, file))
    fn._description = description
    fn._is_sandbox = sandbox
    fn._timeout = timeout
    fn._tool_args_names = [p.name for p in signature.parameters.values() if takes_tool_args(p, file)]
    return register(TOOL_REGISTRY, subject, fn)


def subject_of(kind: str, fn: Any) -> str:
    if not callable(fn) or not hasattr(fn, "__name__"):
        raise TypeError(f"@{kind} goes on a function, and takes its options by name")
    return f"{kind} {fn.__name__}"


def error_for(signature: inspect.Signature) -> type[Exception]:
    """An undefined name in a hint is a NameError, whether or not annotations are postponed."""
    hints = [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]
    is_undefined = any(isinstance(hint, Broken) and isinstance(hint.reason, NameError) for hint in hints)
    return NameError if is_undefined else TypeError


def refuse(error: type[Exception], subject: str, problems: Iterable[str]) -> None:
    if text := "; ".join(problems):
        raise error(f"{subject}: {text}")


def register(registry: dict[str, Any], subject: str, fn: Any) -> Any:
    if fn.__name__ in registry:
        warnings.warn(f"{subject} is defined twice: the later one is used", stacklevel=3)
    registry[fn.__name__] = fn
    return fn


def clear_reward_registry() -> None:
    REWARD_REGISTRY.clear()


def clear_tool_registry() -> None:
    TOOL_REGISTRY.clear()


def is_precondition(name: str) -> bool:
    return bool(getattr(REWARD_REGISTRY.get(name), "_is_precondition", False))


def is_sandbox_reward(name: str) -> bool:
    return bool(getattr(REWARD_REGISTRY.get(name), "_is_sandbox", False))


def is_sandbox_tool(name: str) -> bool:
    return bool(getattr(TOOL_REGISTRY.get(name), "_is_sandbox", False))


def compute_total_reward(reward_results: dict[str, float]) -> float:
    """Return 0 if a precondition is 0, and otherwise the sum of all values."""
    # Two running sums round as rnow's total does. sum() would not: from 3.12 on it compensates.
    sums = {True: 0.0, False: 0.0}
    for name, value in reward_results.items():
        if value == 0 and is_precondition(name):
            return 0.0
        sums[is_precondition(name)] += value
    return sums[True] + sums[False]
