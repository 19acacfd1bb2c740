"""Every ordinary way of saving a series gives the same volume."""

import os
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pydicom
import pytest

from petac_imaging.cores import all_cores
from petac_imaging.dicom import Kind, choose_nac, find_series
from petac_imaging.volume import Unit
from tests.support.repackaging import ENCODINGS, POSITIONS, as_enhanced, program, reposition, restyle, transcode, zipped
from tests.support.scans import assert_same_in_patient_space, edit_series, read_one, small_series


@pytest.fixture
def nac(tmp_path):
    folder = small_series(tmp_path / "scan" / "nac", shape=(4, 34, 40))

    def with_negative_values(dataset, _):
        dataset.PixelData = (dataset.pixel_array - 2000).tobytes()

    edit_series(folder, with_negative_values)
    return folder


@pytest.fixture
def clean(nac):
    series = read_one(nac)
    return series.volume(), series.facts


def assert_reads_as(clean, *paths):
    [series] = choose_nac(find_series(paths))
    assert_same_in_patient_space(series.volume(), clean[0])
    assert series.facts.suv_factor == pytest.approx(clean[1].suv_factor)
    assert (series.facts.tracer, series.facts.nuclide, series.facts.age_years) == ("FDG", "F-18", 50)


def test_values_are_those_that_pydicom_reads(nac, clean):
    datasets = map(pydicom.dcmread, sorted(nac.iterdir()))
    expected = [one.pixel_array * float(one.RescaleSlope) for one in datasets]
    np.testing.assert_allclose(clean[0].array, expected, rtol=2e-7)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_transfer_syntaxes(nac, clean, encoding):
    transcode(nac, encoding)
    assert_reads_as(clean, nac)


@pytest.mark.parametrize("position", POSITIONS)
def test_patient_positions(nac, clean, position):
    reposition(nac, position)
    assert_reads_as(clean, nac)
    assert read_one(nac).facts.prone == position.endswith("P")
    edit_series(nac, PatientPosition=None)
    assert read_one(nac).facts.prone == position.endswith("P")


@pytest.mark.parametrize(("collimator", "septa"), [("RING", True), ("NONE", False), ("", False), (None, False)])
def test_septa_are_read_from_the_collimator(nac, collimator, septa):
    edit_series(nac, CollimatorType=collimator)
    assert read_one(nac).facts.septa is septa


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("encoding", [None, "implicit", "big endian", "jpeg-ls", "deflate"])
def test_enhanced_pet(nac, clean, legacy, encoding):
    as_enhanced(nac, legacy)
    if encoding:
        transcode(nac, encoding)
    assert_reads_as(clean, nac)


def test_several_threads_read_a_compressed_series_from_one_zip(nac, clean, tmp_path, monkeypatch):
    monkeypatch.setattr("petac_imaging.cores.CORES", 3)
    monkeypatch.setattr("petac_imaging.dicom.slices.FILES_AT_ONCE", 1)
    transcode(nac, "jpeg-ls")
    with all_cores():
        assert_reads_as(clean, zipped(nac, tmp_path / "scan.zip"))


def test_a_codec_serves_the_next_series_unless_it_died_or_was_interrupted(nac, clean, monkeypatch):
    def codecs():
        living = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
        return {child for child in living if "serve()" in "".join(child.cmdline())}

    def interrupted(*message):
        dump(*message)
        raise KeyboardInterrupt

    transcode(nac, "jpeg-ls")
    assert_reads_as(clean, nac)
    waiting, dump = codecs(), pickle.dump
    assert_reads_as(clean, nac)
    assert waiting and codecs() == waiting
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pickle, "dump", interrupted)
        read_one(nac).volume()
    assert_reads_as(clean, nac)
    for child in codecs():
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert_reads_as(clean, nac)


def test_order_comes_from_positions_alone(nac, clean):
    def misleading(dataset, index):
        dataset.InstanceNumber = dataset.ImageIndex = [3, 1, 4, 2][index]
        dataset.SliceLocation = -dataset.SliceLocation

    edit_series(nac, misleading)
    assert_reads_as(clean, *sorted(nac.iterdir(), reverse=True))


def test_an_untidy_cd(nac, clean, tmp_path):
    cd = tmp_path / "cd"
    for index, path in enumerate(sorted(nac.iterdir())):
        (cd / f"DIR{index}").mkdir(parents=True)
        shutil.copy(path, cd / f"DIR{index}" / "IM0")
    subprocess.run([program("dcmmkdir"), "-q", "+r", "+I"], cwd=cd, check=True)
    (cd / "__MACOSX").mkdir()
    junk = {"__MACOSX/._IM0": b"\0\5\26\7", "DIR0/._x.dcm": b"\0\5", "Thumbs.db": b"\xd0\xcf" * 99, "empty": b""}
    junk |= {"viewer.exe": b"MZ" + bytes(range(256)) * 300, "viewer.jar": b"PK\3\4 cut", "README.TXT": b"Run me"}
    for name, content in junk.items():
        (cd / name).write_bytes(content)
    (cd / "DIR0" / "loop").symlink_to(cd)
    (cd / "dangling").symlink_to(cd / "nothing")
    os.mkfifo(cd / "pipe")
    assert (cd / "DICOMDIR").exists()
    assert_reads_as(clean, cd)
    assert not any(one.refusal for one in find_series([cd]).skipped)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["a/b/{}", "a\\b\\{}", "same", "../../{}", "/{}", "Müller 山田/{}"])
def test_zips_are_read_in_place_whatever_their_entries_are_called(nac, clean, tmp_path, name):
    archive = zipped(nac, tmp_path / "scan" / "upload", lambda file: name.format(file.name))
    before = set(tmp_path.rglob("*"))
    assert_reads_as(clean, archive)
    assert set(tmp_path.rglob("*")) == before


def test_zips_in_a_zip_in_a_folder(nac, clean, tmp_path):
    for name in ("inner", "outer"):
        (tmp_path / name).mkdir()
    transcode(nac, "rle")
    zipped(nac, tmp_path / "inner" / "series.ZIP")
    zipped(tmp_path / "inner", tmp_path / "outer" / "study.zip")
    assert_reads_as(clean, tmp_path / "outer")


def test_many_zips_without_extension_hold_no_files_open(nac, tmp_path):
    (tmp_path / "export").mkdir()
    for number in range(5):
        zipped(nac, tmp_path / "export" / str(number))
    before = len(list(Path("/dev/fd").iterdir()))
    series = read_one(tmp_path / "export")
    assert series.stack.duplicates == 16 and len(list(Path("/dev/fd").iterdir())) <= before


def test_exact_duplicates_are_dropped_under_any_uid_or_syntax(nac, clean, tmp_path):
    copy = shutil.copytree(nac, tmp_path / "copy")
    edit_series(copy, lambda dataset, index: setattr(dataset, "SOPInstanceUID", f"1.2.{index}") if index else None)
    transcode(copy, "rle")
    assert_reads_as(clean, nac, copy)
    assert read_one(nac, copy).stack.duplicates == 4


def test_a_truncated_copy_beside_a_sound_one_does_no_harm(nac, clean):
    (nac / "first try").write_bytes((nac / "0002.dcm").read_bytes()[:-100])
    (nac / "second try").write_bytes((nac / "0002.dcm").read_bytes()[:300])
    assert_reads_as(clean, nac)


def test_headers_that_break_the_rules_of_their_vr(nac, clean, recwarn):
    edit_series(nac, StudyID="18 characters long", PatientSex="U", PatientBirthDate="00000000", SeriesTime="11:00:00")
    for path in nac.iterdir():
        path.write_bytes(path.read_bytes().replace(b"6586.2", b"6586,2"))
    recwarn.clear()
    assert_reads_as(clean, nac)
    assert not recwarn


def test_a_long_header_with_an_icon(nac, clean):
    icon = pydicom.Dataset()
    icon.add_new("PixelData", "OW", bytes(100_000))
    edit_series(nac, IconImageSequence=[icon])
    assert_reads_as(clean, nac)


def test_bits_above_bits_stored_are_ignored(nac):
    stored = np.full((34, 40), 0xA000 | 0xFFE, np.uint16)
    edit_series(nac, BitsStored=12, HighBit=11, RescaleSlope=2, RescaleIntercept=1)
    edit_series(nac, lambda dataset, _: setattr(dataset, "PixelData", stored.tobytes()))
    assert (read_one(nac).volume().array == -3).all()


@pytest.mark.parametrize("vendor", ["Siemens", "Philips", "GE"])
def test_vendors_headers(nac, clean, vendor):
    restyle(nac, vendor)
    transcode(nac, "implicit")
    volume, facts = clean
    assert_reads_as((volume.with_array(volume.array, Unit.PROPORTIONAL), facts), nac)


@pytest.mark.parametrize(
    "changes",
    [
        [lambda folder: reposition(folder, "FFP"), lambda folder: restyle(folder, "Siemens")],
        [lambda folder: reposition(folder, "HFP"), as_enhanced, lambda folder: transcode(folder, "jpeg lossless")],
    ],
)
def test_the_real_nac_repackaged(shared_data, tmp_path, changes):
    source = shared_data / "acrin-042" / "nac"
    folder = shutil.copytree(source, tmp_path / "nac", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    for change in changes:
        change(folder)
    series, original = read_one(zipped(folder, tmp_path / "nac.zip")), read_one(source)
    assert series.kind is Kind.NAC
    assert_same_in_patient_space(series.volume(), original.volume())
    assert series.facts.suv_factor == pytest.approx(4.21110e-4, rel=1e-5)
