"""Says what a finished run learned, and fails if it learned nothing. Usage: report.py PART LOG_FOLDER."""

import json
import random
import statistics
import sys
from pathlib import Path
from typing import Any

import dates
import tinker
from tinker_cookbook import weights
from tinker_cookbook.recipes.math_rl.arithmetic_env import ArithmeticDataset, ArithmeticEnv
from tinker_cookbook.renderers import get_renderer, get_text_content
from tinker_cookbook.tokenizer_utils import get_tokenizer

# A gain in held-out accuracy that chance does not explain.
LEAST_GAIN = 0.25


def records(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def last_checkpoint(run: Path) -> dict[str, Any]:
    return records(run / "checkpoints.jsonl")[-1]


def print_curve(run: Path, key: str) -> None:
    print(f"{key}:", *(f"{row[key]:.2g}" for row in records(run / "metrics.jsonl") if key in row))


def answers(run: Path, prompts: list[Any], params: dict[str, Any]) -> list[list[str]]:
    """Returns what the base model, and then the run's last sampler, reply to each prompt."""
    config = json.loads((run / "config.json").read_text())
    renderer = get_renderer(config["renderer_name"], get_tokenizer(config["model_name"]))
    settings = tinker.SamplingParams(stop=renderer.get_stop_sequences(), **params)
    replies = []
    with tinker.ServiceClient() as service:
        for path in None, last_checkpoint(run)["sampler_path"]:
            sampler = service.create_sampling_client(path, config["model_name"]).result()
            futures = [sampler.sample(renderer.build_generation_prompt(p), 1, settings) for p in prompts]
            messages = [renderer.parse_response(future.result().sequences[0].tokens)[0] for future in futures]
            replies.append([get_text_content(message) for message in messages])
    return replies


def require_gain(marks: list[list[bool]]) -> None:
    before, after = map(sum, marks)
    print(f"held out: {before} of {len(marks[0])} right before, {after} after")
    if after - before < LEAST_GAIN * len(marks[0]):
        sys.exit("it did not learn")


def sft(run: Path) -> None:
    print_curve(run, "train_mean_nll")
    folder = run / "adapter"
    weights.download(tinker_path=last_checkpoint(run)["sampler_path"], output_dir=str(folder))
    print("downloaded:", *sorted(file.name for file in folder.iterdir()))
    rows = dates.split()[1]
    replies = answers(run, [row[:1] for row in rows], {"max_tokens": 12, "temperature": 0})
    require_gain([[text == row[1]["content"] for text, row in zip(texts, rows)] for texts in replies])


def arithmetic(run: Path) -> None:
    print_curve(run, "env/all/correct")
    print_curve(run, "optim/kl_sample_train_v2")
    trained = trained_sums(run)
    unseen = [(x, y) for x in range(101) for y in range(101) if (x, y) not in trained]
    problems = [ArithmeticEnv(x, y, renderer=None) for x, y in random.Random(0).sample(unseen, 100)]
    prefix = ArithmeticEnv.standard_fewshot_prefix()
    prompts = [[*prefix, {"role": "user", "content": problem.get_question()}] for problem in problems]
    replies = answers(run, prompts, {"max_tokens": 5, "temperature": 1})
    require_gain(
        [[problem.check_answer(text) for text, problem in zip(texts, problems)] for texts in replies]
    )


def trained_sums(run: Path) -> set[tuple[int, int]]:
    """The recipe makes each batch from its index, so its problems can be made again."""
    config = json.loads((run / "config.json").read_text())
    dataset = ArithmeticDataset(config["dataset_builder"]["batch_size"], renderer=None, group_size=1)
    problems = [group.env_thunk() for step in range(config["max_steps"]) for group in dataset.get_batch(step)]
    return {(problem.x, problem.y) for problem in problems}


def platoon(run: Path) -> None:
    for version in sorted((run / "rollouts" / "train").iterdir(), key=lambda folder: int(folder.name)):
        events = [event for file in version.glob("events/*.jsonl") for event in records(file)]
        rewards = [event["reward"] for event in events if event["type"] == "trajectory_finished"]
        print(f"policy {version.name}: mean reward {statistics.mean(rewards):.2f} of {len(rewards)} rollouts")
    updates = (run.parent.parent / "platoon.log").read_text().count("optim_step result received")
    print(f"{updates} updates; checkpoints:", *(row["name"] for row in records(run / "checkpoints.jsonl")))
    if updates == 0:
        sys.exit("every group was dropped")


def state(run: Path) -> None:
    print(last_checkpoint(run)["state_path"])


if __name__ == "__main__":
    {"sft": sft, "arithmetic": arithmetic, "platoon": platoon, "state": state}[sys.argv[1]](Path(sys.argv[2]))
