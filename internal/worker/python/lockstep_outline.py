"""Finds the rewards and tools of a file, and of the project's modules that it imports, by parsing alone.

Where only running the code could tell, the outline says so rather than report a problem.
"""

from __future__ import annotations

import ast
import codecs
import os
import types
import warnings
from typing import Any

from lockstep_definitions import OPTIONS, Definition, Function
from lockstep_hints import Unknown
from lockstep_names import FUNCTIONS, Names, assigned_names, global_references, known_module, same_scope
from lockstep_records import Fields

Finding = tuple[str, int, str]  # file, line (0 for the whole file), text

MAX_FILE_BYTES = 8 << 20
LOADERS = ("exec", "__import__", "import_module", "importlib.import_module", "importlib.util", "sys.path")
OVERRIDES = ("_schema", "_description", "_is_precondition", "_is_sandbox")


class Outline:
    """What importing one file would register."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder, file = os.path.split(os.path.abspath(path))
        self.functions: dict[str, dict[str, Fields]] = {kind: {} for kind in OPTIONS}
        self.incomplete: set[str] = set()  # the kinds of which there may be more
        self.imported: set[str] = set()  # names from installed packages, which may be marked there
        self.is_overridden = False  # the code touches the attributes that the decorators set
        self.problems: list[Finding] = []
        self.warnings: list[Finding] = []
        self.modules: dict[str, Names] = {}
        self.read(file)

    def read(self, file: str) -> Names:
        if file not in self.modules:
            names = self.modules[file] = Names(file.removesuffix(".py"))
            try:
                Reader(self, file, names).read(parse(os.path.join(self.folder, file)))
            except SyntaxError as error:
                self.give_up(names, (file, error.lineno or 0, f"{type(error).__name__}: {error.msg}"))
            except OSError as error:
                self.give_up(names, (file, 0, f"cannot be read: {error.strerror}"))
            except ValueError as error:
                self.give_up(names, (file, 0, f"cannot be read: {error}"))
            except (RecursionError, MemoryError):
                self.give_up(names, (file, 0, "cannot be read: an expression is nested too deeply"))
        return self.modules[file]

    def give_up(self, names: Names, problem: Finding) -> None:
        self.problems.append(problem)
        self.incomplete.update(OPTIONS)
        names.is_open = True

    def summary(self, kind: str) -> Fields:
        functions = self.functions[kind].values()
        return {
            "list": [f | {"exact": f["exact"] and not self.is_overridden} for f in functions],
            "complete": kind not in self.incomplete,
            "imported": sorted(self.imported),
        }


def parse(path: str) -> ast.Module:
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError("it is not a plain file")
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB: keep data in a file of its own")
    source = data.decode("utf-16") if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else data
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compile(source, path, "exec", dont_inherit=True)  # finds more, like await in a plain def
        return ast.parse(source, path)


class Reader:
    """Follows the top-level statements of one module, in order."""

    def __init__(self, outline: Outline, file: str, names: Names) -> None:
        self.outline = outline
        self.file = file
        self.names = names
        self.understood: set[ast.AST] = set()  # the uses of decorators that are accounted for

    def read(self, tree: ast.Module) -> None:
        self.block(tree.body, conditional=False)
        for node in global_references(tree):
            if node not in self.understood and (kind := self.names.registers(node)):
                self.outline.incomplete.add(kind)
        for inner in ast.walk(tree):
            if isinstance(inner, ast.Attribute) and inner.attr in OVERRIDES:
                self.outline.is_overridden = True
            elif isinstance(inner, ast.ImportFrom) and inner not in self.understood:
                self.outline.incomplete.update(alias.name for alias in inner.names if alias.name in OPTIONS)

    def block(self, statements: list[ast.stmt], conditional: bool) -> None:
        for statement in statements:
            if isinstance(statement, ast.Import):
                self.plain_import(statement, conditional)
            elif isinstance(statement, ast.ImportFrom):
                self.from_import(statement, conditional)
            elif isinstance(statement, FUNCTIONS):
                self.function(statement, conditional)
            elif isinstance(statement, ast.ClassDef):
                self.names.bind(statement.name, type(statement.name, (), {}), conditional)
            elif isinstance(statement, ast.Try):
                self.attempt(statement, conditional)
            elif isinstance(statement, ast.If):
                if ast.unparse(statement.test) != "__name__ == '__main__'":
                    self.block(statement.body, conditional=True)
                self.block(statement.orelse, conditional=True)
            else:
                self.other(statement, conditional)

    def attempt(self, statement: ast.Try, conditional: bool) -> None:
        """Assume that the body succeeds: a handler's stand-ins do not replace what it imported."""
        self.block(statement.body + statement.orelse, conditional=True)
        bound = dict(self.names.values)
        for handler in statement.handlers:
            self.block(handler.body, conditional=True)
        self.names.values.update(bound)
        self.block(statement.finalbody, conditional)

    def other(self, statement: ast.stmt, conditional: bool) -> None:
        value: Any = Unknown
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            if all(isinstance(target, ast.Name) for target in targets):
                value = self.names.value(statement.value)
                marker = self.names.marker(statement.value)
                if marker and not marker.has_positional:  # gate = reward(precondition=True)
                    self.understood.update(ast.walk(statement))
        for node in same_scope(statement):
            if isinstance(node, (ast.Name, ast.Attribute)) and dotted(node) in LOADERS:
                self.outline.incomplete.update(OPTIONS)
                self.names.is_open = True
        for name in assigned_names(statement):
            self.names.bind(name, value, conditional)
        for part in [statement, *getattr(statement, "cases", ()), *getattr(statement, "handlers", ())]:
            self.block(getattr(part, "body", []) + getattr(part, "orelse", []), conditional=True)

    def find_module(self, name: str, statement: ast.stmt, conditional: bool) -> Names | None:
        """Return the names of a module, or None if they cannot be known."""
        top = name.partition(".")[0]
        if module := known_module(name):
            names = Names(name)
            names.module, names.values = module, vars(module)
            return names
        if top == "rnow":
            self.report(statement.lineno, f"there is no module {name}: import from rnow.core", conditional)
        elif os.path.isfile(os.path.join(self.outline.folder, name + ".py")):
            return self.outline.read(name + ".py")
        elif os.path.isdir(os.path.join(self.outline.folder, top)):
            self.outline.incomplete.update(OPTIONS)
        return None

    def plain_import(self, statement: ast.Import, conditional: bool) -> None:
        for alias in statement.names:
            top, *rest = alias.name.split(".")
            found = self.find_module(alias.name, statement, conditional)
            value: Any = (known_module(top) or found.module) if found else Unknown
            for part in rest if alias.asname else ():  # rnow.core.tool is the decorator here too
                value = getattr(value, part, Unknown)
            self.names.bind(alias.asname or top, value, conditional)

    def from_import(self, statement: ast.ImportFrom, conditional: bool) -> None:
        self.understood.add(statement)
        module = "." * statement.level + (statement.module or "")
        found = self.find_module(module, statement, conditional)
        wanted = [(alias.name, alias.asname or alias.name) for alias in statement.names]
        if wanted == [("*", "*")]:
            wanted = [(name, name) for name in public_names(found.module)] if found else []
            if not found or found.is_open:
                self.names.is_open = True
                self.outline.incomplete.update(OPTIONS)
        for name, local in wanted:
            if not found:
                self.outline.imported.add(name)
            elif name not in found.values and module.partition(".")[0] == "rnow":
                fix = ": import it from rnow.core" if hasattr(known_module("rnow.core"), name) else ""
                self.report(statement.lineno, f"{module} has no {name}{fix}", conditional)
            self.names.bind(local, found.values.get(name, Unknown) if found else Unknown, conditional)

    def function(self, node: Function, conditional: bool) -> None:
        is_wrapped = False
        for decorator in reversed(node.decorator_list):
            target = decorator.func if isinstance(decorator, ast.Call) else decorator
            if marker := self.names.marker(decorator):
                self.understood.update(ast.walk(decorator))
                self.register(Definition(node, marker, self.names, self.file), conditional, is_wrapped)
            elif (spelling := dotted(target)).rpartition(".")[2] in OPTIONS:
                self.outline.incomplete.add(spelling.rpartition(".")[2])
                if spelling in OPTIONS and spelling not in self.names.values and not self.names.is_open:
                    fix = f"add `from rnow.core import {spelling}`"
                    self.report(decorator.lineno, f"{spelling} is not defined: {fix}", conditional)
            elif getattr(self.names.value(target), "__module__", "") != "functools":
                is_wrapped = True
        self.names.bind(node.name, Unknown, conditional)

    def register(self, definition: Definition, conditional: bool, is_wrapped: bool) -> None:
        """Record a function. Another decorator below ours may have changed its name and signature."""
        kind, name, line = definition.marker.kind, definition.node.name, definition.node.lineno
        description = definition.describe()
        description["exact"] &= not (conditional or is_wrapped)
        if is_wrapped:
            self.outline.incomplete.add(kind)
        for at, text in definition.problems():
            self.report(at, f"{kind} {name}: {text}", is_doubtful=is_wrapped)
        for at, text in definition.warnings():
            self.report(at, f"{kind} {name}: {text}", is_doubtful=True)
        earlier = self.outline.functions[kind].get(name)
        if earlier and not conditional:
            self.report(line, f"{kind} {name} replaces the one at {earlier['position']}", is_doubtful=True)
        self.outline.functions[kind][name] = description

    def report(self, line: int, text: str, is_doubtful: bool) -> None:
        (self.outline.warnings if is_doubtful else self.outline.problems).append((self.file, line, text))


def dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def public_names(module: types.ModuleType) -> list[str]:
    listed = vars(module).get("__all__")
    return listed if isinstance(listed, list) else [name for name in vars(module) if name[0] != "_"]


def listing(findings: list[Finding]) -> list[dict[str, str]]:
    return [
        {"position": f"{file}:{line}" if line else file, "text": text}
        for file, line, text in sorted(dict.fromkeys(findings), key=lambda finding: finding[:2])
    ]


def read_project(rewards_path: str, tools_path: str) -> Fields:
    """Return the outline as package outline reads it. A path is empty where there is no such file."""
    result: Fields = {}
    outlines = []
    for kind, path in (("reward", rewards_path), ("tool", tools_path)):
        result[kind + "s"] = {"complete": True}
        if path:
            outlines.append(Outline(path))
            result[kind + "s"] = outlines[-1].summary(kind)
    result["problems"] = listing([finding for outline in outlines for finding in outline.problems])
    result["warnings"] = listing([finding for outline in outlines for finding in outline.warnings])
    return result


def validate_rewards_file(filepath: str | os.PathLike[str]) -> list[str]:
    """Return a line for each problem of the file, which is not run."""
    return [f"{problem['position']}: {problem['text']}" for problem in listing(Outline(filepath).problems)]


def validate_tools_file(filepath: str | os.PathLike[str]) -> list[str]:
    """Return a line for each problem of the file, which is not run."""
    return validate_rewards_file(filepath)


def get_reward_names_from_file(filepath: str | os.PathLike[str]) -> set[str]:
    """Return the names of the rewards of the file, which is not run."""
    return set(Outline(filepath).functions["reward"])
