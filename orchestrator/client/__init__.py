"""The clients, and the handles on runs and threads that they give."""
