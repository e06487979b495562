# mypy: ignore-errors
"""Prints seeded random functions, tool calls, conversations and reward values: generate.py SEED VERSION.

Where we correct rnow on purpose, a function has a twin that says the same in a way that rnow understands.
"""

import json
import random
import sys

HEAD = """\
import datetime, enum, typing
from pathlib import Path
from typing import Annotated, Any, Dict, List, Literal, Optional, Sequence, Tuple, Union
from rnow.core import RewardArgs, reward, tool
class Point: pass
class Colour(str, enum.Enum): RED = "red"
Count = int
Words = List[str]
"""
LEAVES = ["str", "int", "float", "bool", "list", "dict", "Any", "Point"]
ODDITIES = ["None", "List", "Dict", "bytes", "tuple", "set", "object", "Path", "Colour", "Count", "Words"]
ODDITIES += ["datetime.date", "Tuple[int, str]", "Sequence[int]", "set[str]", "typing.List[float]", "'int'"]
ODDITIES += ["List['bool']", "dict[str, Any]"]
CHOICES = ["north", 'sa"y', "é<", 2, 7, True]
VALUES = ["text", "", "12", " 7 ", "-0.5", "1e3", "1_0", "Yes", "no", "0", "TRUE", 0, 3, 2.0, 2.5, True, None]
VALUES += [[], [1, "a"], {"k": None}, 10**20]
DOCS = ['"Do it."', '"""\n    Two lines.\n\n    Args:\n        a: é <b> & \\t more\n    """', "r' \\d+ '"]

rng = random.Random(int(sys.argv[1]))
is_old = sys.argv[2] == "0.2.4"
# typing caches List[Union[A, B]] as equal to List[Union[B, A]], so one run keeps to one order.
rng.shuffle(LEAVES)
rng.shuffle(CHOICES)


def some(items, count):
    return [items[i] for i in sorted(rng.sample(range(len(items)), count))]


def wrap(form, pair):
    return tuple(form.format(text) for text in pair)


def hint(depth=0):
    """Return a hint, and its twin without the | operator."""
    kind = rng.randrange(10 if depth < 2 else 5)
    if kind < 4:
        return (rng.choice(LEAVES if kind < 3 else ODDITIES),) * 2
    if kind == 4:
        return (f"Literal[{', '.join(map(repr, some(CHOICES, rng.randint(1, 3))))}]",) * 2
    if kind < 7:
        form = rng.choice(["list[{}]", "List[{}]", "Dict[str, {}]", "Annotated[{}, 'a note', 3]"])
        return wrap(form, hint(depth + 1))
    members = [(leaf, leaf) for leaf in some(LEAVES, rng.randint(1, 3))]
    if rng.random() < 0.3:
        members.append(wrap("list[{}]", hint(depth + 1)))
    if len(members) == 1 or rng.random() < 0.4:
        members.insert(rng.randint(0, len(members)), ("None", "None"))
    ours, twin = zip(*members)
    spelled = " | ".join(ours) if kind == 9 else f"Union[{', '.join(ours)}]"
    union = spelled, f"Union[{', '.join(twin)}]"
    return wrap("Optional[{}]", union) if rng.random() < 0.2 else union


def parameters():
    names = rng.sample(["zeta", "query", "n", "type", "größe", "b", "self", "args"], rng.randint(0, 4))
    required, star = rng.randint(0, len(names)), rng.randint(0, 8)
    pairs = []
    for i, name in enumerate(names):
        default = " = None" if i >= required else ""
        form = ("*, " if i == star else "") + name + (": {}" if rng.random() > 0.02 else "") + default
        pairs.append(wrap(form, hint()))
    if not is_old and "args" not in names and not pairs and rng.random() < 0.3:
        pairs.append(("context: ToolArgs", "args: ToolArgs"))
    if rng.random() < 0.02:
        pairs.append(("**rest: int",) * 2)
    return tuple(", ".join(pair[side] for pair in pairs) for side in (0, 1))


def options(*choices):
    return rng.choice(["", "()"] if is_old else ["", "()", "(sandbox=True)", "(timeout=7)", *choices])


def tool(name):
    result = hint() if rng.random() < 0.3 else (rng.choice(["str", "dict"]),) * 2
    result = wrap(" -> {}" if rng.random() > 0.02 else "", result)
    opening = f"@tool{options()}\n{rng.choice(['', 'async '])}def {name}"
    body = rng.choice(DOCS) if rng.random() > 0.03 else rng.choice(["' '", "pass"])
    sources = [f"{opening}({p}){r}:\n    {body}\n    return str()\n" for p, r in zip(parameters(), result)]
    return {"name": name, "source": sources[0], "twin": sources[1]}


def reward(name):
    def mostly(right, *wrong):
        return rng.choice(right if rng.random() < 0.85 else wrong)

    first = mostly(["a: RewardArgs", "args: 'RewardArgs'"], "a", "a: dict", "a: Any")
    second = mostly(
        [", m: list", ", m: List[dict]", ", m: list = ()"], "", ", m", ", m: str", ", m: list, x=1"
    )
    result = mostly([" -> float", " -> Annotated[float, 1]"], "", " -> int", " -> Optional[float]")
    decorator = rng.choice(["(precondition=True)", options("(precondition=True, timeout=2)")])
    opening = f"@reward{decorator}\n{rng.choice(['', 'async '])}def {name}"
    source = f"{opening}({first}{second}){result}:\n    return 1.0\n"
    return {"name": name, "source": source, "twin": source}


def conversation():
    parts = [{"type": "text", "text": t} for t in ("a", "b", "")] + [{"type": "text"}, {"type": "image"}]
    parts += [{"type": "thinking", "thinking": "hm"}, {"type": "text", "thinking": "x"}]
    contents = [{}, {"content": None}, {"content": f"said {rng.random()}"}]
    contents += [{"content": rng.sample(parts, rng.randint(0, 3))} for _ in range(3)]
    roles = rng.choices(["user", "assistant", "tool"], k=rng.randint(0, 4))
    return [{"role": role, **rng.choice(contents)} for role in roles]


def values():
    names = rng.sample(["gate_a", "gate_b", "plain_a", "plain_b", "plain_c", "plain_d"], rng.randint(1, 6))
    return {name: rng.choice([0.0, 1.0, rng.random(), rng.random(), rng.uniform(-2, 9)]) for name in names}


SCORERS = "from rnow.core import RewardArgs, reward\n" + "".join(
    f"@reward(precondition={name.startswith('gate')})\n"
    f"def {name}(args: RewardArgs, messages: list) -> float:\n    return args.metadata['{name}']\n"
    for name in ["gate_a", "gate_b", "plain_a", "plain_b", "plain_c", "plain_d"]
)

future = "from __future__ import annotations\n" if int(sys.argv[1]) % 2 else ""
cases = {
    "head": future + HEAD + ("" if is_old else "from rnow.core import ToolArgs\n"),
    "file": "env.py" if is_old else "tools.py",
    "tools": [tool(f"tool_{i}") for i in range(300)],
    "rewards": [reward(f"reward_{i}") for i in range(100)],
    "arguments": [rng.choices(VALUES, k=5) for _ in range(12)],
    "conversations": [] if is_old else [conversation() for _ in range(200)],
    "scorers": SCORERS,
    "values": [values() for _ in range(200)],
}
prompt = [{"role": "user", "content": "q"}]
cases["rows"] = [json.dumps({"messages": prompt, "rewards": list(v), "metadata": v}) for v in cases["values"]]
json.dump(cases, sys.stdout)
