"""Rewards that run under both the rnow package and Lockstep's workers, in every import spelling."""

import zlib

import rnow.core
import rnow.models
from rnow.core import REWARD_REGISTRY, RewardArgs, compute_total_reward, get_response, is_precondition
from rnow.core.reward import clear_reward_registry, is_sandbox_reward, reward

clear_reward_registry()


@reward
def response(args: RewardArgs, messages: list) -> float:
    return zlib.crc32(get_response(messages).encode()) / 2**32


@rnow.core.reward(precondition=True)
def gate(args: rnow.models.RewardArgs, messages: list) -> float:
    return args.metadata["gate"]


@reward(precondition=True, timeout=30)
async def has_text(args: RewardArgs, messages: list) -> float:
    return float(bool(rnow.models.get_response(messages)))


@reward()
async def variable(args: RewardArgs, messages: list[dict]) -> float:
    return args.variables.get("bonus", -0.5)


@reward
def introspection(args: RewardArgs, messages: list) -> float:
    seen = [
        list(REWARD_REGISTRY),
        [(is_precondition(name), is_sandbox_reward(name)) for name in [*REWARD_REGISTRY, "other"]],
        [sorted(vars(function).items()) for function in REWARD_REGISTRY.values()],
        compute_total_reward({"gate": args.metadata["gate"], "variable": 2}),
        compute_total_reward({}),
        RewardArgs(metadata=args.metadata).model_dump(),
        messages,
    ]
    return zlib.crc32(repr(seen).encode()) / 2**32
