"""Reading and writing dynamic and gated series."""

import json
import shutil
import subprocess
from dataclasses import replace

import nibabel
import numpy as np
import pydicom
import pytest

from petac_imaging.dicom import Supplied
from petac_imaging.dicom.writing.derived import Derivation, write_corrected_pet
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit
from tests.imaging.dicom.test_writing import errors_of_dciodvfy
from tests.support.repackaging import as_enhanced, program, transcode, zipped
from tests.support.scans import edit_series, read_one, small_volume
from tests.support.studies import tiny_study, write_study

TIMES = ((0, 10), (300, 60), (3300, 300))
VOLUMES = [small_volume(seed=seed) for seed in range(3)]


def study(folder, gated=False, scale=1, **attributes):
    volumes = [one.with_array(one.array * scale * level) for one, level in zip(VOLUMES, (0.1, 3, 1), strict=True)]
    write_study(folder, volumes, TIMES, gated, **attributes)
    return np.stack([one.array for one in volumes])


def values(series):
    return np.stack([volume.array for volume in series.time_frames])


def rewritten(source, folder):
    frames = source.time_frames
    written = write_corrected_pet(frames.volume(2), source, Derivation("k", "m", "1", "a"), folder, time_frames=frames)
    return [pydicom.dcmread(path) for path in written.paths]


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("form", ["classic", "enhanced", "legacy", "deflate", "big endian", "rle"])
def test_every_form_gives_the_frames_in_order(tmp_path, gated, form):
    true = study(tmp_path / "in", gated)
    if form != "classic":
        as_enhanced(tmp_path / "in", legacy=form == "legacy")  # this shuffles the frames
    if form in ("deflate", "big endian", "rle"):
        transcode(tmp_path / "in", form)
    series = read_one(zipped(tmp_path / "in", tmp_path / "in.zip"))
    np.testing.assert_allclose(values(series), true, atol=2)
    assert series.time_frames.gated == gated and series.grid == VOLUMES[0].grid
    assert series.time_frames.after_injection_s == (None if gated else [5, 330, 3450])
    assert series.facts.suv_factor == pytest.approx(70_000 / 300e6 * 2 ** (gated * 3600 / 6586.2), rel=1e-3)


def test_gates_that_only_image_index_tells_apart(tmp_path):
    true = study(tmp_path / "in", gated=True, TriggerTime=0)
    shutil.copy(tmp_path / "in" / "0008.dcm", tmp_path / "in" / "copy.dcm")
    np.testing.assert_allclose(values(read_one(tmp_path / "in")), true, atol=2)


def test_frames_without_decay_correction_are_brought_to_the_start(tmp_path):
    true = study(tmp_path / "in", DecayCorrection="NONE", DecayFactor=None)
    gains = values(read_one(tmp_path / "in")).sum(axis=(1, 2, 3)) / true.sum(axis=(1, 2, 3))
    np.testing.assert_allclose(gains, 2 ** (np.array([5, 330, 3450]) / 6586.2), rtol=1e-3)


@pytest.mark.parametrize(
    ("lost", "attributes", "words"),
    [
        ([9], {}, "lacks 1 of the images of 3 time frames"),
        (range(13, 19), {}, "2 of its 3 time frames.*--slices 6"),
        ([3, 9, 15], {}, "5 of 6 slices"),
        ([1, 2, 3, 16, 17, 18], {"NumberOfTimeSlices": None}, "between its first and its last"),
        (range(7, 19), {"NumberOfTimeSlices": None}, "1 of its several"),
    ],
)
def test_a_series_that_lacks_images_is_incomplete(tmp_path, lost, attributes, words):
    paths = tiny_study(tmp_path / "in", **attributes)
    for number in lost:
        paths[number - 1].unlink()
    with pytest.raises(Refusal, match=words) as refusal:
        read_one(tmp_path / "in").time_frames  # noqa: B018
    assert refusal.value.code == "incomplete_series"


@pytest.mark.parametrize(("lost", "whole"), [(3, True), (1, False)])
def test_a_users_word_excuses_a_scan_that_ended_early_but_no_gap(tmp_path, lost, whole):
    paths = write_study(tmp_path / "in", [VOLUMES[0]] * 4, (*TIMES, (3600, 300)))
    for path in paths[6 * lost : 6 * lost + 6]:
        path.unlink()
    assert (read_one(tmp_path / "in").supplied_with(Supplied(slices=6)).problem() is None) == whole


def test_frames_on_other_grids_are_refused(tmp_path):
    moved = VOLUMES[1].with_array(VOLUMES[1].array)
    moved.grid = replace(moved.grid, origin_mm=(-11.0, -17.0, -100.0))
    write_study(tmp_path / "in", [VOLUMES[0], moved, VOLUMES[2]], TIMES)
    assert read_one(tmp_path / "in").problem().code == "mixed_series"


@pytest.mark.parametrize("enhanced", [False, True])
@pytest.mark.parametrize(("gated", "scale"), [(False, 1), (False, 1e-8), (True, 1)])
def test_the_written_series_is_valid_and_4d_for_dcm2niix(tmp_path, gated, scale, enhanced):
    true = study(tmp_path / "in", gated, scale)
    before = [pydicom.dcmread(path) for path in sorted((tmp_path / "in").iterdir())]
    if enhanced:
        as_enhanced(tmp_path / "in")
    source = read_one(tmp_path / "in")
    after = rewritten(source, tmp_path / "ac")
    # PS3.3 requires the limits of the beats in a GATED series that rejects beats. dciodvfy tests for DYNAMIC instead.
    assert [line for line in errors_of_dciodvfy(tmp_path / "ac") if "RRValue" not in line or not gated] == []
    kept = ["SeriesType", "SeriesTime", "AcquisitionTime", "ActualFrameDuration", "ImageIndex", "NumberOfSlices"]
    kept += ["NumberOfTimeSlices", "NumberOfTimeSlots", "TriggerTime", "ImagePositionPatient"]
    kept += [] if enhanced else ["FrameTime", "LowRRValue", "BeatRejectionFlag", "TriggerSourceOrType"]
    for old, new in zip(before, after, strict=True):
        assert [new.get(keyword) for keyword in kept] == [old.get(keyword) for keyword in kept]
        assert new.FrameReferenceTime == pytest.approx(old.FrameReferenceTime, abs=500)
        assert new.DecayFactor == pytest.approx(old.DecayFactor, rel=1e-4)
    assert len({one.SOPInstanceUID for one in after}) == 18
    assert read_one(tmp_path / "ac").facts.suv_factor == pytest.approx(source.facts.suv_factor)

    subprocess.run(
        [program("dcm2niix"), "-f", "read", "-o", tmp_path, tmp_path / "ac"], check=True, capture_output=True
    )
    assert [path.name for path in tmp_path.glob("*.nii")] == ["read.nii"]
    read = nibabel.load(tmp_path / "read.nii").get_fdata().T[:, :, ::-1]
    np.testing.assert_allclose(read, true, atol=1e-4 * true.max())
    if not gated:
        assert json.loads((tmp_path / "read.json").read_text())["FrameDuration"] == [10, 60, 300]


@pytest.mark.parametrize("edit", [{"AcquisitionTime": "110000"}, {"RadiopharmaceuticalStartTime": "030000"}])
def test_the_intervals_survive_one_time_for_all_frames_and_times_that_are_not_believed(tmp_path, edit):
    study(tmp_path / "in")
    edit_series(tmp_path / "in", RadiopharmaceuticalStartDateTime=None, **edit)
    after = rewritten(read_one(tmp_path / "in"), tmp_path / "ac")
    assert [one.FrameReferenceTime / 1000 for one in after[::6]] == pytest.approx([5, 330, 3450], abs=0.5)
    assert [one.DecayFactor for one in after[::6]] == pytest.approx([1.0005, 1.0353, 1.4378], abs=1e-3)
    assert (read_one(tmp_path / "ac").facts.suv_factor is None) == ("AcquisitionTime" not in edit)


def test_counts_in_frames_never_match_a_static_scans_calibration(tmp_path):
    paths = tiny_study(tmp_path / "in", gated=True, Units="CNTS")
    gated = read_one(tmp_path / "in")
    assert gated.quantity.unit is Unit.PROPORTIONAL
    assert gated.facts.scanner != read_one(*paths[:6]).supplied_with(Supplied(slices=6)).facts.scanner
