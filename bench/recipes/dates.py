"""Prints conversations in which a date is answered with its ISO form. Nothing in the question says so."""

import datetime
import json
import random

TRAINING_ROWS = 96
HELD_OUT_ROWS = 50


def conversation(day: datetime.date) -> list[dict[str, str]]:
    return [
        {"role": "user", "content": f"{day:%B} {day.day}, {day.year}"},
        {"role": "assistant", "content": day.isoformat()},
    ]


def split() -> tuple[list[list[dict[str, str]]], list[list[dict[str, str]]]]:
    """Returns the training and the held-out conversations, which share no date."""
    offsets = random.Random(0).sample(range(30_000), TRAINING_ROWS + HELD_OUT_ROWS)
    rows = [conversation(datetime.date(1950, 1, 1) + datetime.timedelta(days)) for days in offsets]
    return rows[:TRAINING_ROWS], rows[TRAINING_ROWS:]


if __name__ == "__main__":
    for messages in split()[0]:
        print(json.dumps({"messages": messages}))
