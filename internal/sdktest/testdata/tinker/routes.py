"""Prints every route that the installed tinker package can call, as METHOD PATH, by reading its source."""

import ast
import importlib.util
from pathlib import Path

PREFIX = "/api/v1/"
METHODS = {"GET", "POST", "PUT", "PATCH", "DELETE"}


def path_of(node):
    """Returns the route that a string or an f-string spells, if it spells one."""
    if isinstance(node, (ast.Constant, ast.JoinedStr)):
        text = ast.unparse(node).removeprefix("f").strip("'")
        if text.startswith(PREFIX):
            return text.removeprefix(PREFIX)
    return None


def method_of(call):
    """Understands client.post(path), self._post(path) and self._request("POST", path)."""
    names = [getattr(call.func, "attr", "").lstrip("_").upper(), getattr(call.args[0], "value", None)]
    (method,) = METHODS.intersection(names)
    return method


def routes_in(file):
    for parent in ast.walk(ast.parse(file.read_text())):
        if isinstance(parent, ast.JoinedStr):
            continue
        for path in filter(None, map(path_of, ast.iter_child_nodes(parent))):
            if not isinstance(parent, ast.Call):
                raise SystemExit(f"{file}: cannot tell how {path} is called")
            yield f"{method_of(parent)} {path}"


if __name__ == "__main__":
    package = Path(importlib.util.find_spec("tinker").origin).parent
    files = [file for file in package.rglob("*.py") if not file.name.endswith("_test.py")]
    print("\n".join(sorted({route for file in files for route in routes_in(file)})))
