"""A transition's values are freed when it ends.

The garbage collector counts objects, not bytes, so large values in a reference cycle would pile up.
"""

import gc

from support.samples import pregel

from orchestrator.engine.reads import StoreReads


def test_a_transition_leaves_no_values_in_a_reference_cycle():
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        assert pregel.invoke("a b") == "A;B;"
        gc.collect()
        assert [each for each in gc.garbage if type(each) is StoreReads] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
