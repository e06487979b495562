"""Only the final answer is rewarded. Calling the tool earns nothing by itself."""

import re
from typing import Any

from rnow.core import RewardArgs, get_response, reward


@reward
def correct(args: RewardArgs, messages: list[dict[str, Any]]) -> float:
    """The last number in the last reply is the answer."""
    numbers = re.findall(r"[0-9]+", get_response(messages))
    return 1.0 if numbers and numbers[-1] == str(args.metadata["answer"]) else 0.0
