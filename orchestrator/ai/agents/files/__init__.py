"""File tools for agents, over a folder or over Redis."""
