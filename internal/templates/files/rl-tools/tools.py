"""The model sees each tool's name, docstring and parameters, but never `args`, which holds the row."""

from rnow.core import ToolArgs, tool


@tool
def stock(args: ToolArgs, city: str) -> dict[str, int]:
    """List the stock of a city's shop."""
    shops: dict[str, dict[str, int]] = args.metadata["shops"]
    if city not in shops:
        raise ValueError(f"there is no shop in {city}")  # the model is told, and the episode goes on
    return shops[city]
