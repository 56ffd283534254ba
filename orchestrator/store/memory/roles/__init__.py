"""The parts of `MemoryStore`, by role. store/roles.py says what each method promises."""
