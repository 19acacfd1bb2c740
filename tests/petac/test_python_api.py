"""`petac.correct`, the conversions, and their page of the manual."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK

import petac
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.nifti import read_nifti, write_nifti
from petac_imaging.volume import Grid, Unit, Volume
from petac_models.bundles import registry
from tests.support.asymmetric import write_asymmetric_nac
from tests.support.bundles import tiny_bundle
from tests.support.scans import assert_same_in_patient_space, ct_with_table, small_series, small_volume


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its corrected PET is twice the NAC."""
    folder = tiny_bundle(tmp_path_factory.mktemp("models") / "default", "default", checks={"body_area_cm2": (5, None)})
    return petac.load_model(folder, "cpu")


def test_in_memory_gives_what_run_writes_and_writes_nothing(model, tmp_path):
    scan = petac.read_series(small_series(tmp_path / "nac"))
    before, result = set(tmp_path.rglob("*")), petac.correct(scan, model=model)
    assert set(tmp_path.rglob("*")) == before
    report = petac.run(scan, tmp_path / "out", model=model, outputs="sct,ac,suv", format="nifti").results[0].report
    for name, volume in {"sct": result.sct, "ac": result.ac, "suv": result.suv()}.items():
        assert_same_in_patient_space(volume, read_nifti(tmp_path / "out" / f"{name}.nii.gz", volume.unit), rtol=1e-6)
        assert report["outputs"][name]["unit"] == volume.unit
    np.testing.assert_allclose(result.suv().array, 2 * scan.suv().array, rtol=0.005)
    assert [vars(check) for check in result.checks] == report["checks"] != []


def test_a_volume_or_an_image_is_a_scan_without_a_header(model, tmp_path):
    scan = petac.read_series(small_series(tmp_path / "nac"))
    expected, volume = petac.correct(scan, model=model), scan.volume()
    odd = Volume(np.asfortranarray(volume.array, np.float64), volume.grid, volume.unit)
    for one, units in ((volume, None), (odd, None), (petac.to_sitk(volume), "bqml")):
        result = petac.correct(one, model=model, units=units)
        assert_same_in_patient_space(result.ac, expected.ac)
        with pytest.raises(petac.Refusal, match="no dose"):
            result.suv()
    assert petac.correct(volume, model=model, facts=scan.facts).suv_factor == expected.suv_factor
    assert petac.correct(scan.suv(), model=model, facts=scan.facts).suv_factor == 1
    assert petac.correct(petac.to_sitk(volume), model=model, facts=scan.facts).suv_factor is None

    assert len(petac.run([volume, odd], tmp_path / "two", model=model).results) == 2
    result = petac.correct(volume, model=model, outputs="ac")
    volume.array[:] = 0
    assert result.sct is None and np.array_equal(result.ac.array, expected.ac.array)


def test_what_cannot_be_corrected_in_memory_says_why(model, tmp_path):
    speck = small_volume(shape=(2, 2, 2))
    for name in "ab":
        small_series(tmp_path / name, exam=name)
    for scan, options, code in [
        (speck, {}, "no_body"),
        (small_volume(unit=Unit.HU), {}, "no_nac_series"),
        (tmp_path, {}, "several_series"),
        (speck, {"outputs": "mu"}, "bad_option"),
        (speck, {"units": "suv"}, "bad_option"),
        (SimpleITK.Image(4, 4, SimpleITK.sitkFloat32), {}, "not_a_volume"),
    ]:
        with pytest.raises(petac.Refusal) as raised:
            petac.correct(scan, model=model, **options)
        assert raised.value.code == code
    with pytest.raises(TypeError, match="no voxel size"):
        petac.run(speck.array, tmp_path / "out", model=model)


def test_simpleitk_reads_the_same_image_from_a_file(tmp_path):
    axes = ((0.0, 0.0, -1.0), (-0.6, 0.8, 0.0), (0.8, 0.6, 0.0))
    volume = Volume(small_volume().array, Grid((6, 10, 12), (3, 4, 5), (7, -8, 9), axes), Unit.HU)
    write_nifti(volume, tmp_path / "a.nii.gz")
    ours, theirs = petac.to_sitk(volume), SimpleITK.ReadImage(tmp_path / "a.nii.gz")
    assert ours[2, 3, 4] == theirs[2, 3, 4]
    assert ours.TransformIndexToPhysicalPoint((2, 3, 4)) == pytest.approx(
        theirs.TransformIndexToPhysicalPoint((2, 3, 4))
    )
    assert_same_in_patient_space(petac.from_sitk(theirs, "hu"), volume)


def test_a_prone_nifti_scan_gets_the_table_where_its_dicom_does(model, tmp_path):
    write_phantom_series(ct_with_table(), tmp_path / "ct", "ct")

    def corrected(scan, **options):
        return petac.correct(scan, model=model, table=tmp_path / "ct", **options)

    scan, path = petac.read_series(write_asymmetric_nac(tmp_path / "nac", "HFP")), tmp_path / "nac.nii.gz"
    write_nifti(scan.volume(), path)
    expected, untold = corrected(scan).ac.array, corrected(path)
    assert np.abs(untold.ac.array - expected).max() > 0.01 * expected.max() and "--position" in " ".join(untold.notes)
    told = corrected(path, position="HFP")
    assert np.array_equal(told.ac.array, expected) and "--position" not in " ".join(told.notes)
    (tmp_path / "nac.json").write_text('{"PatientPosition": "HFP"}')
    assert np.array_equal(corrected(path).ac.array, expected)
    for one in (path, scan):
        with pytest.raises(petac.Refusal, match=r"'HFP' by .* and 'HFS' by --position"):
            corrected(one, position="HFS")


def test_a_patient_on_one_side_is_outside_every_card(model, tmp_path):
    stated = small_series(tmp_path / "stated", PatientPosition="FFDL")
    turned = small_series(tmp_path / "turned", ImageOrientationPatient=[0, 1, 0, -1, 0, 0])
    for scan, options in ((stated, {}), (turned, {}), (small_volume(), {"position": "HFDR"})):
        with pytest.raises(petac.Refusal, match="lay on one side") as raised:
            petac.correct(scan, model=model, **options)
        assert raised.value.code == "position_outside_card"
    assert "behind the back" in petac.correct(stated, model=model, override=True).overridden[0]


def test_the_example_in_the_manual(model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(registry, "SHIPPED", model.folder.parent)
    monkeypatch.chdir(tmp_path)
    small_series(tmp_path / "exam" / "nac", unit=Unit.PROPORTIONAL)
    for kind in ("ac", "ct"):
        small_series(tmp_path / "exam" / kind, kind)
    [script] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / "python.md").read_text(), re.S)
    exec(script, {})
    assert re.match(
        r'\d+\.\d.*"Phantom CT" CT 2\.25.*from-python proportional\nno_nac_series', capsys.readouterr().out, re.S
    )


def test_a_static_scan_loads_none_of_the_slow_libraries_that_it_does_not_need(model, tmp_path):
    slow = {"scipy.signal", "scipy.stats", "SimpleITK", "highdicom", "sqlalchemy", "torch"}
    script = "import petac, sys; petac.run(*sys.argv[1:3], model=sys.argv[3]); print(*sys.modules)"
    small_series(tmp_path / "nac")
    command = [sys.executable, "-c", script, tmp_path / "nac", tmp_path / "out", model.folder]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert ("openvino" in loaded, slow & loaded) == (True, set())


def test_importing_petac_loads_no_library():
    script = "import petac, sys; print(sorted({'numpy', 'pydicom', 'pydantic'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
