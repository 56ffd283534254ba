"""Runs the agents, graphs and tools of other frameworks. Each module needs that framework installed.

The layers below find these modules through the tables of `orchestrator.adapters`.
"""
