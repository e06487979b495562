"""A base class with the commonly used methods of a pydantic model, which needs no pydantic."""

from __future__ import annotations

import copy
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

R = TypeVar("R", bound="Record")
Fields = dict[str, Any]


class Record:
    """The fields are a subclass's annotated names. Each instance gets its own copy of a default."""

    model_fields: ClassVar[Fields] = {}  # name -> default, or ... for a required field
    keeps_extras: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        declared = {name: getattr(cls, name, ...) for name in getattr(cls, "__annotations__", {})}
        declared.pop("model_fields", None)
        declared.pop("keeps_extras", None)
        cls.model_fields = {**cls.model_fields, **declared}

    def __init__(self, /, **values: Any) -> None:
        for name, default in self.model_fields.items():
            if name not in values and default is ...:
                raise ValueError(f"{type(self).__name__} needs {name}")
            value = values.pop(name) if name in values else copy.copy(default)
            if isinstance(default, dict) and not isinstance(value, dict):
                raise ValueError(f"{type(self).__name__}: {name} must be a dict, not {type(value).__name__}")
            setattr(self, name, value)
        if self.keeps_extras:
            vars(self).update(values)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(vars(self).items())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self if name != "secrets")
        return f"{type(self).__name__}({shown})"

    @classmethod
    def model_validate(cls: type[R], value: R | Mapping[str, Any]) -> R:
        return cls(**dict(value))

    @classmethod
    def model_validate_json(cls: type[R], text: str | bytes) -> R:
        return cls.model_validate(json.loads(text))

    def model_dump(
        self,
        *,
        mode: str = "python",
        by_alias: bool = False,
        include: Collection[str] | None = None,
        exclude: Collection[str] | None = None,
        exclude_none: bool = False,
    ) -> Fields:
        fields = {
            name: plain(value, exclude_none)
            for name, value in self
            if (include is None or name in include)
            and name not in (exclude or ())
            and not (exclude_none and value is None)
        }
        return json.loads(json.dumps(fields)) if mode == "json" else fields

    def model_dump_json(self, *, indent: int | None = None, **options: Any) -> str:
        separators = (",", ":" if indent is None else ": ")
        return json.dumps(
            self.model_dump(**options), indent=indent, separators=separators, ensure_ascii=False
        )

    def model_copy(self: R, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> R:
        result = copy.deepcopy(self) if deep else copy.copy(self)
        vars(result).update(update or {})
        return result

    # The spellings of pydantic 1.
    dict = model_dump
    json = model_dump_json
    copy = model_copy


def plain(value: Any, exclude_none: bool) -> Any:
    if isinstance(value, Record):
        return value.model_dump(exclude_none=exclude_none)
    if isinstance(value, dict):
        return {key: plain(item, exclude_none) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item, exclude_none) for item in value]
    return value
