"""The part of the rnow package that rewards use. It stands in for that package, installed or not."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
import types
import warnings
from typing import Any, Callable

REWARD_REGISTRY: dict[str, Callable[..., Any]] = {}

UNSUPPORTED = (
    "llm_judge",
    "tool",
    "ToolArgs",
    "TOOL_REGISTRY",
    "clear_tool_registry",
    "is_sandbox_tool",
    "validate_rewards_file",
    "get_reward_names_from_file",
)


@dataclasses.dataclass
class RewardArgs:
    """What a reward knows about its row."""

    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    variables: dict[str, Any] = dataclasses.field(default_factory=dict)
    secrets: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)

    def model_dump(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def reward(
    fn: Any = None, *, precondition: bool = False, sandbox: bool = False, timeout: float | None = None
) -> Any:
    """Register a function under its name. Works bare or called."""
    if timeout is not None and not (isinstance(timeout, (int, float)) and 0 < timeout <= 1e6):
        raise ValueError(f"timeout is {timeout!r}, but must be seconds above 0 and at most 1e6")
    if fn is None:
        return functools.partial(reward, precondition=precondition, sandbox=sandbox, timeout=timeout)
    name = fn.__name__
    try:
        inspect.signature(fn).bind(None, None)
    except TypeError:
        raise TypeError(f"reward {name} must take (args: RewardArgs, messages: list)") from None
    if name in REWARD_REGISTRY:
        warnings.warn(f"reward {name} is defined twice: the later one is used", stacklevel=2)
    fn._is_reward = True
    fn._reward_name = name
    fn._is_precondition = precondition
    fn._is_sandbox = sandbox
    fn._timeout = timeout
    REWARD_REGISTRY[name] = fn
    return fn


def get_response(messages: list[dict[str, Any]]) -> str:
    """Return the text of the last assistant message, or its thinking if it has no text part."""
    replies = [message.get("content") for message in messages if message.get("role") == "assistant"]
    content = replies[-1] if replies else None
    if not isinstance(content, list):
        return content or ""
    parts = [part for part in content if part.get("type") == "text"] or content
    return "".join(part.get("text") or part.get("thinking") or "" for part in parts)


def is_precondition(name: str) -> bool:
    return bool(getattr(REWARD_REGISTRY.get(name), "_is_precondition", False))


def is_sandbox_reward(name: str) -> bool:
    return bool(getattr(REWARD_REGISTRY.get(name), "_is_sandbox", False))


def clear_reward_registry() -> None:
    REWARD_REGISTRY.clear()


def compute_total_reward(reward_results: dict[str, float]) -> float:
    """Return 0 if a precondition is 0, and otherwise the sum of all values."""
    if any(value == 0 and is_precondition(name) for name, value in reward_results.items()):
        return 0.0
    return sum(reward_results.values(), 0.0)


def _missing(name: str) -> Any:
    if name in UNSUPPORTED:
        raise ImportError(f"rnow's {name} is not supported yet")
    raise AttributeError(name)


def install() -> None:
    """Make every spelling of the imports resolve to this module's names."""
    exported: dict[str, Any] = {
        "REWARD_REGISTRY": REWARD_REGISTRY,
        "RewardArgs": RewardArgs,
        "clear_reward_registry": clear_reward_registry,
        "compute_total_reward": compute_total_reward,
        "get_response": get_response,
        "is_precondition": is_precondition,
        "is_sandbox_reward": is_sandbox_reward,
        "reward": reward,
    }
    for suffix in ("", ".models", ".core", ".core.reward", ".core.tool", ".core.llm_judge"):
        module = types.ModuleType("rnow" + suffix)
        vars(module).update(exported, __all__=list(exported), __path__=[], __getattr__=_missing)
        sys.modules[module.__name__] = module
    # As an attribute, rnow.core.reward stays the decorator although it is a submodule too.
    vars(sys.modules["rnow"]).update(core=sys.modules["rnow.core"], models=sys.modules["rnow.models"])
