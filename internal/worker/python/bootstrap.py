"""Lockstep's Python worker. Its modules arrive on standard input, so nothing is written to disk."""

import sys

# The files of the working directory must not shadow the modules imported here.
sys.path[:] = [entry for entry in sys.path if entry]


def start() -> None:
    import json
    import os
    import types

    if sys.hexversion < 0x03090000:
        sys.exit("this is Python " + sys.version.split()[0])
    # The standard streams become the project's: it reads nothing, and prints to standard error.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    os.write(replies, b"\n")  # ends whatever a wrapper script printed
    for name, source in json.loads(requests.readline()):
        module = sys.modules[name] = types.ModuleType(name)
        exec(compile(source, "<" + name + ">", "exec"), vars(module))
    module.main(requests, replies)


start()
