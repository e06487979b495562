"""Prints, as JSON, what a published rnow package makes of configurations.

Usage: ask_rnow.py PACKAGE_FOLDER

Only the package's models.py is loaded, so nothing can reach its service.
"""

import enum
import importlib.util
import json
import sys
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic

MODEL = "Qwen/Qwen3-8B"


def load_models(package: Path) -> Any:
    spec = importlib.util.spec_from_file_location("rnow_models", package / "models.py")
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def parts(hint: Any) -> list[Any]:
    """Returns the classes and literal values that a type hint is made of."""
    return [part for inner in typing.get_args(hint) for part in parts(inner)] or [hint]


def fields(model: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in model.model_fields.items():
        first = parts(field.annotation)[0]
        if isinstance(first, type) and issubclass(first, pydantic.BaseModel):
            yield from fields(first, f"{prefix}{name}.")
        else:
            yield prefix + name, field
            if field.alias:
                yield prefix + field.alias, field


def probes(key: str, hint: Any) -> list[Any]:
    kinds = parts(hint)
    if isinstance(kinds[0], str):
        return [kind for kind in kinds if isinstance(kind, str)] + ["other"]
    if issubclass(kinds[0], enum.Enum):
        return [member.value for member in kinds[0]] + ["other"]
    if key == "rollout.mcp_url":
        return ["localhost:1", ["localhost:1", "localhost:2"]]
    by_type: dict[type, list[Any]] = {
        int: [-2, -1, 0, 1, "3", 4.0, 2.5, 200, "many"],
        float: [-1, 0, 0.5, 1, "1e-5", "much"],
        bool: [True, False, "yes", "maybe"],
        str: [MODEL],
    }
    return by_type[kinds[0]]


def smallest_config(key: str, value: Any) -> dict[str, Any]:
    config: dict[str, Any] = {
        "dataset_type": "rl",
        "data": {"batch_size": 1},
        "model": {"path": MODEL},
        "trainer": {"num_epochs": 1},
    }
    if key.startswith("teacher.") or value == "distill":
        config |= {"dataset_type": "distill", "teacher": {"path": MODEL}}
    if key.startswith("evals."):
        config["evals"] = [{"eval_id": "abc", "step": 1}]
    return config


def holder(config: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    section, _, leaf = key.rpartition(".")
    if section == "evals":
        return config[section][0], leaf
    return config.setdefault(section, {}) if section else config, leaf


def verdict(models: Any, key: str, value: Any) -> dict[str, Any]:
    """Sets one key of a small configuration, or with None leaves it out."""
    config = smallest_config(key, value)
    section, leaf = holder(config, key)
    section.pop(leaf, None)
    if value is not None:
        section[leaf] = value
    case = {"key": key, "given": "default" if value is None else str(value), "config": config}
    try:
        parsed = models.ProjectConfig(**config).model_dump(mode="json")
    except pydantic.ValidationError:
        return case | {"accepted": False}
    return case | {"accepted": True, "value": holder(parsed, key)[0].get(leaf)}


def main() -> None:
    models = load_models(Path(sys.argv[1]))
    cases = [
        verdict(models, key, value)
        for key, field in fields(models.ProjectConfig)
        for value in [None, *probes(key, field.annotation)]
    ]
    json.dump(cases, sys.stdout)


if __name__ == "__main__":
    main()
