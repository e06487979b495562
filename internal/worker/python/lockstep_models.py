"""What rewards and tools are given."""

from __future__ import annotations

from typing import Any

from lockstep_records import Fields, Record


class RewardArgs(Record):
    """What a reward knows about its row."""

    keeps_extras = False
    metadata: Fields = {}
    variables: Fields = {}
    secrets: Fields = {}


class ToolArgs(Record):
    """What a tool knows about its row."""

    keeps_extras = False
    metadata: Fields = {}


def get_response(messages: list[dict[str, Any]]) -> str:
    """Return the text of the last assistant message, or its thinking if it has no text part."""
    replies = [message.get("content") for message in messages if message.get("role") == "assistant"]
    content = replies[-1] if replies else None
    if not isinstance(content, list):
        return content or ""
    texts = [part.get("text") or "" for part in content if part.get("type") == "text"]
    return "".join(texts or [part.get("text") or part.get("thinking") or "" for part in content])
