"""The service apart from any one scan's time: intake, waiting, a long queue and an old table."""

import os
import signal
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import insert, select

from benchmarks.speed.client import NO_DELAY, Client, run, sender, serving
from benchmarks.speed.measuring import Timing, print_row, seconds
from benchmarks.speed.scans import scan_folder
from petac_jobs.store.database import Database
from petac_jobs.store.folders import Folders
from petac_jobs.store.tables import Job
from tests.support.namespace import Namespace
from tests.support.orthanc import DICOM_PORT, HTTP_PORT, Orthanc
from tests.support.processes import free_port

QUEUED_SCANS, OLD_JOBS, TURNS = 50, 100_000, 5
PUSHED = ("STOW-RS", "C-STORE")


def time_service(work: Path) -> None:
    """Print the rows on intake, the start of a job, a long queue and an old table."""
    _time_intake(work)
    with serving(work) as gateway:
        client = Client(gateway, work)
        _time_start(client)
        _time_queue(client)
    _time_old_table(work)


def _moment(job: dict[str, Any], name: str) -> float:
    return datetime.fromisoformat(job[name]).timestamp()


def _time_intake(work: Path) -> None:
    """Time intake beside Orthanc's. Both sync each instance to disk, and both run in a network of their own."""
    port = free_port()
    with (
        TemporaryDirectory(dir=work) as folder,
        Namespace(Path(folder), [port, HTTP_PORT]) as inside,
        serving(work, prefix=inside.prefix, http=inside.http(port), port=port) as gateway,
    ):
        orthanc = Orthanc(Path(folder), inside, SyncStorageArea=True, DicomWeb={"Root": "/dicomweb/"})
        orthanc.popen["env"] = os.environ | NO_DELAY
        client = Client(gateway, work)
        with orthanc:
            for size, way in product(("small", "usual"), PUSHED):
                theirs_s, ours_s = [], []
                for turn in range(TURNS):
                    files = sorted(scan_folder(work, size, exam=f"{way}-{turn}").iterdir())
                    to_orthanc = sender(way, files, f"http://127.0.0.1:{HTTP_PORT}", ("ORTHANC", DICOM_PORT), work)
                    theirs_s.append(seconds(partial(run, [*inside.prefix, *to_orthanc])))
                    ours_s.append(seconds(partial(run, [*inside.prefix, *client.sender(way, files)])))
                    client.last_job()
                ratio = f"{median(theirs_s) / median(ours_s):.1f} x Orthanc's rate"
                print_row("Intake", size, way, Timing(median(ours_s)), ratio)


def _time_start(client: Client) -> None:
    *files, last = sorted(scan_folder(client.work, "usual").iterdir())
    for way in PUSHED:
        run(client.sender(way, files))
        command, began = client.sender(way, [last]), time.time()
        run(command)
        job = client.last_job()
        print_row("Sending the last slice to job started", "usual", way, Timing(_moment(job, "started_at") - began))
        client.forget(job)


def _time_queue(client: Client) -> None:
    """The worker is held while the scans arrive, so that all of them wait."""
    gateway, alone_s = client.gateway, []
    scans = [sorted(scan_folder(client.work, "small", str(exam)).iterdir()) for exam in range(QUEUED_SCANS)]
    for files in scans[:5]:
        run(client.sender("REST", files))
        job = client.last_job()
        alone_s.append(_moment(job, "finished_at") - _moment(job, "started_at"))
        client.forget(job)
    os.kill(gateway.worker_pid(), signal.SIGSTOP)
    for files in scans:
        run(client.sender("REST", files))
    began = time.time()
    os.kill(gateway.worker_pid(), signal.SIGCONT)
    taken_s = _moment(client.last_job(), "finished_at") - began
    ratio = f"{taken_s / QUEUED_SCANS / median(alone_s):.2f} x {QUEUED_SCANS} single jobs"
    print_row(f"A queue of {QUEUED_SCANS}", "small", "REST", Timing(taken_s), ratio)


def _time_old_table(work: Path) -> None:
    """Two servers with the same latest jobs are asked in turn."""
    with serving(work) as young, serving(work) as old:
        calls: dict[str, list[Callable[[], object]]] = {"Polling": [], "Listing": []}
        for gateway in (young, old):
            client = Client(gateway, work)
            for exam in range(TURNS):
                run(client.sender("REST", sorted(scan_folder(work, "small", str(exam)).iterdir())))
            calls["Polling"].append(partial(gateway.job, client.last_job()["id"]))
            calls["Listing"].append(partial(gateway.jobs, limit=TURNS))
        with Database(f"sqlite:///{Folders(old.data_dir).database}").write() as session:
            row = dict(session.connection().execute(select(Job).limit(1)).mappings().one()) | {"erased": True}
            rows = [row | {"number": -n, "id": f"old-{n}", "series_uid": f"2.25.{n}"} for n in range(1, OLD_JOBS + 1)]
            session.connection().execute(insert(Job), rows)
        for name, pair in calls.items():
            young_s, old_s = map(median, zip(*(map(seconds, pair) for _ in range(500)), strict=True))
            print_row(f"{OLD_JOBS:,} old jobs", "", name, Timing(old_s), f"{old_s / young_s:.2f} x without them")
