"""Models and embedders on the `openai` SDK."""
