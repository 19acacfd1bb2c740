import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Unit, Volume
from petac_service.web import layers
from petac_service.web.job_files import JobFiles
from petac_validation.pairing import read_reference
from tests.support.scans import read_one
from tests.support.studies import tiny_study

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


def written(files, name, time_frame=None):
    """The layer's facts, and its voxels as an independent reader finds them."""
    layers.write_series_layer(files.series(name), time_frame, path := files.layer(name, time_frame))
    return json.loads(nibabel.load(path).header.extensions[0].text), sitk.ReadImage(path)


def test_the_crop_drops_air_and_keeps_invented_tissue_and_every_voxel_in_place(files):
    (_, sct), (facts, nac) = written(files, "sct"), written(files, "nac")
    assert max(sct.GetSize()[1], nac.GetSize()[1]) < 35
    assert (sitk.GetArrayFromImage(sct) == 0).sum() == 8 * (20 * 30 + 4 * 4)
    assert nac[nac.TransformPhysicalPointToIndex((92, 52, 32))] == pytest.approx(5000, rel=1e-4)
    assert facts["grid"]["origin_mm"] == pytest.approx(nac.GetOrigin())
    assert not facts["reduced"]


def test_a_scan_too_large_for_a_browser_is_reduced_and_says_so(files, monkeypatch):
    monkeypatch.setattr(layers, "MOST_VOXELS", 2000)
    facts, nac = written(files, "nac")
    assert facts["reduced"]
    assert nac.GetNumberOfPixels() < 2600


@pytest.mark.parametrize(("bq_per_ml", "believed"), [(1e3, True), (1e5, False)])
def test_no_suv_is_shown_or_scored_for_an_image_that_holds_more_than_the_dose(files, tmp_path, bq_per_ml, believed):
    corrected = Volume(np.full(GRID.shape, bq_per_ml, np.float32), GRID, Unit.BQ_PER_ML)  # 26 litres
    for folder in (files.result / "ac", tmp_path / "reference" / "ac"):
        write_phantom_series(corrected, folder, "ac")
    assert (written(files, "ac")[0]["suv_factor"] is not None) == believed
    reference = read_reference(read_one(files.input), read_one(tmp_path / "reference"), None)
    assert (reference.suv_factor is not None) == believed


def test_each_frame_is_a_layer_with_the_crop_and_level_of_the_last_and_nothing_is_compared(tmp_path):
    tiny_study(tmp_path / "input")
    files = JobFiles(tmp_path / "input", tmp_path / "result", None, "id")
    series = read_one(files.input)
    last_facts, _ = written(files, "nac")
    assert last_facts["time_frames"] == 3
    for asked, index in ((None, 2), (0, 0), (1, 1)):
        facts, shown = written(files, "nac", asked)
        assert facts == last_facts
        values, whole = sitk.GetArrayFromImage(shown), series.time_frames.volume(index).array
        assert np.array_equal(values[values > 0], whole[whole > 0])  # the crop has cut nothing off
    with pytest.raises(Refusal, match="no such frame"):
        written(files, "nac", 3)
    with pytest.raises(Refusal, match="is dynamic"):
        read_reference(series, None, None)
