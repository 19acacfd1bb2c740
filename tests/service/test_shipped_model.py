"""Each way in and each way out, with the shipped model and its checks, on a simulated scan."""

import numpy as np
import pydicom

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.phantom.scan import DEMO_SUV_FACTOR, demo_scan
from petac_worker.pipeline.process import process
from tests.support.archives import CStoreArchive, StowArchive, by_series
from tests.support.caller import Caller
from tests.support.processes import wait_until
from tests.support.scans import read_one
from tests.support.tiny_scans import variant, voxels


def test_each_way_in_and_out_gives_what_petac_run_gives(make_site, open_port, tmp_path):
    scan = write_phantom_series(demo_scan().nac, tmp_path / "scan", "nac", suv_factor=DEMO_SUV_FACTOR)
    with StowArchive() as by_stow, CStoreArchive() as by_cstore:
        archives = {"by_stow": by_stow, "by_cstore": by_cstore}
        local = make_site(
            model="default",
            dicom={"port": 0, "callers": {"SCANNER": "127.0.0.1"}},
            destinations={name: archive.destination | {"research": True} for name, archive in archives.items()},
            rules=[{"via": ["rest", "stow", "c-store"], "send_to": list(archives)}],
        )

        def associate(files):
            caller = Caller(open_port(local)).associated()
            assert {caller.status(file) for file in files} == {0}
            caller.release()
            wait_until(lambda: not local.site.open_transfers)

        # Each way corrects the accession number that the one before has sent, so all have the same voxels.
        for number, send in enumerate((local.upload, local.stow, associate)):
            send(files := variant(scan, tmp_path / f"sent-{number}", AccessionNumber=str(number)))
            local.work()
            local.deliver()
            job = local.jobs()[0]
            assert (job["status"], job["model"]) == ("succeeded", "default"), job["error"]
            assert job["checks"] and all(check["passed"] for check in job["checks"])
            assert len(job["superseded_series"]) == 2 * number

    process(read_one(*files), local.runner.model("default"), tmp_path / "run")
    expected = list(map(pydicom.dcmread, sorted((tmp_path / "run" / "ac").iterdir())))
    for archive in archives.values():
        held = list(by_series(archive.stored, job["study_uid"]).values())
        assert [series[0].AccessionNumber for series in held] == ["0", "1", "2"]
        assert [one.SOPInstanceUID for one in held[-1]] == [one.SOPInstanceUID for one in expected]
        for series in held:
            np.testing.assert_array_equal(voxels(series), voxels(expected))
