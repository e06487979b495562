"""Lockstep's reward worker. Its modules arrive on descriptor 3, so nothing is written to disk."""

import sys

# The working directory is the project's, whose files must not shadow the modules imported here.
sys.path[:] = [entry for entry in sys.path if entry]


def start() -> None:
    import json
    import types

    if sys.hexversion < 0x03090000:
        sys.exit("rewards.py needs Python 3.9 or later")
    with open(3, "rb") as requests:
        for name, source in json.loads(requests.readline()):
            module = sys.modules[name] = types.ModuleType(name)
            exec(compile(source, "<" + name + ">", "exec"), vars(module))
        sys.modules["lockstep_serve"].main(requests)


start()
