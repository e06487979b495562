import time
import zlib
from pathlib import Path

from rnow.core import RewardArgs, reward


def wait_while_held() -> None:
    """Keeps a run inside one step for as long as a test likes.

    The file "hold" has the number of steps that may finish first.
    """
    hold, metrics = Path("hold"), Path("out/metrics.jsonl")
    if not (hold.exists() and metrics.exists()):
        return
    if metrics.read_text().count("\n") >= int(hold.read_text()):
        Path("held").touch()
        while hold.exists():
            time.sleep(0.02)


@reward(timeout=600)
def checksum(args: RewardArgs, messages: list) -> float:
    """Depends on every turn and tool result, and on nothing else."""
    wait_while_held()
    text = "".join(message["content"] or "" for message in messages)
    return zlib.crc32(text.encode()) / 2**32
