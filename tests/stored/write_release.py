"""How release-0.3.0.tar.xz was made. It runs only on the code of that release, which is commit 351c917:

    cd CHECKOUT_OF_351c917
    PYTHONPATH=.:service:worker:models:imaging:training python PATH/TO/write_release.py release-0.3.0.tar.xz

The archive holds what a user of that release has stored, all from simulated scans, and `expected.json`, which says
what that release itself read from it.
"""

import hashlib
import json
import os
import shutil
import sys
import tarfile
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from petac import load_model
from petac_models.patching.tiling import Tiling
from tests.support.bundles import tiny_bundle
from tests.support.command_line import run_petac
from tests.support.local_site import LocalSite
from tests.support.paired_exams import toy_exam, write_exam_files
from tests.support.small_training import REDUCED
from tests.support.tiny_scans import tiny_scan

WRITTEN_AT = 1_735_725_600  # 1 January 2025, so that the queued job is due on any machine's clock


def petac(*arguments):
    status, printed = run_petac(*arguments)
    assert status == 0, printed
    return printed


def exam_files(folder, number, kinds):
    """A toy exam without its noise, which would not compress."""
    toy = toy_exam(number, 0.9 + number / 50)
    ac = np.select([toy.lesions > 0, toy.lung, toy.liver, toy.body], [30000, 1300, 7300, 2700]).astype(np.float32)
    nac = np.round(ac * toy.nac.array / np.maximum(toy.ac.array, 1))
    ct = np.round(toy.ct.array / 20) * 20
    toy = replace(toy, nac=toy.nac.with_array(nac), ac=toy.ac.with_array(ac), ct=toy.ct.with_array(ct))
    return write_exam_files(toy, folder, f"stored-{number}", kinds)


def write_jobs(scratch):
    destinations = {"pacs": {"url": "http://127.0.0.1:1"}}  # nothing is sent, since no delivery is run
    rules = [{"via": ["rest"], "send_to": ["pacs"]}]
    local = LocalSite(Path("data"), "site", token=None, destinations=destinations, rules=rules)
    local.client.headers["Authorization"] = f"Bearer {Path('data/token').read_text().strip()}"

    def send(files, **options):
        return local.upload(files, **options).raise_for_status().json()["id"]

    ids = {
        "succeeded": send(sorted((scratch / "exams" / "0" / "nac").iterdir())),
        "failed": send(tiny_scan(scratch / "too-small")),
        "erased": send(tiny_scan(scratch / "erased")),
    }
    local.work()
    local.client.delete(f"/v1/jobs/{ids['erased']}").raise_for_status()
    ids["queued"] = send(sorted((scratch / "exams" / "1" / "nac").iterdir()))
    result = local.result(ids["succeeded"])
    expected = {
        "jobs": {name: local.job(job_id) for name, job_id in ids.items()},
        "result": {name: hashlib.sha256(result.read(name)).hexdigest() for name in result.namelist()},
        "token": petac("token", "add", "pacs").strip(),
        "audit": local.client.get("/v1/audit").json()["entries"],
    }
    local.close()
    return expected


def write_all(scratch):
    os.environ["PETAC_DATA_DIR"] = "data"
    tiling = Tiling((8, 8, 8), (8, 24, 24), (2, 4, 4))
    petac("models", "add", tiny_bundle(scratch / "site", "site", tiling=tiling, checks={"body_area_cm2": (80, None)}))
    for number in range(10):
        exam_files(scratch / "exams" / str(number), number, ("nac", "ac", "ct"))
    petac("calibrate", scratch / "exams", "--model", "site", "--accept")
    petac("prepare", *(scratch / "exams" / name for name in "012"), "-o", "cohort", "--split", "34,33,33")
    overrides = [
        word for one in (*REDUCED["default"], "training.steps=2", "settings.width=2") for word in ("--set", one)
    ]
    petac("train", "default", "--cohort", "cohort", "-o", scratch / "run", *overrides)
    petac("export", scratch / "run", "-o", "bundle")
    expected = write_jobs(scratch)
    expected["bundle_sha256"] = load_model("bundle").card.sha256
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    shutil.rmtree("data/cache")  # networks compiled for this processor


if __name__ == "__main__":
    archive_path, clock, started = Path(sys.argv[1]).resolve(), time.time, time.time()
    time.time = lambda: clock() - started + WRITTEN_AT
    with TemporaryDirectory() as scratch, TemporaryDirectory() as stored:
        os.chdir(stored)
        write_all(Path(scratch))
        with tarfile.open(archive_path, "w:xz") as archive:
            for name in sorted(path.name for path in Path().iterdir()):
                archive.add(name)
