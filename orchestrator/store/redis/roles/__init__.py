"""The parts of `RedisStore`, by role. store/roles.py says what each method promises."""
