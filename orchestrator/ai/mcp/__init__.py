"""The tools of MCP servers, through the official SDK."""
