import json
import shutil
from contextlib import nullcontext
from datetime import date

import numpy as np
import pydicom
import pytest
from PIL import Image

from petac_imaging.dicom import Supplied
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.nifti import read_nifti
from petac_imaging.physics.table import measure_table
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit
from petac_models.bundles.scope import Entry, Scope
from petac_models.calibration import Calibration, SiteTable, save_calibration
from petac_models.correction import Stopped
from petac_models.model import load_model
from petac_worker.pipeline.options import MapOptions, Options
from petac_worker.pipeline.process import process
from tests.support.bundles import tiny_bundle
from tests.support.repackaging import POSITIONS, reposition, transcode, zipped
from tests.support.scans import (
    assert_same_in_patient_space,
    ct_with_table,
    edit_series,
    read_one,
    small_series,
    small_volume,
    upright,
)
from tests.support.tiny_scans import tiny_scan


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its corrected PET is twice the NAC."""
    scope = Scope(tracers=(Entry(name="FDG", evidence="simulated"),))
    return load_model(tiny_bundle(tmp_path_factory.mktemp("model") / "tiny", scope=scope), "cpu", exact=True)


@pytest.fixture
def nac(tmp_path):
    return small_series(tmp_path / "nac")


def first(folder):
    return pydicom.dcmread(folder / "0001.dcm")


def content(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_series_in_two_series_a_picture_and_a_report_out(nac, model, tmp_path):
    out = tmp_path / "new" / "out"
    report = process(read_one(nac), model, out)
    assert {path.name for path in out.parent.rglob("*") if path.suffix != ".dcm"} == {
        "out",
        "sct",
        "ac",
        "preview.png",
        "report.json",
    }
    assert report == json.loads((out / "report.json").read_text())
    np.testing.assert_allclose(read_one(out / "ac").suv().array, 2 * read_one(nac).suv().array, atol=1e-3)
    for name, unit in (("sct", "HU"), ("ac", "Bq/mL")):
        output = report["outputs"][name]
        assert (output["series_uid"], output["files"], output["unit"]) == (first(out / name).SeriesInstanceUID, 6, unit)
    assert report["model"]["sha256"] == model.card.sha256
    assert "PHANTOM-" not in json.dumps(report) and "Phantom^" not in json.dumps(report)


def test_every_position_gives_the_same_series_and_the_same_picture(model, tmp_path):
    for position in POSITIONS:
        reposition(small_series(tmp_path / position / "nac"), position)
        process(read_one(tmp_path / position), model, tmp_path / position / "out")
        out, usual = tmp_path / position / "out", tmp_path / "HFS" / "out"
        for name in ("sct", "ac"):
            assert read_one(out / name).grid == read_one(tmp_path / position / "nac").grid
            assert_same_in_patient_space(read_one(out / name).volume(), read_one(usual / name).volume(), rtol=2e-3)
        picture, usual_picture = (np.asarray(Image.open(one / "preview.png"), int) for one in (out, usual))
        assert picture.std() > 20 and np.abs(picture - usual_picture).max() <= 1


def test_uids_follow_the_content_and_not_the_packaging(nac, model, tmp_path):
    def uids(series, name, outputs=("ac",), model=model):
        process(series, model, tmp_path / name, Options(outputs))
        return first(tmp_path / name / "ac").SeriesInstanceUID, first(tmp_path / name / "ac").SOPInstanceUID

    original = uids(read_one(nac), "a")
    transcode(nac, "big endian")
    assert uids(read_one(zipped(nac, tmp_path / "nac.zip")), "b", ("sct", "ac")) == original
    other_model = load_model(tiny_bundle(tmp_path / "direct", correction="direct"), "cpu", exact=True)
    others = [uids(read_one(nac), "c", model=other_model), uids(read_one(nac).supplied_with(Supplied(80)), "d")]
    edit_series(nac, RescaleSlope=3)
    others.append(uids(read_one(nac), "e"))
    assert len({uid for pair in (original, *others) for uid in pair}) == 8


def test_bq_per_ml_only_with_this_scanners_accepted_calibration(model, tmp_path):
    series = read_one(small_series(tmp_path / "nac", Units="PROPCPS"))
    another = read_one(small_series(tmp_path / "another", Units="PROPCPS", DeviceSerialNumber="2"))
    measured = {"limits_of_agreement_percent": (-5, 5), "exams": 10, "measured_on": date(2025, 1, 1), "accepted": True}
    save_calibration(
        tmp_path, Calibration(scanner=series.facts.scanner, model_sha256=model.card.sha256, scale=7, **measured)
    )

    report = process(another, model, tmp_path / "raw", data_dir=tmp_path)
    assert first(tmp_path / "raw" / "ac").Units == "PROPCPS"
    assert first(tmp_path / "raw" / "ac").SeriesDescription.endswith("not SUV")
    assert report["outputs"]["ac"]["suv_factor"] is None and "petac calibrate" in " ".join(report["notes"])

    report = process(series, model, tmp_path / "scaled", data_dir=tmp_path)
    scaled = read_one(tmp_path / "scaled" / "ac")
    assert scaled.volume().unit is Unit.BQ_PER_ML and report["calibration"]["scale"] == 7
    assert report["outputs"]["ac"]["suv_factor"] == pytest.approx(scaled.facts.suv_factor)
    np.testing.assert_allclose(scaled.volume().array, 14 * series.volume().array, atol=5)


def test_overrides_and_supplied_values_are_recorded(model, tmp_path):
    series = read_one(small_series(tmp_path / "nac", Radiopharmaceutical="Choline", PatientWeight=None))
    with pytest.raises(Refusal, match=r'^Series 2 "Phantom PET NAC": .*Choline'):
        process(series, model, tmp_path / "new" / "out")
    assert not (tmp_path / "new").exists()
    report = process(series.supplied_with(Supplied(weight_kg=81)), model, tmp_path / "out", Options(override=True))
    written = first(tmp_path / "out" / "ac")
    assert written.PatientWeight == 81 and report["supplied"] == {"weight_kg": 81}
    assert "Supplied by the user: weight_kg=81" in written.DerivationDescription
    assert "Choline" in report["overridden"][0] and report["overridden"][0] in written.DerivationDescription


def test_the_attenuation_map(nac, model, tmp_path):
    process(read_one(nac), model, tmp_path / "out", Options(("mu", "sct")))
    hu, grid = upright(read_one(tmp_path / "out" / "sct").volume())
    mu, mu_grid = upright(read_nifti(tmp_path / "out" / "mu.nii.gz", Unit.MU_PER_CM))
    np.testing.assert_allclose(mu, np.minimum(9.6e-5 * (hu + 1000), 5.1e-5 * (hu + 1000) + 0.0471), atol=1e-4)
    np.testing.assert_allclose(mu_grid, grid)


@pytest.mark.parametrize("exists", [False, True])
def test_an_interruption_while_writing_leaves_nothing(nac, model, tmp_path, exists, monkeypatch):
    monkeypatch.setattr("petac_imaging.volume.SLAB_SLICES", (3, 3))

    def cancel(stage, done, total):
        if stage == "writing PT" and done == 3:
            assert not (tmp_path / "out" / "sct").exists()
            raise KeyboardInterrupt

    if exists:
        (tmp_path / "out").mkdir()
    before = set(tmp_path.rglob("*"))
    with pytest.raises(KeyboardInterrupt):
        process(read_one(nac), model, tmp_path / "out", progress=cancel)
    assert set(tmp_path.rglob("*")) == before


def test_only_the_same_result_is_ever_replaced(nac, model, tmp_path):
    out = tmp_path / "out"
    process(read_one(nac), model, out)
    names = set(content(out))
    (out / "ac" / "0002.dcm").unlink()
    process(read_one(nac), model, out)
    assert set(content(out)) == names
    before = content(out)
    with pytest.raises(Refusal, match="result of another scan"):
        process(read_one(small_series(tmp_path / "other", exam="other")), model, out)
    assert content(out) == before
    for name in ("notes.txt", "ac/contours.dcm"):
        copy = shutil.copytree(out, tmp_path / name.replace("/", "-"))
        (copy / name).write_text("mine")
        before = content(copy)
        with pytest.raises(Refusal, match="other files"):
            process(read_one(nac), model, copy)
        assert content(copy) == before


def test_a_corrected_series_is_refused_however_it_is_handed_in(model, tmp_path):
    with pytest.raises(Refusal, match="already corrected"):
        process(read_one(small_series(tmp_path / "ac", "ac")), model, tmp_path / "out")


@pytest.mark.parametrize(
    ("check", "limits", "code", "fill"),
    [("body_contrast", (0.2, None), "no_body", 0), ("body_area_cm2", (1000, None), "no_body", 900)],
)
def test_a_stopped_scan_leaves_a_report_and_a_red_picture_and_no_series(model, tmp_path, check, limits, code, fill):
    strict = load_model(tiny_bundle(tmp_path / "strict", checks={check: limits}), "cpu", exact=True)
    volume = small_volume()
    write_phantom_series(volume.with_array(np.full_like(volume.array, fill)), tmp_path / "flat")
    out = tmp_path / "out"
    with pytest.raises(Stopped) as raised:
        process(read_one(tmp_path / "flat"), strict, out)
    assert sorted(path.name for path in out.iterdir()) == ["preview.png", "report.json"]
    report = json.loads((out / "report.json").read_text())
    assert report["stopped"] == {"code": code, "message": raised.value.message, "checks": [check]}
    assert report["outputs"] == {} and [(one["name"], one["passed"]) for one in report["checks"]] == [(check, False)]

    def red_share(folder):
        red, green, _ = np.asarray(Image.open(folder / "preview.png"), int)[:60].T
        return (red > green + 100).mean()

    assert red_share(out) > 0.8
    process(read_one(small_series(tmp_path / "nac")), model, out)
    assert red_share(out) == 0

    result = content(out)
    with pytest.raises(Refusal, match=check) as raised:
        process(read_one(tmp_path / "flat"), strict, out)
    assert content(out) == result and raised.value.code == code and not isinstance(raised.value, Stopped)


def test_a_silent_header_is_told_of_the_acquisition_and_a_clear_one_is_not_contradicted(model, tmp_path):
    silent = read_one(small_series(tmp_path / "silent", CorrectedImage=None, CollimatorType=None))
    uids = {process(silent, model, tmp_path / "untold")["outputs"]["ac"]["series_uid"]}
    for name in ("time_of_flight", "scatter_corrected", "septa"):
        report = process(silent, model, tmp_path / name, Options(**{name: True}))
        assert report["source"][name] is True and not getattr(silent.facts, name)
        assert f"Supplied by the user: {name}=True" in first(tmp_path / name / "ac").DerivationDescription
        uids.add(report["outputs"]["ac"]["series_uid"])
    assert len(uids) == 4

    clear = read_one(small_series(tmp_path / "clear", ReconstructionMethod="PSF+TOF 3i21s", CollimatorType="NONE"))
    process(clear, model, tmp_path / "agreed", Options(time_of_flight=True, septa=False))
    for option in ({"time_of_flight": False}, {"scatter_corrected": True}, {"septa": True}):
        with pytest.raises(Refusal, match="Its header says"):
            process(clear, model, tmp_path / "out", Options(**option))


@pytest.mark.parametrize("scale", [7, None])
def test_what_a_calibrations_scale_makes_up_for_is_not_corrected_twice(model, tmp_path, scale):
    series = read_one(small_series(tmp_path / "nac", Units="PROPCPS" if scale else "BQML"))
    measured = {"limits_of_agreement_percent": (-5, 5), "exams": 10, "measured_on": date(2025, 1, 1), "accepted": True}
    save_calibration(
        tmp_path, Calibration(scanner=series.facts.scanner, model_sha256=model.card.sha256, scale=scale, **measured)
    )
    for name, value in {"table": measure_table(ct_with_table()), "time_of_flight": True}.items():
        with pytest.raises(Refusal, match=r"false SUV\. Leave out") if scale else nullcontext():
            process(series, model, tmp_path / name, Options(**{name: value}), data_dir=tmp_path)
        assert (tmp_path / name).exists() == (scale is None)


@pytest.mark.parametrize(("dose_bq", "believed"), [(300e6, True), (1.5e6, False)])
def test_the_report_withholds_the_suv_that_the_series_withholds(model, tmp_path, dose_bq, believed):
    """The NAC holds 0.8 MBq and the result twice that. Of the smaller dose, 1 MBq is left at the scan."""
    nac = small_series(tmp_path / "nac", shape=(6, 14, 16), RadionuclideTotalDose=dose_bq)
    assert read_one(nac).suv()
    report = process(read_one(nac), model, tmp_path / "out")
    assert (read_one(tmp_path / "out" / "ac").facts.suv_factor is not None) == believed
    assert (report["outputs"]["ac"]["suv_factor"] is not None) == believed
    assert any("but the image holds" in note for note in report["notes"]) != believed


def test_a_heavier_table_gives_more_uptake(model, tmp_path):
    series = read_one(tiny_scan(tmp_path / "nac", width=40)[0].parent)
    totals = []
    for board_hu in (-850, -500):
        process(series, model, tmp_path / str(board_hu), Options(table=measure_table(ct_with_table(board_hu))))
        totals.append(read_one(tmp_path / str(board_hu) / "ac").volume().array.sum())
    # The heavier board is 1 cm more water, which stops 10 % of the pairs that cross it at right angles.
    assert 1.05 < totals[1] / totals[0] < 1.25


def test_a_calibrations_table_corrects_the_pet_once_and_goes_into_the_map(model, tmp_path):
    series = read_one(tiny_scan(tmp_path / "nac", width=40)[0].parent)
    table = SiteTable.of(measure_table(ct_with_table(-500)).attenuation)
    measured = {"limits_of_agreement_percent": (-5, 5), "exams": 10, "measured_on": date(2025, 1, 1), "accepted": True}
    setup = {"scanner": series.facts.scanner, "model_sha256": model.card.sha256}
    save_calibration(tmp_path / "site", Calibration(**setup, scale=None, table=table, **measured))
    options = Options(("ac", "mu"), mu=MapOptions(table=True, partial=True))
    report = process(series, model, tmp_path / "learnt", options, data_dir=tmp_path / "site")
    process(series, model, tmp_path / "given", Options(table=measure_table(ct_with_table(-500))), data_dir=tmp_path)
    learnt, given = (read_one(tmp_path / name / "ac").volume().array.sum() for name in ("learnt", "given"))
    assert (learnt, report["outputs"]["mu"]["table"]) == (pytest.approx(given, rel=0.01), "measured")
    assert "site's calibration" in first(tmp_path / "learnt" / "ac").DerivationDescription
