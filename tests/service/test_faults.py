from copy import deepcopy
from types import SimpleNamespace

import pytest

from benchmarks.faults.run import fault_run
from benchmarks.faults.verdict import lost_or_doubled
from tests.support.tiny_scans import datasets_in


@pytest.mark.parametrize(("workers", "kinds"), [(0, 4), (1, 7)], ids=["embedded", "redis and postgresql"])
def test_the_short_fault_run_loses_and_doubles_nothing(tmp_path, workers, kinds):
    outcome = fault_run(tmp_path, jobs=18, workers=workers, rounds=1, seed=0)
    assert outcome.breaches == []
    assert len(outcome.faults) == kinds + 2  # corrections and pauses too
    assert outcome.looks_at_results > 0 and outcome.superseded_series > 0


def test_the_verdict_sees_what_is_lost_doubled_or_wrong(local, scan):
    def breaches(stored):
        return len(
            lost_or_doubled(SimpleNamespace(gateway=local, archives={"a": SimpleNamespace(stored=stored)}), scan)
        )

    assert breaches([]) == 2
    job_id = local.upload(scan).json()["id"]
    local.work()
    whole = [dataset for output in ("sct", "ac") for dataset in datasets_in(local.result(job_id), output)]
    second, wrong = deepcopy(whole[-1]), deepcopy(whole[-1])
    second.SeriesInstanceUID, wrong.RescaleSlope = "1.2.3", 1
    (other := deepcopy(whole[-1])).PatientID = "WRONG"
    assert (breaches([second, *whole]), breaches([*whole[:-1], other])) == (1, 1)
    assert list(map(breaches, (whole, whole[1:], [*whole, second], [*whole[:-1], wrong]))) == [0, 1, 1, 1]
