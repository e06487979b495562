"""Prints the line and name of each package that a file imports at its top level and that is absent.

It runs none of that file, and imports none of those packages.
"""

import ast
import importlib.util
import os
import re
import sys


def packages(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
        return [statement.module.partition(".")[0]]
    return []


def main(path: str) -> None:
    with open(path, "rb") as file:
        source = file.read()
    if re.search(rb"\b(sys\.path|sys\.modules|addsitedir|pip3?)\b", source):
        return  # the code finds packages in its own way
    statements = ast.parse(source).body
    sys.path.insert(0, os.path.dirname(path))
    for statement in statements:
        for name in packages(statement):
            if name != "rnow" and name not in sys.modules and not importlib.util.find_spec(name):
                print(statement.lineno, name)


main(sys.argv[1])
