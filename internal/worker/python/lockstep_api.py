"""Stands in for the rnow package, installed or not, and is all that the worker needs to know of it."""

from __future__ import annotations

import functools
import importlib.machinery
import inspect
import sys
import types
from typing import Any, Callable

import lockstep_arguments as checks
import lockstep_config
import lockstep_judge
import lockstep_outline
import lockstep_registry as registry
from lockstep_models import RewardArgs, ToolArgs, get_response
from lockstep_records import Fields

REWARD_REGISTRY = registry.REWARD_REGISTRY
TOOL_REGISTRY = registry.TOOL_REGISTRY


class ArgumentError(ValueError):
    """The model called a tool wrongly. The text is for the model."""


def install() -> None:
    """Make every spelling of the imports resolve to our modules, ahead of anything on sys.path."""
    models = named(RewardArgs, ToolArgs, get_response)
    judge = named(lockstep_judge.llm_judge)
    rewards = named(
        registry.reward,
        registry.clear_reward_registry,
        registry.is_precondition,
        registry.is_sandbox_reward,
        registry.compute_total_reward,
        REWARD_REGISTRY=REWARD_REGISTRY,
    )
    tools = named(
        registry.tool, registry.clear_tool_registry, registry.is_sandbox_tool, TOOL_REGISTRY=TOOL_REGISTRY
    )
    reward_checks = named(lockstep_outline.validate_rewards_file, lockstep_outline.get_reward_names_from_file)
    tool_checks = named(lockstep_outline.validate_tools_file, checks.validate_tool_args)
    config = [v for v in vars(lockstep_config).values() if getattr(v, "__module__", "") == "lockstep_config"]

    publish("rnow.core.reward", rewards | reward_checks | named(RewardArgs))
    publish("rnow.core.tool", tools | tool_checks)
    publish("rnow.core.llm_judge", named(DEFAULT_SCHEMA=lockstep_judge.DEFAULT_SCHEMA) | judge)
    # As attributes of rnow.core, reward, tool and llm_judge are the functions and not those submodules.
    core = publish("rnow.core", models | judge | rewards | tools)
    package = publish("rnow", {"core": core, "models": publish("rnow.models", models | named(*config))})
    vars(package)["__version__"] = "0.4.37"


def named(*definitions: Any, **values: Any) -> Fields:
    return {definition.__name__: definition for definition in definitions} | values


def publish(name: str, contents: Fields) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    # With an empty path, no submodule of an installed rnow can be found.
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    vars(module).update(contents, __all__=list(contents), __path__=[], __spec__=spec)
    return module


def describe(function: Any) -> Fields:
    """Return what the trainer needs to know of a registered function."""
    description = {"sandbox": bool(function._is_sandbox), "timeout": function._timeout}
    if hasattr(function, "_is_reward"):
        description["precondition"] = bool(function._is_precondition)
    if hasattr(function, "_is_tool"):
        description.update(
            name=function._tool_name, description=function._description, parameters=function._schema
        )
    return description


def bind_reward(
    name: str, messages: list[Any], metadata: Fields | None, variables: Fields | None, secrets: Fields | None
) -> Callable[[], Any]:
    """Return the call, ready to be made. Its result may be awaitable."""
    args = RewardArgs(metadata=metadata or {}, variables=variables or {}, secrets=dict(secrets or {}))
    return functools.partial(REWARD_REGISTRY[name], args, messages)


def bind_tool(name: str, arguments: Any, metadata: Fields | None) -> Callable[[], Any]:
    """Return the call, ready to be made, or raise ArgumentError. Its result may be awaitable."""
    function = TOOL_REGISTRY.get(name)
    if function is None:
        raise ArgumentError(f"there is no tool {name!r}")
    values = checked(name, function._schema, arguments)
    values.update({parameter: ToolArgs(metadata=metadata or {}) for parameter in function._tool_args_names})
    return bind(function, values)


def checked(name: str, schema: Fields, arguments: Any) -> Fields:
    """Return the model's arguments as the schema's types, or raise ArgumentError."""
    if not isinstance(arguments, (dict, type(None))):
        raise ArgumentError(f"the arguments of {name} must be a JSON object")
    values = checks.without_unwanted_nulls(schema, arguments or {})
    valid, message = checks.validate_tool_args(name, schema, values)
    if not valid:
        raise ArgumentError(message)
    checks.restore_literals(schema, values)
    return values


def bind(function: Callable[..., Any], values: Fields) -> Callable[[], Any]:
    parameters = inspect.signature(function).parameters.values()
    positional = [values.pop(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_ONLY]
    return functools.partial(function, *positional, **values)
