# mypy: ignore-errors
"""Prints what the importable rnow makes of the cases of generate.py: observe.py CASES source|twin."""

import json
import sys

from rnow import core
from rnow.core.tool import validate_tool_args

with open(sys.argv[1]) as file:
    cases = json.load(file)


def calls(name, schema):
    """Try lists of values, with now and then an argument too few or too many."""
    for i, values in enumerate(cases["arguments"]):
        names = list(schema["properties"])
        names = {0: names[1:], 1: [*names, "extra"]}.get(i, names)
        arguments = dict(zip(names, values))
        valid, message = validate_tool_args(name, schema, arguments)
        yield repr((valid, message is None, arguments))


def define(case):
    names = {}
    try:
        exec(compile(cases["head"] + case[sys.argv[2]], cases["file"], "exec"), names)
    except (TypeError, ValueError) as error:
        return {"error": type(error).__name__}
    function = names[case["name"]]
    seen = {
        "precondition": getattr(function, "_is_precondition", False),
        "sandbox": getattr(function, "_is_sandbox", False),
        "timeout": getattr(function, "_timeout", None),
    }
    if hasattr(function, "_is_reward"):
        assert core.REWARD_REGISTRY[function._reward_name] is function
        return seen
    assert function._is_tool and core.TOOL_REGISTRY[function._tool_name] is function
    seen.update(description=function._description, schema=json.dumps(function._schema))
    return seen | {"calls": list(calls(case["name"], function._schema))}


exec(cases["scorers"], {})
observed = {
    "is_ours": "lockstep_api" in sys.modules,
    "is_old": not hasattr(core, "ToolArgs"),
    "functions": {case["name"]: define(case) for case in cases["tools"] + cases["rewards"]},
    "responses": [core.get_response(messages) for messages in cases["conversations"]],
    "totals": [core.compute_total_reward(values) for values in cases["values"]],
}
json.dump(observed, sys.stdout)
