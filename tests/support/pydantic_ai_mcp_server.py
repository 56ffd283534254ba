"""An MCP server on stdio, whose one tool notes its calls in a file."""

import json
import os
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("test", log_level="CRITICAL")


@server.tool()
def remote() -> str:
    with (Path(os.environ["PROBE_FOLDER"], "current") / "calls").open("a") as file:
        file.write(json.dumps(["remote", None]) + "\n")
    return "far"


server.run()
