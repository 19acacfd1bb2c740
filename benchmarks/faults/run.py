"""Send jobs while faults strike at random, then look at what is left."""

import logging
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import cycle, islice, product
from pathlib import Path
from random import Random
from threading import Event

import pydicom

from benchmarks.faults import verdict
from benchmarks.faults.installation import Installation
from benchmarks.faults.senders import HISTORIES, WAYS, at_once, pause
from tests.support.gateway import PetacProcess
from tests.support.processes import wait_until
from tests.support.tiny_scans import tiny_scan

UNCOUNTED = {"NumberOfSlices": None}


@dataclass
class Outcome:
    """What a run has counted, and the breaches that it found."""

    faults: Counter[str] = field(default_factory=Counter)
    jobs_run_again: int = 0
    deliveries_repeated: int = 0
    superseded_series: int = 0
    looks_at_results: int = 0
    breaches: list[str] = field(default_factory=list)


def fault_run(folder: Path, jobs: int, workers: int, rounds: int, seed: int) -> Outcome:
    """Send the scans while each kind of fault strikes once a round. A third are corrected, and a third pause."""
    logging.getLogger("pynetdicom").setLevel(logging.CRITICAL)
    random, outcome, over = Random(seed), Outcome(), Event()
    habits = list(islice(cycle(product(HISTORIES, WAYS)), jobs))
    scans = [
        tiny_scan(folder / "scans" / str(n), slices=verdict.SLICES, seed=n, **UNCOUNTED if history is pause else {})
        for n, (history, _) in enumerate(habits)
    ]
    outcome.faults.update(history.__name__ for history, _ in habits if history is not at_once)
    firsts = (pydicom.dcmread(files[0]) for files in scans)
    uncounted_studies = {first.StudyInstanceUID for first in firsts if not first.get("NumberOfSlices")}
    with ExitStack() as stack:
        site = Installation(folder, stack, workers, random)
        pool = stack.enter_context(ThreadPoolExecutor(8))
        stack.callback(over.set)
        watching = pool.submit(_watch, site, uncounted_studies, outcome, over)
        faults = [fault for _ in range(rounds) for fault in random.sample(site.faults(), len(site.faults()))]
        for turn, fault in enumerate(faults):
            share = range(turn, jobs, len(faults))
            sending = [pool.submit(habits[n][0], site, habits[n][1], scans[n]) for n in share]
            time.sleep(random.uniform(0, 0.15 * len(share)))
            fault()
            outcome.faults[fault.__name__] += 1
            for future in sending:
                future.result()
            _wait_for_workers(site)
        with suppress(AssertionError):  # what is still stuck then is reported below
            wait_until(lambda: _at_rest(site), patience_s=600)
        over.set()
        watching.result()
        outcome.breaches += [breach for files in scans for breach in verdict.lost_or_doubled(site, files)]
        for job in site.gateway.jobs():
            outcome.superseded_series += 0 if job["superseded_by"] else len(job["superseded_series"])
            outcome.jobs_run_again += job["attempts"] > 1
            outcome.deliveries_repeated += sum(delivery["attempts"] > 1 for delivery in job["deliveries"])
    return outcome


def _watch(site: Installation, uncounted_studies: set[str], outcome: Outcome, over: Event) -> None:
    while not over.wait(0.25):
        answers, breaches = verdict.partial_results(site.gateway, uncounted_studies)
        outcome.looks_at_results += answers
        outcome.breaches += breaches


def _wait_for_workers(site: Installation) -> None:
    """Wait until the workers have loaded their model, or the next fault would find no work to disturb."""

    def working(process: PetacProcess) -> bool:
        log = process.log()
        return log.rfind('"model ready"') > log.rfind('"worker started"') >= process.log_start

    wait_until(lambda: all(map(working, site.workers or [site.gateway])), "the workers")


def _at_rest(site: Installation) -> bool:
    time.sleep(0.5)  # the whole list is no cheap thing to ask for
    jobs = site.gateway.jobs()
    return not any(one["status"] in ("waiting", "pending") for job in jobs for one in job["deliveries"])
