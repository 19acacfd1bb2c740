import json

import numpy as np
import pytest
import SimpleITK as sitk

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Unit, Volume
from petac_service.web import derived_files
from petac_service.web.job_files import LISTING, JobFiles
from petac_validation.pairing import read_reference
from tests.support.scans import read_one
from tests.support.studies import tiny_study
from tests.support.tiny_scans import datasets_in

GRID = Grid((8, 80, 80), (8, 8, 8), (316, 316, 0), ((0, 0, 1), (0, -1, 0), (-1, 0, 0)))  # prone


@pytest.fixture
def files(tmp_path):
    nac, hu = np.zeros(GRID.shape, np.float32), np.full(GRID.shape, -1000, np.float32)
    nac[:, 30:50, 25:55], hu[:, 30:50, 25:55] = 1000, 0
    nac[4, 33, 28] = 5000
    nac[2, 75, 40] = 3000  # a stray count
    hu[:, 38:42, 4:8] = 0  # tissue where there is no activity
    write_phantom_series(Volume(nac, GRID, Unit.BQ_PER_ML), tmp_path / "input")
    write_phantom_series(Volume(hu, GRID, Unit.HU), tmp_path / "result" / "sct", "ct")
    return JobFiles(tmp_path / "input", tmp_path / "result", None, "id")


def written(files, name):
    derived_files.write_layers(files)
    return json.loads((files.view / LISTING).read_text()), sitk.ReadImage(files.view / f"{name}.nii")


def test_the_crop_drops_air_and_keeps_invented_tissue_and_every_voxel_in_place(files):
    listing, sct = written(files, "sct")
    nac = sitk.ReadImage(files.view / "nac.nii")
    assert sct.GetSize()[1] < 35
    assert (sitk.GetArrayFromImage(sct) == 0).sum() == 8 * (20 * 30 + 4 * 4)
    assert listing["hottest_mm"] == [92, 52, 32]
    assert nac[nac.TransformPhysicalPointToIndex((92, 52, 32))] == pytest.approx(5000, rel=1e-4)
    assert not listing["reduced"]


def test_a_scan_too_large_for_a_browser_is_reduced_and_says_so(files, monkeypatch):
    monkeypatch.setattr(derived_files, "MOST_VOXELS", 2000)
    listing, nac = written(files, "nac")
    assert listing["reduced"]
    assert nac.GetNumberOfPixels() < 2600


@pytest.mark.parametrize(("bq_per_ml", "believed"), [(1e3, True), (1e5, False)])
def test_no_suv_is_shown_or_scored_for_an_image_that_holds_more_than_the_dose(files, tmp_path, bq_per_ml, believed):
    corrected = Volume(np.full(GRID.shape, bq_per_ml, np.float32), GRID, Unit.BQ_PER_ML)  # 26 litres
    for folder in (files.result / "ac", tmp_path / "reference" / "ac"):
        write_phantom_series(corrected, folder, "ac")
    assert (written(files, "ac")[0]["layers"]["ac"]["suv_factor"] is not None) == believed
    reference = read_reference(read_one(files.input), read_one(tmp_path / "reference"), None)
    assert (reference.suv_factor is not None) == believed


def test_the_viewer_shows_the_last_frame_of_an_uploaded_study_and_compares_nothing(make_site, tmp_path):
    local = make_site()
    job_id = local.upload(tiny_study(tmp_path / "study")).json()["id"]
    local.work()
    assert local.job(job_id)["status"] == "succeeded"
    assert len(datasets_in(local.result(job_id), "ac")) == 18
    folders = local.site.folders
    files = JobFiles(folders.input(job_id), folders.result(job_id), None, "result")
    listing, shown = written(files, "ac")
    last = read_one(files.result / "ac").time_frames.volume(2)
    assert listing["time_frames"] == 3 and sitk.GetArrayFromImage(shown).max() == pytest.approx(last.array.max())
    with pytest.raises(Refusal, match="is dynamic"):
        read_reference(read_one(files.input), None, None)
