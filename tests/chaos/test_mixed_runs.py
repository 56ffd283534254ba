"""A short version of `make chaos`."""

import pytest
from chaos.trial import Trial


@pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")
def test_mixed_runs_keep_the_promise_while_processes_and_redis_fail():
    trial = Trial(runs=30, seed=1, batch=6, workers=2, lease=2)
    trial.play()
    assert not trial.problems
    assert trial.tally["run_succeeded"] == 30 + trial.tally["waiting runs"] == 36
    assert trial.tally["runs with blobs"] == 6 and trial.tally["pruned versions"]
    assert trial.tally["dismissed turns"] == 4
    assert trial.tally["attempt_lost"] and trial.tally["ticks"] and trial.tally["run_cancelled"]
