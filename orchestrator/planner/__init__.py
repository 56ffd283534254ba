"""Decides what a run does next. It has no I/O, clock or randomness of its own."""
