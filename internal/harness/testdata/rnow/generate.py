"""Writes train.jsonl: rows, each with the scores that the rnow package gives it under "want".

Run it in this folder with `python -B generate.py`, after `pip install rnow==0.4.37`. It uses no network.
"""

import asyncio
import inspect
import json
import random

import rewards  # noqa: F401 (importing registers them)
from rnow.core import REWARD_REGISTRY, RewardArgs, compute_total_reward

THINKING = {"type": "thinking", "thinking": "hmm"}
REPLIES = [
    "plain é🙂",
    "",
    [],
    [THINKING],
    [THINKING, {"type": "text", "text": ""}],
    [{"type": "text", "text": "a"}, THINKING, {"type": "text", "text": "b"}],
]

choose = random.Random(0)
with open("train.jsonl", "w") as out:
    for i in range(24):
        messages = [
            {"role": "assistant", "content": "earlier"},
            {"role": "assistant", "content": REPLIES[i % len(REPLIES)]},
            {"role": "user", "content": "later"},
        ]
        row = {
            "messages": messages if i < 20 else messages[2:],
            "rewards": choose.sample(list(REWARD_REGISTRY), choose.randint(3, 5)),
            "metadata": {"gate": choose.choice([0, 0.5, 1, -1])},
            "variables": choose.choice([{}, {"bonus": 3}]),
        }
        args = RewardArgs(metadata=row["metadata"], variables=row["variables"])
        values = {}
        for name in row["rewards"]:
            value = REWARD_REGISTRY[name](args, row["messages"])
            values[name] = asyncio.run(value) if inspect.isawaitable(value) else value
        print(
            json.dumps({**row, "want": {"values": values, "total": compute_total_reward(values)}}), file=out
        )
