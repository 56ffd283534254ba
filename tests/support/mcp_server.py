"""An MCP server on stdio, or on the listening socket whose descriptor is its argument."""

import os
import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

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


@server.tool()
async def count(ctx: Context) -> str:
    for done in (1, 2):
        await ctx.report_progress(done, 2, f"Step {done}")
    return "counted"


class Confirmation(BaseModel):
    keep: int


def confirm(path: str):
    return Elicit(f"Empty {Path(path).read_text()}?", Confirmation)


@server.tool()
def empty(path: str, answer: Annotated[ElicitationResult[Confirmation], Resolve(confirm)]) -> str:
    outcome = f"keep {answer.data.keep}" if answer.action == "accept" else answer.action
    with open(f"{path}.done", "a") as log:
        log.write(outcome)
    return outcome


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="critical")
    else:
        server.run()
