"""What the GPU scripts share. They have been rehearsed on a CPU, and have not run on a GPU."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import sys
from pathlib import Path

from workload import OFFLINE, Json

NOT_INSTALLED = 3  # the exit status


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    result.add_argument("--small", action="store_true", help="rehearse at a tiny size")
    result.add_argument("--out", type=Path, help="also write the JSON here, after each measurement")
    return result


def save(args: argparse.Namespace, report: Json) -> None:
    if args.out:
        args.out.write_text(json.dumps(report, indent=1) + "\n")


def finish(args: argparse.Namespace, report: Json) -> None:
    save(args, report)
    print(json.dumps(report))


def start(args: argparse.Namespace, packages: list[str]) -> Json:
    """Returns the head of the report, or exits if the peer cannot run here."""
    os.environ.update(OFFLINE)
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if missing:
        finish(args, {"skipped": f"not installed: {', '.join(missing)}"})
        sys.exit(NOT_INSTALLED)

    import torch

    if args.device == "cuda" and not torch.cuda.is_available():
        finish(args, {"skipped": f"PyTorch {torch.__version__} finds no GPU"})
        sys.exit(NOT_INSTALLED)
    name = torch.cuda.get_device_name() if args.device == "cuda" else "cpu"
    return {"device": name, "torch": torch.__version__, "small": args.small}
