# mypy: ignore-errors
"""Run by api_test.go, which installs our modules as rnow first."""

import functools
import importlib
import importlib.util
import pathlib
import pickle
import sys
import tempfile
import unittest
from typing import Annotated, Literal, Optional

import lockstep_api as api
from rnow import core, models
from rnow.core import RewardArgs, ToolArgs, reward, tool
from rnow.core.reward import get_reward_names_from_file, validate_rewards_file
from rnow.core.tool import validate_tool_args, validate_tools_file

HEAD = "from typing import *\nfrom rnow.core import *\n"


class Case(unittest.TestCase):
    def setUp(self):
        core.clear_reward_registry()
        core.clear_tool_registry()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = pathlib.Path(folder.name)


class Imports(Case):
    def test_a_submodule_and_its_function_share_a_name(self):
        for name in ("reward", "tool", "llm_judge"):
            self.assertIs(getattr(importlib.import_module("rnow.core." + name), name), getattr(core, name))
        self.assertIs(models.ToolArgs, ToolArgs)
        self.assertIsNotNone(importlib.util.find_spec("rnow"))
        self.assertFalse(hasattr(sys.modules["rnow"], "reward"))

    def test_an_installed_package_is_never_reached(self):
        (self.folder / "rnow").mkdir()
        for name in ("__init__.py", "cli.py"):
            (self.folder / "rnow" / name).write_text("raise SystemExit('the installed package ran')")
        sys.path.insert(0, str(self.folder))
        self.addCleanup(sys.path.pop, 0)
        self.assertIs(importlib.import_module("rnow.core").reward, reward)
        self.assertRaises(ModuleNotFoundError, importlib.import_module, "rnow.cli")

    def test_files_are_checked_without_running(self):
        path = self.folder / "rewards.py"
        path.write_text(HEAD + "1 / 0\n@reward\ndef r(a: RewardArgs, m: list) -> float:\n    return 2\n")
        want = ["rewards.py:6: reward r: it returns 2, but a reward is between 0 and 1"]
        self.assertEqual(validate_rewards_file(path), want)
        self.assertEqual(get_reward_names_from_file(str(path)), {"r"})
        path.write_text(HEAD + "@tool\ndef t() -> str:\n    return ''\n")
        self.assertIn("docstring", validate_tools_file(path)[0])


class Records(Case):
    def test_pydantic_methods(self):
        args = RewardArgs(metadata={"a": ["é"]}, secrets={"KEY": "hunter22"}, ignored=1)
        self.assertEqual(args.dict(exclude={"secrets"}), {"metadata": {"a": ["é"]}, "variables": {}})
        self.assertEqual(args.model_dump_json(include={"metadata"}), '{"metadata":{"a":["é"]}}')
        self.assertEqual(RewardArgs.model_validate_json(args.model_dump_json()), args)
        self.assertEqual(pickle.loads(pickle.dumps(args)), args)
        self.assertEqual(args.model_copy(update={"variables": {"x": 1}}).variables, {"x": 1})
        args.model_copy(deep=True).metadata["a"].clear()
        self.assertEqual(args.metadata, {"a": ["é"]})
        self.assertNotIn("hunter22", repr(args))
        self.assertRaises(ValueError, ToolArgs, metadata=3)

    def test_defaults_are_not_shared(self):
        ToolArgs().metadata["x"] = 1
        self.assertEqual(ToolArgs().model_dump(), {"metadata": {}})

    def test_config_of_either_version(self):
        sections = {"data": {"batch_size": 64}, "model": {"path": "any/model"}, "trainer": {"num_epochs": 1}}
        config = models.ProjectConfig(dataset_type="rl", rollout={"max_tokens": 9}, **sections)
        self.assertEqual((config.rollout.max_tokens, config.rollout.max_turns), (9, 1))
        self.assertEqual(config.model_dump(mode="json")["data"]["group_size"], 4)
        self.assertIsNone(models.ProjectConfig(dataset_type="sft", **sections).rollout)
        self.assertRaisesRegex(ValueError, "needs batch_size", models.DataConfig)


class Decorators(Case):
    def test_reward(self):
        def gate(a: RewardArgs, m: list[dict]) -> float:
            return a.metadata["x"] + a.variables["y"] + a.secrets["z"] + len(m)

        self.assertIs(reward(precondition=True, sandbox=True, timeout=3)(gate), gate)
        self.assertEqual(api.describe(gate), {"precondition": True, "sandbox": True, "timeout": 3})
        self.assertTrue(core.is_sandbox_reward("gate"))
        self.assertEqual(api.bind_reward("gate", [{}], {"x": 2}, {"y": 4}, {"z": 8})(), 15)
        self.assertEqual(core.compute_total_reward({"gate": 0.0, "other": 1.0}), 0)
        self.assertEqual(core.compute_total_reward({"gate": 0.5, "other": 1.0}), 1.5)
        self.assertWarnsRegex(UserWarning, "twice", reward, gate)
        self.assertFalse(core.is_precondition("gate"))

    def test_refusals(self):
        for source, error, text in [
            ("@reward\ndef f(a: RewardArgs) -> float: ...", TypeError, "two parameters"),
            ("@reward\ndef f(a, m: dict) -> int: ...", TypeError, "a needs .*not dict.*not int"),
            ("@reward(timeout=0)\ndef f(a: RewardArgs, m: list) -> float: ...", ValueError, "timeout"),
            ("@tool(timeout=True)\ndef f() -> str: 'd'", ValueError, "timeout"),
            ("@reward('name')\ndef f(): ...", TypeError, "by name"),
            ("@tool\ndef f() -> str: ...", ValueError, "docstring"),
            ("@tool\ndef f(x, *args) -> set: 'd'", TypeError, r"\*args.*x needs.*not set"),
            ("@tool\ndef f(x: 'Absent') -> str: 'd'", NameError, "'Absent' is not defined"),
            ("@tool\ndef f(x: Literal[b'a']) -> str: 'd'", TypeError, "JSON cannot hold"),
        ]:
            with self.subTest(source), self.assertRaisesRegex(error, text):
                exec(HEAD + source, {})
        self.assertEqual(core.TOOL_REGISTRY | core.REWARD_REGISTRY, {})

    def test_postponed_hints_on_every_python(self):
        source = "@tool\ndef f(a: int | None, b: list[int | str], c: str = None) -> dict | None: 'd'"
        exec("from __future__ import annotations\n" + HEAD + source, {})
        items = {"anyOf": [{"type": "integer"}, {"type": "string"}]}
        self.assertEqual(
            core.TOOL_REGISTRY["f"]._schema["properties"],
            {
                "a": {"type": ["integer", "null"]},
                "b": {"type": "array", "items": items},
                "c": {"type": "string"},
            },
        )

    def test_args_is_for_the_model_in_env_py_alone(self):
        for file, want in (("env.py", ["args"]), ("tools.py", [])):
            core.clear_tool_registry()
            exec(compile(HEAD + "@tool\ndef f(args: list[str]) -> str: 'd'", file, "exec"), {})
            self.assertEqual(core.TOOL_REGISTRY["f"]._schema["required"], want)


class Calls(Case):
    def setUp(self):
        super().setUp()

        @tool
        def find(
            n: Annotated[int, "count"],
            /,
            args: ToolArgs,
            level: Literal[1, 2] = 1,
            *,
            word: str = "default",
            limit: Optional[float] = 5.0,
        ) -> list:
            """Find."""
            return [n, args.metadata, level, word, limit]

    def test_arguments_arrive_as_the_hints_say(self):
        arguments = {"n": "7", "level": 2, "word": None, "limit": None}
        self.assertEqual(api.bind_tool("find", arguments, {"a": 1})(), [7, {"a": 1}, 2, "default", None])
        arguments = {"n": 7, "level": "2", "word": 12, "limit": "0.5"}
        self.assertEqual(api.bind_tool("find", arguments, None)(), [7, {}, 2, "12", 0.5])

    def test_the_model_is_told_what_is_wrong(self):
        for name, arguments, text in [
            ("lose", {}, "no tool 'lose'"),
            ("find", [1], "JSON object"),
            ("find", None, "needs the argument 'n'"),
            ("find", {"n": True}, "needs integer for 'n', not boolean"),
            (
                "find",
                {"n": 1, "args": {"metadata": {}}},
                "no argument 'args'; it takes n, level, word, limit",
            ),
        ]:
            with self.subTest(text), self.assertRaisesRegex(api.ArgumentError, text):
                api.bind_tool(name, arguments, None)

    def test_conversion_is_in_place(self):
        arguments = {"b": "Yes", "other": 1}
        schema = {"properties": {"b": {"type": "boolean"}}}
        self.assertEqual(validate_tool_args("t", schema, arguments), (True, None))
        self.assertIs(arguments["b"], True)

    def test_a_wrapped_tool_with_tool_args_under_another_name(self):
        def inner(context: "ToolArgs", x: int) -> int:
            """Add."""
            return context.metadata["y"] + x

        tool(functools.wraps(inner)(lambda **values: inner(**values)))
        self.assertEqual(api.bind_tool("inner", {"x": 1}, {"y": 2})(), 3)


unittest.main()
