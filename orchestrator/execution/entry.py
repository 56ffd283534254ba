"""Runs a run's entry task, which validates an input that is too large for a coordinator."""

from __future__ import annotations

from ..errors import NodeFailed, OrchestratorError, error_to_json
from ..graph.lookups import ROOT_LAYER
from ..graph.plan import Plan
from ..protocol.entry import Entering
from ..protocol.evaluation import Evaluator
from ..protocol.expressions import Stored
from ..protocol.ids import state_id
from ..protocol.messages import Outcome, TaskSpec
from ..protocol.records import Value
from ..store.cache import StoredValues
from ..streams import background
from ..streams.routines import Routine
from ..values.blobs import pack
from ..values.patches import diff
from .attempt import Attempt, Stopped


def run_entry(attempt: Attempt, plan: Plan, values: StoredValues) -> Routine[OrchestratorError | None]:
    background.about_to_block()
    stored: dict[str, Value] = {}
    try:
        outcome = _enter(attempt.spec, Evaluator(values, plan.using(values.blobs)), values, stored)
    except Stopped:
        return None
    except Exception as error:
        failure = (
            error
            if isinstance(error, OrchestratorError)
            else NodeFailed.wrap(error, "The input's validation")
        )
        yield from attempt.end(Outcome("failed", error=error_to_json(failure)))
        return None
    yield from attempt.end(outcome, values=stored)
    return None


def _enter(spec: TaskSpec, evaluator: Evaluator, values: StoredValues, stored: dict[str, Value]) -> Outcome:
    plan = evaluator.plan
    assert plan and spec.entry and spec.input and spec.attempt_id
    entering, given = Entering(evaluator, spec.entry, spec.thread is not None), evaluator.whole(spec.input)
    outcome = Outcome("done", spec.input)
    if not plan.on_state and not spec.entry.update and diff(given, valid := entering.input(given)):
        stored[spec.attempt_id], outcome.output = Value(pack(valid, values.blobs)), Stored(spec.attempt_id)
    if plan.state_type is not None:
        first = {ROOT_LAYER: entering.state(given, spec.state)}
        change = diff(old := values.tree(spec.state), old | first) if spec.state else first
        outcome.state = state_id(spec.attempt_id, spec.thread is not None)
        stored[outcome.state] = Value(pack(change, values.blobs), spec.state)
    return outcome
