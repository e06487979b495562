import zlib

from rnow.core import RewardArgs, get_response, reward


@reward
def scrambled(args: RewardArgs, messages: list) -> float:
    """Differs between any two replies, so that every group has advantages, even from a random model."""
    return zlib.crc32(get_response(messages).encode()) / 2**32
