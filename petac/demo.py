"""A simulated scan, sent through a gateway and a worker of its own as any client would send it."""

import os
import secrets
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import httpx

from petac.bars import progress_bars
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.phantom.scan import DEMO_SUV_FACTOR, demo_scan
from petac_imaging.refusal import Refusal

MARK = "README.txt"
ABOUT = """Made by `petac demo`, which replaces these files each time. No real person was scanned.

scan/         the simulated exam: nac/ was sent; ac/ and ct/ are the truth, to compare with
sct/, ac/     the synthetic CT and the corrected PET that came back
preview.png   the three side by side
report.json   the model, the checks and the timings
"""
GATEWAY_LOG = "log"
PATIENCE_S = 900


def run_demo(folder: Path, say: Callable[[str], None]) -> None:
    """Write a simulated exam into `folder`, send its NAC through a gateway, and unpack the result beside it."""
    _make_room(folder)
    with TemporaryDirectory() as scratch, _gateway(Path(scratch)) as connect:
        say("Simulating a PET scan, and starting a gateway and a worker")
        scan = demo_scan()
        for kind in ("ac", "ct"):
            write_phantom_series(getattr(scan, kind), folder / "scan" / kind, kind, suv_factor=DEMO_SUV_FACTOR)
        files = write_phantom_series(scan.nac, folder / "scan" / "nac", "nac", suv_factor=DEMO_SUV_FACTOR)
        with connect() as client:
            say(f"Sending {len(files)} slices to {client.base_url}/v1/jobs")
            form = [("files", (file.name, file.read_bytes())) for file in files]
            job = _follow(client, _answer(client.post("/v1/jobs", files=form)).json(), Path(scratch, GATEWAY_LOG))
            zipfile.ZipFile(BytesIO(_answer(client.get(f"/v1/jobs/{job['id']}/result")).content)).extractall(folder)
    for name, title in (("sct", "Synthetic CT"), ("ac", "Corrected PET")):
        say(f"{title}: {folder / name} ({job['outputs'][name]['files']} slices, {job['outputs'][name]['unit']})")
    say(f"Picture: {folder / 'preview.png'}")
    say(f"To try the web page, run `petac serve` and drop {folder / 'scan'} on it.")


def _make_room(folder: Path) -> None:
    mark = folder / MARK
    is_ours = mark.exists() and mark.read_bytes().startswith(b"Made by `petac demo`")
    if any(folder.glob("*")) and not is_ours:
        raise Refusal("output_occupied", f"{folder} holds files that are not the demo's. Name another folder with -o.")
    for name in ("scan", "sct", "ac"):
        shutil.rmtree(folder / name, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    mark.write_text(ABOUT, encoding="utf-8")


@contextmanager
def _gateway(data_dir: Path) -> Iterator[Callable[[], httpx.Client]]:
    """Start `petac serve`, and yield a function that waits for it and returns a client.

    None of the user's settings apply, so nothing can reach their PACS.
    """
    token, log = secrets.token_hex(16), data_dir / GATEWAY_LOG
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("PETAC_")}
    environment |= {"PETAC_TOKEN": token, "PETAC_MIN_FREE_MB": "0"}
    command = [sys.executable, "-P", "-m", "petac", "serve", "--port", "0", "--data-dir", str(data_dir)]
    with (
        log.open("wb") as errors,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True) as server,
    ):

        def connect() -> httpx.Client:
            assert server.stdout
            if not (greeting := server.stdout.readline()):
                raise ChildProcessError("the gateway did not start")
            headers = {"Authorization": f"Bearer {token}"}
            return httpx.Client(base_url=greeting.split()[-1], headers=headers, timeout=120, trust_env=False)

        try:
            yield connect
        except (ChildProcessError, httpx.TransportError) as error:
            raise ChildProcessError(f"{error}. The gateway's log:\n{log.read_text(encoding='utf-8')}") from None
        finally:
            server.terminate()
            server.wait()


def _follow(client: httpx.Client, job: dict[str, Any], log: Path) -> dict[str, Any]:
    """Show the job's progress, and return the job once it has succeeded."""
    deadline = monotonic() + PATIENCE_S
    with progress_bars() as progress:
        while job["status"] in ("receiving", "queued", "running") and monotonic() < deadline:
            # The gateway starts a dead worker again for ever. A death during an attempt is counted, and ends the job.
            deaths = log.read_bytes().count(b'"event": "worker died"')
            job = _answer(client.get(f"/v1/jobs/{job['id']}", params={"wait": 0.3})).json()
            if deaths > job["attempts"] and job["status"] == "queued":
                raise ChildProcessError("the worker cannot start")
            if job["status"] == "running":
                progress(job["stage"], job["progress"]["done"], job["progress"]["total"])
    if job["status"] != "succeeded":
        raise ChildProcessError(job["error"]["detail"] if job["error"] else f"the job is still {job['status']}")
    return job


def _answer(reply: httpx.Response) -> httpx.Response:
    if reply.is_error:
        raise ChildProcessError(reply.json()["detail"])
    return reply
