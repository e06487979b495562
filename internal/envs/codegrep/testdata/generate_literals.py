"""Writes literals.json: Python's spelling of some targets, and the paths that it reads from them."""

import ast
import json
from pathlib import Path

TARGETS = [
    ["a.py"],
    [("src/b.py", "Parser", None), ("src/a.py", None, "main"), ("src/b.py", "Lexer", "next")],
    [["it's.py", -1, 2.5e-07, True], ('say "hi".py',), ("both'\".py", {"k": [1]}, set())],
    ("caf\u00e9/\u65e5\u672c.py", "\U0001f600.md", "back\\slash\t.c"),
    {"one.py"},
]
UNUSUAL = ["[ 'a.py' ,\n \"b.py\", ]\n", "['a\\\"b', \"c\\'d\", 'e\\101']"]

texts = [spell(target) for target in TARGETS for spell in (repr, ascii)] + UNUSUAL
paths = {
    text: sorted({entry if isinstance(entry, str) else entry[0] for entry in ast.literal_eval(text)})
    for text in texts
}
Path(__file__).with_name("literals.json").write_text(json.dumps(paths, indent=1) + "\n")
