"""Parsing source while something else parses too."""

import ast
import gc

from orchestrator.values import syntax


def test_a_parse_survives_another_that_runs_in_the_middle_of_it():
    """A collection is where Python lets other code, and so other threads, into a parse."""
    source, interruptions = "x = [(1, 2)]\n" * 2000, []

    def interrupt(_phase, _info):
        if not interruptions:
            interruptions.append(ast.parse("1"))

    gc.collect()
    gc.callbacks.append(interrupt)
    try:
        tree = syntax.parse(source)
    finally:
        gc.callbacks.remove(interrupt)
    assert len(tree.body) == 2000
