"""Senders that behave as real ones do: they repeat what was not acknowledged, and nothing else."""

from collections.abc import Callable
from pathlib import Path

import httpx
from pydicom.uid import ExplicitVRLittleEndian, PositronEmissionTomographyImageStorage
from pynetdicom import AE

from benchmarks.faults.installation import Installation
from tests.support.processes import wait_until


def by_rest(site: Installation, files: list[Path]) -> None:
    _until_acknowledged(lambda: site.gateway.upload(files))


def by_stow(site: Installation, files: list[Path]) -> None:
    for piece in (files[:2], files[2:-1], files[-1:]):
        _until_acknowledged(lambda piece=piece: site.gateway.stow(piece))


def by_cstore(site: Installation, files: list[Path]) -> None:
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


WAYS = [by_rest, by_stow, by_cstore]
