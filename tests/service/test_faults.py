import pytest

from benchmarks.faults.run import fault_run


@pytest.mark.parametrize(("workers", "kinds"), [(0, 4), (1, 7)], ids=["embedded", "redis and postgresql"])
def test_the_short_fault_run_loses_and_doubles_nothing(tmp_path, workers, kinds):
    outcome = fault_run(tmp_path, jobs=3 * kinds, workers=workers, rounds=1, seed=0)
    assert outcome.breaches == []
    assert len(outcome.faults) == kinds
    assert outcome.looks_at_results > 0
