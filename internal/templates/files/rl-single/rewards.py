"""Each row of train.jsonl names the functions here that score its replies. Their values are added."""

import re
from typing import Any

from rnow.core import RewardArgs, get_response, reward


@reward(precondition=True)
def has_number(args: RewardArgs, messages: list[dict[str, Any]]) -> float:
    """A precondition that returns 0 makes the whole score 0."""
    return 1.0 if re.search(r"[0-9]", get_response(messages)) else 0.0


@reward
def correct(args: RewardArgs, messages: list[dict[str, Any]]) -> float:
    """The last number in the reply is the answer."""
    numbers = re.findall(r"[0-9]+", get_response(messages))
    return 1.0 if numbers and numbers[-1] == str(args.metadata["answer"]) else 0.0


@reward
def brief(args: RewardArgs, messages: list[dict[str, Any]]) -> float:
    """Being long costs less than being wrong."""
    return 1.0 if len(get_response(messages).split()) <= 10 else 0.5
