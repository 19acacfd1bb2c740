"""Senders that behave as real ones do: they repeat what was not acknowledged, and nothing else."""

import time
from collections.abc import Callable
from pathlib import Path

import httpx
import pydicom
from pydicom.uid import ExplicitVRLittleEndian, PositronEmissionTomographyImageStorage
from pynetdicom import AE

from benchmarks.faults.installation import QUIET_S, Installation
from tests.support.processes import wait_until
from tests.support.tiny_scans import variant

Way = Callable[[Installation, list[Path]], None]
WRONG_GAIN = 3


def by_rest(site: Installation, files: list[Path]) -> None:
    """Upload the files as one zip."""
    _until_acknowledged(lambda: site.gateway.upload(files))


def by_stow(site: Installation, files: list[Path]) -> None:
    """Send the files in up to three requests."""
    for piece in filter(None, (files[:2], files[2:-1], files[2:][-1:])):
        _until_acknowledged(lambda piece=piece: site.gateway.stow(piece))


def by_cstore(site: Installation, files: list[Path]) -> None:
    """Send the files in one association, and in another whenever that breaks."""
    ae, waiting = AE("SCANNER"), list(files)
    ae.add_requested_context(PositronEmissionTomographyImageStorage, ExplicitVRLittleEndian)

    def send_the_rest() -> bool:
        association = ae.associate("127.0.0.1", site.dicom_port, ae_title="PETAC")
        try:
            while waiting and association.send_c_store(waiting[0]).get("Status") == 0:
                waiting.pop(0)
        except RuntimeError:  # the association was never made, or has broken
            return False
        association.release()
        return not waiting

    wait_until(send_the_rest, "C-STORE to be acknowledged")


def _until_acknowledged(request: Callable[[], httpx.Response]) -> None:
    def acknowledged() -> bool:
        try:
            reply = request()
        except httpx.TransportError:
            return False
        assert reply.is_success or reply.status_code == 503, reply.text
        return reply.is_success

    wait_until(acknowledged, "a request to be acknowledged")


def at_once(site: Installation, send: Way, files: list[Path]) -> None:
    """Send the series and nothing else."""
    send(site, files)


def correction(site: Installation, send: Way, files: list[Path]) -> None:
    """Send the series as another patient's with other values, and then the right one under the same UIDs."""
    send(site, variant(files, files[0].parent.with_suffix(".wrong"), gain=WRONG_GAIN, PatientID="WRONG"))
    _linger(site, files)
    send(site, files)


def pause(site: Installation, send: Way, files: list[Path]) -> None:
    """Send half of a series that states no count, and the rest after a pause that is often longer than quiet_s."""
    send(site, files[:3])
    _linger(site, files)
    send(site, files if send is by_rest else files[3:])  # an upload is always a whole series


def _linger(site: Installation, files: list[Path]) -> None:
    """Wait for a random moment or, every other time, until an archive has begun to get what was sent so far."""
    study_uid = pydicom.dcmread(files[0]).StudyInstanceUID
    if site.random.random() < 0.5:
        time.sleep(site.random.uniform(0, 3 * QUIET_S))
    else:
        archive = site.random.choice(list(site.archives.values()))
        wait_until(lambda: any(one.StudyInstanceUID == study_uid for one in archive.stored[::-1]), "a delivery")


WAYS = [by_rest, by_stow, by_cstore]
HISTORIES = [at_once, correction, pause]
