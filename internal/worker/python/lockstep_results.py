"""Turns what a function returned into what the trainer is sent."""

from __future__ import annotations

import dataclasses
import enum
import json
import math
import os
import re
import reprlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any


def score(value: Any) -> float:
    if isinstance(value, (str, bytes)) or not hasattr(value, "__float__") or not math.isfinite(value):
        raise ValueError(f"returned {reprlib.repr(value)}, which is not a finite number")
    return float(value)


def result(value: Any, limit: int) -> str:
    """Return a tool's result as JSON of at most limit bytes."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        try:
            text = json.dumps(plain(value), ensure_ascii=False)
        except RecursionError:
            raise ValueError("the result contains itself, or is nested too deeply for JSON") from None
    encoded = text.encode(errors="replace")  # half a surrogate pair is not text
    if len(encoded) > limit:
        raise ValueError(f"the result has {len(encoded)} bytes, and the limit is {limit}")
    return encoded.decode()


def plain(value: Any) -> Any:
    """Return the nearest thing that JSON can hold."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="replace")
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    for method in ("model_dump", "tolist", "to_dict", "isoformat"):  # pydantic, numpy, pandas, datetime
        if hasattr(value, method):
            return plain(getattr(value, method)())
    if isinstance(value, Mapping):
        return {plain_key(key): plain(item) for key, item in value.items()}
    if isinstance(value, (set, frozenset)):
        items = [plain(item) for item in value]
        return sorted(items, key=lambda item: (0, item) if isinstance(item, (int, float)) else (1, str(item)))
    if isinstance(value, Collection):
        return [plain(item) for item in value]
    if isinstance(value, Iterator) or re.search(r" at 0x\w+>$", str(value)):
        raise TypeError(f"the result holds a {type(value).__name__}, which has no form in JSON or as text")
    return str(value)


def plain_key(key: Any) -> Any:
    converted = plain(key)
    return str(key) if isinstance(converted, (list, dict)) else converted


def without_secrets(text: str, secrets: dict[str, str]) -> str:
    """Blank secrets in an error before it is cut, after which half of one could not be recognised."""
    for value in sorted(secrets.values(), key=len, reverse=True):
        # The others are settings, like TOKENIZERS_PARALLELISM=false or HF_HOME.
        if len(value) >= 8 and value in text and not os.path.isdir(value):
            text = text.replace(value, "[secret]")
    return text
