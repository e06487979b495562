"""Writes rollouts with Platoon's own sink, and stores what Platoon's own analysis says of them.

    python regenerate.py PATH_OF_A_PLATOON_CHECKOUT

It needs Platoon's dependencies. No model is asked. The stored files are from commit 97e7601.
"""

import json
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

sys.path.insert(0, sys.argv[1])

from platoon.analysis import compare, error_analysis  # noqa: E402
from platoon.envs.base import Task  # noqa: E402
from platoon.envs.codeact import CodeActStep  # noqa: E402
from platoon.episode.trajectory import TrajectoryCollection, TrajectoryStep  # noqa: E402
from platoon.visualization.event_sinks import JsonlFileSink  # noqa: E402

HERE = Path(__file__).parent
HOSTILE = "[/x] \x1b]0;title\x07\x1b[2J\x9b31m"


@dataclass
class Play:
    """One rollout: each step's named rewards, or None for a step of a kind that has no reward."""

    task: str | None
    steps: list[dict[str, float] | None]
    finish: str | None = None
    error: str | None = None
    children: list["Play"] = field(default_factory=list)
    ends: bool = True


def helper(**how: Any) -> Play:
    return Play("sub", [{"success": 1.0}], **how)


SIDES = {
    "a": [
        Play("won-by-a", [{}, {"success": 0.0}], error="Exhausted the budget of 2 steps"),
        Play("won-by-a", [{}, {"success": 1.0}], finish="found 7"),
        Play("won-by-b", [{}], error="Exhausted the budget of 10 steps"),
        Play("both", [{"score": 0.5}, {"score": 0.5}], finish="done"),
        Play("neither", [{"score": float("nan")}], finish=HOSTILE),
        Play(
            "hidden-by-bonus",
            [{"success": 1.0, "bonus": 0.2}],
            finish="made it",
            children=[helper(finish="ok")],
        ),
        Play("bonus-alone", [{"success": 0.0, "bonus": 0.5}] * 2, children=[helper(), helper(error="lost")]),
        Play("last-step", [{"score": 0.25}, {"score": 1.0}]),
        Play("only-a", [], ends=False),
        Play(None, [{}], finish="é" * 500),
    ],
    "b": [
        Play("won-by-a", [{}], finish="gave up", error="Timed out after 30.5 s"),
        Play("won-by-b", [{"score": 1.0}, None]),
        Play("both", [{"success": 1.0}], finish="done"),
        Play("neither", [None], error="Traceback (most recent call last):\n  cell 1\nKeyError: 'plank'"),
        Play("hidden-by-bonus", [{"success": 0.0}]),
        Play("bonus-alone", [{"success": 0.0}]),
        Play("last-step", [{"score": 1.0}, {"score": 0.25}]),
        Play("only-b", [{"success": 1.0}]),
    ],
}


def step_of(index: int, rewards: dict[str, float] | None) -> Any:
    if rewards is None:
        return TrajectoryStep(misc={"note": "no code"})
    return CodeActStep(
        thought="Try the middle.",
        code=f"print(guess({index}))",
        output="too low",
        reward=sum(rewards.values()),
        misc={"reward_misc": {f"reward/{name}": value for name, value in rewards.items()}},
    )


def act(collection: Any, play: Play, parent: Any = None) -> None:
    trajectory = collection.create_trajectory(parent)
    collection.set_trajectory_task(trajectory.id, Task(goal=f"Solve {play.task}", id=play.task, max_steps=10))
    for child in play.children:
        act(collection, child, trajectory)
    for index, rewards in enumerate(play.steps):
        collection.add_trajectory_step(trajectory.id, step_of(index, rewards))
    trajectory.finish_message, trajectory.error_message = play.finish, play.error
    if play.ends:
        collection.finish_trajectory(trajectory.id)


def write(side: str) -> list[dict[str, Any]]:
    """Writes a side's event files, and returns its dumps."""
    shutil.rmtree(HERE / side, ignore_errors=True)
    dumps = []
    for number, play in enumerate(SIDES[side]):
        collection = TrajectoryCollection(id=f"{side}{number}")
        path = HERE / side / f"events_{number}.jsonl"
        collection.register_event_handlers(JsonlFileSink(path, collection_id=collection.id, process_id=1))
        act(collection, play)
        dumps.append(collection.to_dict())
    return dumps


def paths_of(name: str) -> Any:
    return compare.discover_input_paths(str(HERE / name), [])


def outcomes(a: str, b: str) -> dict[str, list[str]]:
    summary = compare.compare_methods(a, paths_of(a), b, paths_of(b))
    return {name: [item.task_id for item in items] for name, items in vars(summary).items()}


def issues(name: str, include_successes: bool) -> list[dict[str, Any]]:
    found, _ = error_analysis.analyze_errors(name, paths_of(name), include_successes=include_successes)
    keys = ["task_id", "collection_id", "title", "reason", "step_refs"]
    return [{key: getattr(issue, key) for key in keys} for issue in found]


def main() -> None:
    # Platoon would otherwise ask whichever model the environment names.
    error_analysis._maybe_create_llm = lambda model: None
    first, *rest = write("a")
    write("b")
    (HERE / "dumps").mkdir(exist_ok=True)
    (HERE / "dumps/first.json").write_text(json.dumps(first, indent=1) + "\n")
    (HERE / "dumps/rest.jsonl").write_text("".join(json.dumps(dump) + "\n" for dump in rest))
    expected = {
        "compare": {f"{a} {b}": outcomes(a, b) for a, b in [("a", "b"), ("b", "dumps")]},
        "errors": {name: issues(name, False) for name in ["a", "b", "dumps"]},
        "errors_with_successes": {"a": issues("a", True)},
    }
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")


main()
