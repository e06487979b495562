from rnow.core import tool


@tool
def square(n: int) -> int:
    """Squares."""
    return n * n
