"""What must hold during a fault run and after it. Each function returns the breaches that it finds."""

from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pydicom

from benchmarks.faults.installation import Installation
from benchmarks.faults.senders import WRONG_GAIN
from tests.support.archives import by_series
from tests.support.gateway import Gateway
from tests.support.tiny_scans import datasets_in, voxels

SLICES = 6


def partial_results(gateway: Gateway, uncounted_studies: set[str]) -> tuple[int, list[str]]:
    """Ask for the results of jobs that may be ending at this moment. Also returns how many answers came.

    A series that states no count may be computed in part, while its sender pauses.
    """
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
            if job["study_uid"] not in uncounted_studies and set(counts) - {SLICES}:
                breaches.append(f"job {job['id']}: series of {counts} slices were visible")
    return answers, breaches


def lost_or_doubled(site: Installation, files: list[Path]) -> list[str]:
    """Check that each archive's newest series are those of the final files, and that the job names all others."""
    source = list(map(pydicom.dcmread, files))
    study_uid, breaches = source[0].StudyInstanceUID, []
    jobs = [job for job in site.gateway.jobs(study=study_uid) if not job["superseded_by"]]
    if (ends := [(job["status"], job["error"]) for job in jobs]) != [("succeeded", None)]:
        breaches.append(f"study {study_uid}: jobs {ends}")
    superseded = {(one["destination"], one["series_uid"]) for job in jobs for one in job["superseded_series"]}
    for name, archive in site.archives.items():
        stored = list(by_series(archive.stored, study_uid).items())
        newest = sorted(stored[-2:])
        if [(modality, len(slices)) for (modality, _), slices in newest] != [("CT", SLICES), ("PT", SLICES)]:
            breaches.append(f"study {study_uid}: {name} holds {[(key, len(slices)) for key, slices in stored]}")
        elif [(name, uid) in superseded for (_, uid), _ in stored] != [True] * (len(stored) - 2) + [False] * 2:
            breaches.append(f"study {study_uid}: the job does not name the superseded series in {name}")
        elif {one.PatientID for _, slices in newest for one in slices} != {source[0].PatientID}:
            breaches.append(f"study {study_uid}: {name} holds the wrong patient")
        elif not all(_is_right(slices, source) for (modality, _), slices in stored if modality == "PT"):
            breaches.append(f"study {study_uid}: {name} holds the wrong voxels")
    return breaches


def _is_right(slices: list[pydicom.Dataset], source: list[pydicom.Dataset]) -> bool:
    """Return whether a PET is of one version throughout. The tiny model doubles each value."""
    places = {float(one.ImagePositionPatient[2]) for one in slices}
    expected = 2 * voxels(one for one in source if float(one.ImagePositionPatient[2]) in places)
    gain = WRONG_GAIN if slices[0].PatientID == "WRONG" else 1
    return np.allclose(voxels(slices), gain * expected, rtol=0.01, atol=gain)
