"""Agents, each of which compiles to a graph. `orchestrator.ai` exports their public names."""
