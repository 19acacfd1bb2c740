import subprocess
import sys
import threading
from contextlib import closing
from itertools import count

import numpy  # noqa: F401 (which loads its BLAS)
import pytest
from threadpoolctl import threadpool_info

from petac_imaging.cores import all_cores, cpu_quota, in_order, meanwhile


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_outcomes_keep_their_order_though_a_later_one_ends_first():
    second_done = threading.Event()

    def work(number):
        assert number or second_done.wait(60)
        second_done.set()
        return number

    assert list(in_order(work, range(20), threads=2)) == list(range(20))


def test_threads_stay_only_a_few_items_ahead():
    items = count()
    assert next(in_order(abs, items, threads=2)) == 0
    assert next(items) < 10


@pytest.mark.parametrize("failing", ["work", "caller"])
def test_a_failure_is_raised_after_every_thread_has_ended(failing):
    before, calls = set(threading.enumerate()), {"work": abs, "caller": abs} | {failing: lambda item: 1 / (item - 5)}
    with pytest.raises(ZeroDivisionError), closing(in_order(calls["work"], range(100), threads=3)) as outcomes:
        list(map(calls["caller"], outcomes))
    assert set(threading.enumerate()) <= before


def test_threads_are_taken_only_when_asked_for(monkeypatch):
    def threads_used(_=None):
        return set(in_order(lambda _: threading.get_ident(), range(5)))

    monkeypatch.setattr("petac_imaging.cores.CORES", 3)
    assert threads_used() == {threading.get_ident()}
    with all_cores():
        assert threading.get_ident() not in threads_used()
        assert all(in_order(lambda _: threads_used() == {threading.get_ident()}, range(3)))


def test_a_failure_of_side_work_is_not_lost():
    with pytest.raises(ZeroDivisionError), meanwhile(divmod, 1, 0):
        pass


def test_the_callers_blas_gets_its_threads_back_in_whatever_order_two_runs_end():
    entered, leave = threading.Event(), threading.Event()

    def other_run():
        with all_cores():
            entered.set()
            leave.wait(60)

    usual, other = blas_threads(), threading.Thread(target=other_run)
    other.start()
    entered.wait(60)
    with all_cores():
        assert blas_threads() == {1}
        leave.set()
        other.join()
    assert blas_threads() == usual


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a.slice/b.service", {"a.slice/cpu.max": "50000 100000", "a.slice/b.service/cpu.max": "4000 1000"}, 1),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/f00", {"cpu,cpuacct/cpu.cfs_quota_us": "300000"}, 3),
        ("2:cpu,cpuacct:/\n0::/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, None),
    ],
)
def test_the_quota_of_a_container_or_a_unit(tmp_path, groups, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    assert cpu_quota(tmp_path) is None
    for name, text in (files | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quota(tmp_path) == quota


def test_a_process_that_is_tied_to_one_core_counts_one():
    tie = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    script = f"{tie}; from petac_imaging.cores import CORES; print(CORES)"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"1\n"
