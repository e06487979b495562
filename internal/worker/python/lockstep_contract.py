"""What an environment's class must look like, and what its methods may return."""

from __future__ import annotations

import inspect
import json
import reprlib
from collections.abc import Mapping
from typing import Any, Literal, get_origin

import lockstep_results
import lockstep_signatures as rules
from lockstep_hints import signature_of
from lockstep_schema import UNIONS, Schema, json_type, offered, tool_schema

DEFAULT_PROCESSES = 16
MAX_PROCESSES = 1024
PLAIN_ARGS = "env.py"  # the file in which a parameter named args is like any other
ARGUMENTS = {"reset": ["task"], "step": ["action"], "fork": ["task"], "tasks": ["split"], "close": []}


class Mistake(Exception):
    """The class breaks a rule, at the definition of a method or else at its own."""

    def __init__(self, text: str, method: Any = None) -> None:
        super().__init__(text)
        self.method = method


class Record(dict[str, Any]):
    """A task or an action: a dict whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no field {name!r}, only {', '.join(self)}")
        return self[name]


def describe(cls: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Check a class, and return what the trainer needs to know of it."""
    methods = [name for name in ARGUMENTS if callable(getattr(cls, name, None))]
    for name, arguments in ARGUMENTS.items():
        spelling = f"def {name}({', '.join(['self', *arguments])})"
        if name in methods:
            if not takes(cls, name, len(arguments)):
                raise Mistake(f"{name} has the wrong parameters: write {spelling}", getattr(cls, name))
        elif name in ("reset", "step"):
            raise Mistake(f"{cls.__name__} has no method {name}: add {spelling}")
    check_options(cls, options)
    processes = getattr(cls, "max_processes", DEFAULT_PROCESSES)
    if type(processes) is not int or not 1 <= processes <= MAX_PROCESSES:
        raise Mistake(f"max_processes is {processes!r}: make it a whole number from 1 to {MAX_PROCESSES}")
    names = getattr(cls, "functions", [])
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise Mistake('functions must list the names of methods, as in functions = ["guess"]')
    functions = [describe_function(cls, name) for name in dict.fromkeys(names)]
    return {"methods": methods, "functions": functions, "max_processes": processes}


def takes(cls: Any, name: str, count: int) -> bool:
    takes_self = inspect.isfunction(inspect.getattr_static(cls, name, None))
    try:
        inspect.signature(getattr(cls, name)).bind(*[None] * (count + takes_self))
    except TypeError:
        return False
    return True


def check_options(cls: Any, options: dict[str, Any]) -> None:
    parameters = inspect.signature(cls).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    for key in options:
        if key not in named and not any(p.kind == p.VAR_KEYWORD for p in parameters):
            valid = ", ".join(named) or "none"
            text = f"env.options.{key} is not an option of {cls.__name__}, which takes {valid}"
            raise Mistake(text, cls.__init__)
    for key, parameter in named.items():
        if key not in options and parameter.default is parameter.empty:
            raise Mistake(f"{cls.__name__} needs env.options.{key}: set it, or add a default", cls.__init__)


def describe_function(cls: Any, name: str) -> dict[str, Any]:
    method = getattr(cls, name, None)
    if not callable(method):
        raise Mistake(f"functions lists {name!r}, but {cls.__name__} has no such method")
    if name in ("finish", "launch_subagent", *ARGUMENTS):
        raise Mistake(f"{name} has a meaning of its own: give the function another name", method)
    doc, signature = inspect.getdoc(method) or "", signature_of(method)
    if problems := [*rules.description_problems(doc), *rules.tool_problems(signature, PLAIN_ARGS)]:
        raise Mistake(f"function {name}: {'; '.join(problems)}", method)
    parameters = sorted(offered(signature, PLAIN_ARGS), key=lambda p: p.default is not p.empty)
    schema = tool_schema(parameters)
    params: list[Schema] = []
    for p in parameters:
        if json_type(p.annotation) is None and get_origin(p.annotation) not in (*UNIONS, Literal):
            schema["properties"][p.name] = {}  # or a tuple or an Any would be turned into a string
        params.append({"name": p.name, "schema": schema["properties"][p.name]})
        if p.default is not p.empty:
            try:
                params[-1]["default"] = json.loads(json.dumps(p.default, allow_nan=False))
            except (TypeError, ValueError):
                raise Mistake(
                    f"function {name}: the default of {p.name} is not JSON: use None", method
                ) from None
    return {"name": name, "doc": doc, "params": params, "schema": schema}


def offer(value: Any, method: Any) -> dict[str, Any]:
    """Read what reset returned."""
    given = {"observation": value} if isinstance(value, str) else value
    given = fields(given, method, "observation", "instructions")
    return {key: text(item) for key, item in given.items()}


def outcome(value: Any, method: Any) -> dict[str, Any]:
    """Read what step returned."""
    given = fields(value, method, "observation", "reward", "done", "message")
    reward = given.get("reward", {})
    try:
        parts = reward if isinstance(reward, Mapping) else {"score": reward}
        rewards = {str(name): lockstep_results.score(part) for name, part in parts.items()}
    except (TypeError, ValueError):
        problem = (
            f"step returned the reward {reprlib.repr(reward)}: make it a finite number, or a dict of them"
        )
        raise Mistake(problem, method) from None
    if (done := given.get("done", False)) not in (True, False):
        raise Mistake(f"step returned done={reprlib.repr(done)}: make it True or False", method)
    texts = {key: text(given.get(key, "")) for key in ("observation", "message")}
    return {**texts, "rewards": rewards, "done": bool(done)}


def fields(value: Any, method: Any, *valid: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        found = f"a value of type {type(value).__name__}"
    elif unknown := [key for key in value if key not in valid]:
        found = f"the key {unknown[0]!r}"
    else:
        return {key: item for key, item in value.items() if item is not None}
    name = getattr(method, "__name__", "the method")
    raise Mistake(f"{name} returned {found}: return a dict with any of {', '.join(valid)}", method)


def text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(lockstep_results.plain(value), ensure_ascii=False)
