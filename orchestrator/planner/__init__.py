"""Decides what a run does next. It has no clock, no randomness and no I/O but what `World` hands it."""
