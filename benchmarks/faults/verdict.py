"""What must hold during a fault run and after it. Each function returns the breaches that it finds."""

from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pydicom

from benchmarks.faults.installation import Installation
from tests.support.archives import by_series
from tests.support.gateway import Gateway
from tests.support.tiny_scans import datasets_in, voxels

SLICES = 6


def partial_results(gateway: Gateway) -> tuple[int, list[str]]:
    """Ask for the results of jobs that may be ending at this moment. Also returns how many answers came."""
    answers, breaches = 0, []
    with suppress(httpx.HTTPError):
        for job in gateway.jobs(status="running") + gateway.jobs(status="succeeded", limit=1):
            counts = [
                series["00201209"]["Value"][0]
                for series in gateway.client.get(f"/dicomweb/studies/{job['study_uid']}/series")
                .raise_for_status()
                .json()
            ]
            try:
                result = gateway.result(job["id"])
                counts += [len(datasets_in(result, output)) for output in ("sct", "ac")]
            except httpx.HTTPStatusError as error:
                if error.response.status_code not in (409, 503):
                    breaches.append(f"job {job['id']}: its result answered {error.response.status_code}")
            answers += 1
            if counts not in ([], [SLICES] * 2, [SLICES] * 4):
                breaches.append(f"job {job['id']}: series of {counts} slices were visible")
    return answers, breaches


def lost_or_doubled(site: Installation, files: list[Path]) -> list[str]:
    source = list(map(pydicom.dcmread, files))
    study_uid, breaches = source[0].StudyInstanceUID, []
    jobs = [(job["status"], job["error"]) for job in site.gateway.jobs(study=study_uid)]
    if jobs != [("succeeded", None)]:
        breaches.append(f"study {study_uid}: jobs {jobs}")
    for name, archive in site.archives.items():
        stored = sorted(by_series(archive.stored, study_uid).items())
        if [(modality, len(slices)) for (modality, _), slices in stored] != [("CT", SLICES), ("PT", SLICES)]:
            breaches.append(f"study {study_uid}: {name} holds {[(key, len(slices)) for key, slices in stored]}")
        elif not np.allclose(voxels(stored[1][1]), 2 * voxels(source), rtol=0.01, atol=1):  # the tiny model doubles
            breaches.append(f"study {study_uid}: {name} holds the wrong voxels")
    return breaches
