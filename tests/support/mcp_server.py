"""An MCP server on stdio, or on the listening socket whose descriptor is its argument."""

import os
import sys

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="CRITICAL")


@server.tool(name="math.divide")
def divide(a: int, b: int) -> float:
    """Divide a by b."""
    if not b:
        raise ToolError("Cannot divide by zero.")
    return a / b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def picture():
    return ["A dot.", Image(data=b"png", format="png")]


@server.tool()
def crash():
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="critical")
    else:
        server.run()
