"""Each way of correcting one scan. A way takes the scan's folder and a new folder for what it writes."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import petac
from benchmarks.speed import baseline, plain
from tests.support.gateway import Gateway
from tests.support.processes import dcmtk

Way = Callable[[Path, Path], None]


def _program(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def ways(gateway: Gateway) -> dict[str, Way]:
    """By the name of their row. Those in this process and the gateway have their model loaded already."""
    network, model = baseline.load_network(), petac.load_model()

    def copy(scan: Path, out: Path) -> None:
        slices, values = plain.read(scan)
        for name in ("sct", "ac"):
            plain.write(slices, values, out / name)

    def served(send: Callable[[list[Path]], object]) -> Way:
        def way(scan: Path, out: Path) -> None:
            send(sorted(scan.iterdir()))
            job = gateway.finished(gateway.jobs(limit=1)[0]["id"])
            assert job["status"] == "succeeded", job["error"]
            gateway.result(job["id"]).extractall(out)
            gateway.client.delete(f"/v1/jobs/{job['id']}").raise_for_status()  # or the next way would find it done

        return way

    def store(files: list[Path]) -> None:
        address = ["127.0.0.1", str(gateway.settings["dicom"]["port"])]
        subprocess.run([dcmtk("storescu"), "-aet", "SCANNER", "-aec", "PETAC", *address, *files], check=True)

    return {
        "Baseline, as a script": lambda scan, out: _program("benchmarks.speed.baseline", scan, out),
        "`petac run`": lambda scan, out: _program("petac", "run", scan, "-o", out),
        "Baseline, warm": lambda scan, out: baseline.run(network, scan, out),
        "`petac.run`, warm": lambda scan, out: petac.run(scan, out, model=model),
        "REST": served(gateway.upload),
        "STOW-RS": served(gateway.stow),
        "C-STORE": served(store),
        "Read once and write twice": copy,
    }
