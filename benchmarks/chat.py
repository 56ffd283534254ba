"""The agent that the benchmarks stream. It is apart from the other graphs, whose processes need no model."""

from orchestrator.ai import Agent, OpenAIChat

chat = Agent("chat", OpenAIChat("loopback"))
