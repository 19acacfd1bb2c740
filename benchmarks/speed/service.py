"""The service apart from any one scan's time: intake, waiting, WADO-RS, a long queue and an old table."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import insert, select, update

from benchmarks.speed.client import NO_DELAY, Client, curl, run, sender, serving
from benchmarks.speed.measuring import Timing, print_row, seconds
from benchmarks.speed.scans import scan_folder
from petac_jobs.store.database import Database
from petac_jobs.store.folders import Folders
from petac_jobs.store.tables import Job
from tests.support.gateway import Gateway
from tests.support.namespace import Namespace
from tests.support.orthanc import DICOM_PORT, HTTP_PORT, Orthanc
from tests.support.processes import free_port

QUEUED_SCANS, OLD_JOBS, TURNS = 50, 100_000, 5
PUSHED = ("STOW-RS", "C-STORE")


def time_service(work: Path) -> None:
    """Print the rows on intake, the start of a job, WADO-RS, a long queue and an old table."""
    _time_intake(work)
    with serving(work) as gateway:
        client = Client(gateway, work)
        _time_start(client)
        _time_metadata(client)
        _time_queue(client)
    _time_old_table(work)


def _moment(job: dict[str, Any], name: str) -> float:
    return datetime.fromisoformat(job[name]).timestamp()


def _in_turn(calls: Sequence[Callable[[], object]], turns: int) -> list[float]:
    """Return the median time of each call."""
    return list(map(median, zip(*([seconds(call) for call in calls] for _ in range(turns)), strict=True)))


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


def _time_metadata(client: Client) -> None:
    run(client.sender("REST", sorted(scan_folder(client.work, "usual").iterdir())))
    job = client.last_job()
    series = f"{client.gateway.url}/dicomweb/studies/{job['study_uid']}/series/{job['outputs']['ac']['series_uid']}"
    images_s, metadata_s = _in_turn([partial(run, curl(url)) for url in (series, f"{series}/metadata")], TURNS)
    print_row(
        "Metadata of a series", "usual", "WADO-RS", Timing(metadata_s), f"{metadata_s / images_s:.2f} x retrieval"
    )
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
        database = Database(f"sqlite:///{Folders(old.data_dir).database}")
        with database.write() as session:
            row = dict(session.connection().execute(select(Job).limit(1)).mappings().one()) | {"erased": True}
            session.connection().execute(insert(Job), [row | _old_job(n) for n in range(1, OLD_JOBS + 1)])
        for name, pair in calls.items():
            young_s, old_s = _in_turn(pair, 500)
            print_row(f"{OLD_JOBS:,} old jobs", "", name, Timing(old_s), f"{old_s / young_s:.2f} x without them")
        _time_search(old, "erased")
        with database.write() as session:
            session.execute(update(Job).values(erased=False))
        _time_search(old, "kept")


def _old_job(number: int) -> dict[str, Any]:
    patient = {"patient_id": f"MRN{number}", "patient_words": f" family{number} given", "accession": f"A{number}"}
    return {"number": -number, "id": f"old-{number}", "series_uid": f"2.25.{number}"} | patient


def _time_search(gateway: Gateway, state: str) -> None:
    """Search as the page does, for the oldest patient's name, so that the search can stop nowhere."""
    search = partial(gateway.jobs, search=f"family{OLD_JOBS}", erased=False, limit=25)
    assert len(search()) == (state == "kept")
    listing_s, search_s = _in_turn([partial(gateway.jobs, limit=25), search], 50)
    ratio = f"{search_s / listing_s:.1f} x listing 25 jobs"
    print_row(f"{OLD_JOBS:,} {state} jobs", "", "Search by name", Timing(search_s), ratio)
