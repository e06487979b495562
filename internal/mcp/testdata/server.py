"""A server made with the official Python package. Usage: server.py streamable-http|sse PORT"""

import asyncio
import sys

try:
    from mcp.server.fastmcp import FastMCP as Server
    from mcp.server.fastmcp import Image
except ImportError:  # renamed in version 2
    from mcp.server.mcpserver import Image
    from mcp.server.mcpserver import MCPServer as Server

import uvicorn

server = Server("test", log_level="CRITICAL")
arrivals = asyncio.Barrier(8)


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def picture() -> Image:
    """Return a picture."""
    return Image(data=b"abc", format="png")


@server.tool()
async def meet() -> str:
    """Return once eight calls are in progress."""
    await arrivals.wait()
    return "met"


app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="critical")
