"""The model unscrambles a word, and gets one more letter of it after each miss."""

import random
import re
from typing import Any

WORDS = {
    "train": "apple bread chair cloud dance field glass horse sun light money night plant river stone water",
    "eval": "beach dream music paper",
}


def scramble(word: str) -> list[str]:
    letters = list(word)
    while letters == list(word):  # or copying would win
        random.shuffle(letters)
    return letters


class Unscramble:
    def __init__(self, tries: int = 3) -> None:
        self.tries = tries

    def tasks(self, split: str) -> list[dict[str, Any]]:
        return [
            {"goal": f"Unscramble: {' '.join(scramble(word))}", "max_steps": self.tries, "word": word}
            for word in WORDS[split].split()
        ]

    def reset(self, task: Any) -> dict[str, str]:
        self.word: str = task.misc["word"]
        self.misses = 0
        return {"instructions": "Answer with one English word."}

    def step(self, action: Any) -> dict[str, Any]:
        # Only the last word counts, or a list of guesses would win.
        if re.findall("[a-z]+", action.text.lower())[-1:] == [self.word]:
            return {"reward": {"success": 1}, "done": True}
        self.misses += 1
        return {"observation": f"No. It begins with {self.word[: self.misses]}.", "reward": {"success": 0}}
