"""A simulated dynamic study through the shipped model. `benchmarks/frames.py` measures what these tests only bound."""

import json
from datetime import date

import nibabel
import numpy as np
import pytest
from scipy import ndimage

import petac
from petac_imaging.facts import ScanFacts
from petac_imaging.nifti import nifti_header, read_nifti
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Unit
from petac_models.calibration import Calibration, save_calibration
from petac_models.correction import correct
from petac_models.model import load_model
from petac_models.time_frames.correction import correct_frames
from petac_models.time_frames.survey import survey_frames
from petac_worker.pipeline.options import Options
from petac_worker.pipeline.process import process
from tests.support.bundles import tiny_bundle
from tests.support.scans import read_one
from tests.support.studies import SCANNERS, patient, tiny_study, write_study

TIMES = ((10, 10), (40, 40), (600, 180), (3300, 300))
SUV_FACTOR = 70e3 / 300e6


@pytest.fixture(scope="module")
def model():
    return load_model("default", "cpu", exact=True)


@pytest.fixture(scope="module")
def person():
    return patient()


@pytest.fixture(scope="module")
def study(person):
    """The NAC frames and the CT-corrected ones, in Bq/mL, without time of flight."""
    pairs = list(person.frames(SCANNERS["3D"], TIMES))
    return [
        [one.with_array(one.array / SUV_FACTOR, Unit.BQ_PER_ML) for one in side] for side in zip(*pairs, strict=True)
    ]


def frames_of(volumes, times=TIMES, gated=False):
    durations_s, middles_s = [length for _, length in times], [start + length / 2 for start, length in times]
    return TimeFrames(len(volumes), volumes.__getitem__, gated, durations_s, None if gated else middles_s)


def corrected(model, volumes, timed=True):
    frames = frames_of(volumes) if timed else TimeFrames(len(volumes), volumes.__getitem__)
    facts = ScanFacts(time_of_flight=False)
    uptake = correct(model, survey_frames(frames, "It").mean, facts).uptake
    return correct_frames(frames, uptake, facts), uptake


@pytest.fixture(scope="module")
def result(model, study):
    frames, uptake = corrected(model, study[0])
    return [one.array for one in frames], uptake


def moved(volume, voxels):
    return volume.with_array(ndimage.shift(volume.array, voxels, order=0, mode="nearest"))


def test_curves_follow_the_truth_as_a_static_scan_does(person, study, result):
    """The level is the network's, so it has a wide limit. How it changes over time is the physics'."""
    for name, most in {"blood": 0.05, "lung": 0.1, "liver": 0.08, "myocardium": 0.15}.items():
        mask = person.regions()[name]
        ratios = np.array(
            [ours[mask].mean() / true.array[mask].mean() for ours, true in zip(result[0], study[1], strict=True)]
        )
        filled = ratios if name in ("blood", "lung") else ratios[1:]
        assert abs(ratios[-1] - 1) < 0.35 and np.abs(filled / ratios[-1] - 1).max() < most, (name, ratios)


def test_scaling_frames_scales_their_results_and_no_other(model, study, result):
    factors = (1e-4, 1, 300, 0.02)
    scaled = [one.with_array(one.array * factor) for one, factor in zip(study[0], factors, strict=True)]
    for new, old, factor in zip(corrected(model, scaled)[0], result[0], factors, strict=True):
        np.testing.assert_allclose(new.array / factor, old, atol=2e-4 * old.max())


def test_the_mean_itself_gets_the_static_result_and_an_empty_frame_stays_empty(study, result):
    uptake, mean = result[1], survey_frames(frames_of(study[0]), "It").mean
    same, empty = correct_frames(
        TimeFrames(2, [mean, mean.with_array(0 * mean.array)].__getitem__), uptake, ScanFacts()
    )
    np.testing.assert_allclose(same.array, uptake.corrected(mean).array, atol=1e-5 * same.array.max())
    assert not empty.array.any()


def test_a_lesion_that_only_one_early_frame_shows_is_kept(person, study, result):
    nac, uptake = study[0][1], result[1]
    spots = np.zeros(nac.grid.shape, np.float32)
    centres = [
        tuple(np.median(np.argwhere(person.regions()[name]), axis=0).astype(int)) for name in ("liver", "spleen")
    ]
    for centre in centres:
        spots[centre] = 1
    spots = ndimage.gaussian_filter(spots, 1.0)
    spots *= nac.array.max() / spots.max()
    with_spots = nac.with_array(nac.array + spots)
    added = (
        correct_frames(TimeFrames(1, lambda _: with_spots), uptake, ScanFacts(time_of_flight=False)).volume(0).array
        - result[0][1]
    )
    for centre in centres:
        gain = uptake.gain[tuple(np.rint(uptake.grid.index(nac.grid.position_mm(centre))).astype(int))]
        assert added[centre] == pytest.approx(spots[centre] * gain, rel=0.25)


@pytest.mark.parametrize("timed", [True, False])
def test_the_bolus_is_never_shown_to_the_network(study, timed):
    def survey(count):
        volumes = [*study[0][:count], *study[0][-1:] * (count == 4)]
        frames = frames_of(volumes, (*TIMES, (3600, 300))[: len(volumes)])
        return survey_frames(frames if timed else TimeFrames(frames.count, frames.volume), "It")

    found = survey(4)
    assert found.used[0] >= 2 and found.used[-1] == 4
    assert found.movement_mm[0] is None and max(found.movement_mm[1:]) < 4
    with pytest.raises(Refusal, match="Include later frames"):
        survey(2)


@pytest.mark.parametrize(
    ("voxels", "gated", "failed"),
    [
        ((0, 1, 0), False, None),
        ((0, 0, 3), False, "movement_mm"),
        ((3, 0, 0), False, "movement_mm"),
        ((3, 0, 0), True, None),
        ((0, 0, 7), True, "movement_mm"),
        ((0, 0, 22), False, "frame_likeness"),
    ],
)
def test_movement_is_measured(study, voxels, gated, failed):
    found = survey_frames(frames_of([moved(study[0][2], voxels), study[0][3]], TIMES[2:], gated), "It")
    assert [check.name for check in found.checks if not check.passed] == [failed] * bool(failed)
    if failed != "frame_likeness":
        assert found.checks[0].value == pytest.approx(5 * max(voxels), abs=2)


def test_a_patient_who_moved_leaves_a_picture_and_a_report_but_no_series(model, study, tmp_path):
    write_study(tmp_path / "nac", [study[0][2], moved(study[0][3], (0, 0, 4))], TIMES[2:])
    with pytest.raises(Refusal) as refusal:
        petac.run(tmp_path / "nac", tmp_path / "out", model=model)
    assert refusal.value.code == "patient_moved"
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"preview.png", "report.json"}
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["time_frames"]["movement_mm"] == pytest.approx([20, 0], abs=2)


def test_dicom_and_4d_nifti_give_the_same_frames(study, tmp_path):
    model = load_model(tiny_bundle(tmp_path / "tiny"), "cpu", exact=True)
    volumes = [resample(one, one.grid.centred((8, 40, 40), (10.0, 10.0, 10.0))) for one in study[0]]
    write_study(tmp_path / "nac", volumes, TIMES)
    image = nibabel.Nifti1Image(np.stack([one.array for one in volumes]).T, nifti_header(volumes[0], "").get_sform())
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 30
    image.to_filename(tmp_path / "nac.nii.gz")
    for name, source in (("dicom", "nac"), ("nifti", "nac.nii.gz")):
        outcome = petac.run(tmp_path / source, tmp_path / name, model=model, time_of_flight=False)
        assert outcome.refused == [] and outcome.results[0].report["time_frames"]["count"] == 4
    assert read_one(tmp_path / "dicom" / "sct").volume().grid == volumes[0].grid
    assert read_nifti(tmp_path / "nifti" / "sct.nii.gz", Unit.HU).grid == volumes[0].grid
    written = nibabel.load(tmp_path / "nifti" / "ac.nii.gz")
    assert written.header.get_zooms()[3] == 30 and written.header.get_xyzt_units() == ("mm", "sec")
    np.testing.assert_array_equal(written.affine, image.affine)
    from_dicom = [one.array for one in read_one(tmp_path / "dicom" / "ac").time_frames]
    for ours, timed in ((from_dicom, True), (written.get_fdata().T, False)):  # the times weight the frames' mean
        for one, expected in zip(ours, corrected(model, volumes, timed)[0], strict=True):
            np.testing.assert_allclose(one, expected.array, atol=0.005 * expected.array.max())


def test_a_calibration_scales_every_frame(tmp_path):
    tiny_study(tmp_path / "nac", Units="PROPCPS")
    series, tiny = read_one(tmp_path / "nac"), load_model(tiny_bundle(tmp_path / "tiny"), "cpu", exact=True)
    process(series, tiny, tmp_path / "raw", data_dir=tmp_path)
    measured = {"limits_of_agreement_percent": (-5, 5), "exams": 10, "measured_on": date(2025, 1, 1), "accepted": True}
    save_calibration(
        tmp_path, Calibration(scanner=series.facts.scanner, model_sha256=tiny.card.sha256, scale=7, **measured)
    )
    process(series, tiny, tmp_path / "scaled", Options(("ac", "suv")), data_dir=tmp_path)
    written = read_one(tmp_path / "scaled" / "ac")
    in_suv = np.stack([one.array for one in written.time_frames]) * written.facts.suv_factor
    found = nibabel.load(tmp_path / "scaled" / "suv.nii.gz").get_fdata().T
    np.testing.assert_allclose(found, in_suv, atol=1e-4 * in_suv.max())
    for raw, scaled in zip(*(read_one(tmp_path / name / "ac").time_frames for name in ("raw", "scaled")), strict=True):
        assert (raw.unit, scaled.unit) == (Unit.PROPORTIONAL, Unit.BQ_PER_ML) and raw.array.any()
        np.testing.assert_allclose(scaled.array, 7 * raw.array, atol=1e-4 * scaled.array.max())


def test_a_model_without_a_synthetic_ct_refuses_frames(tmp_path):
    tiny_study(tmp_path / "nac")
    with pytest.raises(Refusal, match="does not correct through a synthetic CT"):
        petac.run(tmp_path / "nac", tmp_path / "out", model=tiny_bundle(tmp_path / "m", correction="direct"))
