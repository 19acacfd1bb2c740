"""Send jobs while faults strike at random, then look at what is left."""

import logging
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from threading import Event

from benchmarks.faults import verdict
from benchmarks.faults.installation import Installation
from benchmarks.faults.senders import WAYS
from tests.support.gateway import PetacProcess
from tests.support.processes import wait_until
from tests.support.tiny_scans import tiny_scan


@dataclass
class Outcome:
    faults: Counter[str] = field(default_factory=Counter)
    jobs_run_again: int = 0
    deliveries_repeated: int = 0
    looks_at_results: int = 0
    breaches: list[str] = field(default_factory=list)


def fault_run(folder: Path, jobs: int, workers: int, rounds: int, seed: int) -> Outcome:
    """Every kind of fault strikes once in each round, in a random order, each while its share of the jobs is sent."""
    logging.getLogger("pynetdicom").setLevel(logging.CRITICAL)
    random, outcome, over = Random(seed), Outcome(), Event()
    scans = [tiny_scan(folder / "scans" / str(n), slices=verdict.SLICES, seed=n) for n in range(jobs)]
    with ExitStack() as stack:
        site = Installation(folder, stack, workers, random)
        pool = stack.enter_context(ThreadPoolExecutor(8))
        stack.callback(over.set)
        watching = pool.submit(_watch, site, outcome, over)
        faults = [fault for _ in range(rounds) for fault in random.sample(site.faults(), len(site.faults()))]
        for turn, fault in enumerate(faults):
            share = range(turn, jobs, len(faults))
            sending: list[Future[None]] = [pool.submit(WAYS[(n + n // len(faults)) % 3], site, scans[n]) for n in share]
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
            outcome.jobs_run_again += job["attempts"] > 1
            outcome.deliveries_repeated += sum(delivery["attempts"] > 1 for delivery in job["deliveries"])
    return outcome


def _watch(site: Installation, outcome: Outcome, over: Event) -> None:
    while not over.wait(0.25):
        answers, breaches = verdict.partial_results(site.gateway)
        outcome.looks_at_results += answers
        outcome.breaches += breaches


def _wait_for_workers(site: Installation) -> None:
    """Or the next fault would find no work to disturb."""

    def working(process: PetacProcess) -> bool:
        log = process.log()
        return log.rfind('"model ready"') > log.rfind('"worker started"') >= process.log_start

    wait_until(lambda: all(map(working, site.workers or [site.gateway])), "the workers")


def _at_rest(site: Installation) -> bool:
    time.sleep(0.5)  # the whole list is no cheap thing to ask for
    jobs = site.gateway.jobs()
    return not any(one["status"] in ("waiting", "pending") for job in jobs for one in job["deliveries"])
