"""Our series in other people's software."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from petac_imaging.dicom import Kind, Supplied, find_series
from petac_imaging.dicom.writing.derived import Derivation, write_corrected_pet, write_synthetic_ct
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.nifti import read_nifti
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume, triple
from tests.support.repackaging import add_private, as_enhanced, program, reposition, restyle
from tests.support.scans import assert_same_in_patient_space, edit_series, read_one, small_series, small_volume

DERIVATION = Derivation("key", "tiny", "1", "a" * 64)
OHIF = Path(__file__).parents[2] / "ohif_suv"
DOCS = Path(__file__).parents[3] / "docs" / "conformance.md"


def write_both(source, folder, matrix=None):
    """The source's own values as the corrected PET, and random ones as the CT."""
    pet = source.volume()
    ct = Volume(small_volume(pet.grid.shape, Unit.HU).array.round(), pet.grid, Unit.HU)
    write_corrected_pet(pet, source, DERIVATION, folder / "ac")
    write_synthetic_ct(ct, source, DERIVATION, folder / "sct", matrix)
    return {"ac": pet, "sct": ct}


def datasets(folder):
    return [pydicom.dcmread(path) for path in sorted(folder.iterdir())]


def errors_of_dciodvfy(folder):
    lines = subprocess.run(
        [program("dciodvfy"), folder / "0001.dcm"], capture_output=True, text=True
    ).stderr.splitlines()
    assert {"PETImage", "CTImage"} & set(lines)
    return [line for line in lines if "Error" in line and "(0x0008,0x001c)" not in line]  # it predates SyntheticData


@st.composite
def volumes(draw):
    shape = tuple(draw(st.integers(2, 7)) for _ in range(3))
    spacing_mm = triple([draw(st.floats(0.5, 8)) for _ in range(3)])
    origin_mm = triple([draw(st.floats(-2000, 2000)) for _ in range(3)])
    angles = [draw(st.sampled_from([0, 90, 180]) | st.floats(-180, 180)) for _ in range(3)]
    axes = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * [[draw(st.sampled_from([1, -1]))], [1], [1]]
    array = np.random.default_rng(draw(st.integers(0, 99))).normal(size=shape) * 10.0 ** draw(st.integers(-8, 8))
    array[0] *= draw(st.sampled_from([0, 1e-3, 1]))
    return Volume(
        array.astype(np.float32), Grid(shape, spacing_mm, origin_mm, tuple(map(triple, axes))), Unit.BQ_PER_ML
    )


@given(volumes())
def test_written_then_read_every_voxel_is_in_place_within_half_a_step(volume):
    with TemporaryDirectory() as scratch:
        slopes = [float(pydicom.dcmread(path).RescaleSlope) for path in write_phantom_series(volume, Path(scratch))]
        read = read_one(Path(scratch)).volume()
    indices = np.argwhere(np.ones(volume.grid.shape))
    places = read.grid.index(volume.grid.position_mm(indices))
    np.testing.assert_allclose(places, places.round(), atol=1e-3)
    values = read.array[tuple(places.round().astype(int).T)].reshape(volume.grid.shape)
    rounding = np.abs(volume.array) * 2.0**-22  # of float32
    assert (np.abs(values - volume.array) <= np.reshape(slopes, (-1, 1, 1)) / 2 + rounding).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: None,
        lambda folder: reposition(folder, "FFP"),
        lambda folder: restyle(folder, "Philips"),
        as_enhanced,
        lambda folder: edit_series(folder, Units="GML", BodyPartExamined=None),
        lambda folder: edit_series(folder, DecayCorrection="NONE", RadiopharmaceuticalInformationSequence=None),
        lambda folder: edit_series(folder, FrameOfReferenceUID=None, AcquisitionTime=None, SeriesTime=None),
    ],
)
def test_dciodvfy_finds_no_error(tmp_path, change):
    change(small_series(tmp_path / "nac"))
    write_both(read_one(tmp_path / "nac"), tmp_path)
    assert errors_of_dciodvfy(tmp_path / "ac") == errors_of_dciodvfy(tmp_path / "sct") == []


def test_outputs_of_the_real_nac(shared_data, tmp_path):
    folder = shared_data / "acrin-042" / "nac"
    write_both(read_one(folder), tmp_path)
    sources = {one.SOPInstanceUID: one for one in datasets(folder)}
    for name in ("ac", "sct"):
        assert errors_of_dciodvfy(tmp_path / name) == []
        written = datasets(tmp_path / name)
        for one in written:
            source = sources[one.SourceImageSequence[0].ReferencedSOPInstanceUID]
            assert one.ImagePositionPatient == pytest.approx(list(source.ImagePositionPatient), abs=1e-5)
            assert (one.StudyInstanceUID, one.FrameOfReferenceUID) == (
                source.StudyInstanceUID,
                source.FrameOfReferenceUID,
            )
        assert len({one.SOPInstanceUID for one in written} - set(sources)) == 135
        undocumented = {one.keyword for one in written[0].iterall() if f"`{one.keyword}`" not in DOCS.read_text()}
        assert not undocumented


@pytest.mark.parametrize("position", ["HFS", "FFP"])
@pytest.mark.parametrize(("name", "scale"), [("ac", 1), ("ac", 1e-8), ("sct", 1)])
def test_simpleitk_and_dcm2niix_read_what_we_wrote(tmp_path, position, name, scale):
    def bed_positions_with_empty_ends(dataset, index):
        dataset.RescaleSlope = f"{[0.3, 1, 2][index % 3] * scale:g}"
        dataset.AcquisitionTime = "110200" if index < 3 else "110000"
        if index in (0, 5):
            dataset.PixelData = bytes(240)

    reposition(small_series(tmp_path / "nac"), position)
    edit_series(tmp_path / "nac", bed_positions_with_empty_ends)
    write_both(read_one(tmp_path / "nac"), tmp_path)
    written = read_one(tmp_path / name).volume()
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / name)))
    axes = tuple(map(triple, np.reshape(image.GetDirection(), (3, 3)).T[::-1]))
    grid = Grid(image.GetSize()[::-1], image.GetSpacing()[::-1], image.GetOrigin(), axes)
    assert_same_in_patient_space(Volume(sitk.GetArrayFromImage(image), grid, written.unit), written, rtol=1e-5)
    subprocess.run(
        [program("dcm2niix"), "-f", "read", "-o", tmp_path, tmp_path / name], check=True, capture_output=True
    )
    assert_same_in_patient_space(read_nifti(tmp_path / "read.nii", written.unit), written, rtol=1e-5)


def test_ohif_finds_the_same_suv_from_the_header_alone(tmp_path):
    if not (OHIF / "node_modules").is_dir():
        pytest.skip("run `npm ci --prefix tests/ohif_suv`")
    late = {"SeriesTime": "1500", "AcquisitionTime": "110500", "FrameReferenceTime": 360_000}
    midnight = {"RadiopharmaceuticalStartDateTime": None, "RadiopharmaceuticalStartTime": "2330", "SeriesTime": "0030"}
    variants = [
        {},
        {"PatientSex": "F"},
        {"DecayCorrection": "ADMIN"},
        {"DecayCorrection": "NONE"},
        {"Units": "GML"},
        late,
    ]
    variants += [{"PatientWeight": 70000, "RadionuclideTotalDose": 300}, midnight | {"AcquisitionTime": "0030"}]
    sources = [read_one(small_series(tmp_path / f"{n}" / "nac", **variant)) for n, variant in enumerate(variants)]
    sources.append(read_one(small_series(tmp_path / "x", PatientWeight=None)).supplied_with(Supplied(weight_kg=90)))
    written = []
    for number, source in enumerate(sources):
        write_both(source, tmp_path / str(number))
        written.append(datasets(tmp_path / str(number) / "ac"))
    request = json.dumps([list(map(ohif_metadata, series)) for series in written])
    reply = subprocess.run(
        [program("node"), OHIF / "factors.js"], input=request, capture_output=True, text=True, check=True
    )
    for source, series, factors in zip(sources, written, json.loads(reply.stdout), strict=True):
        suv = [one.pixel_array * float(one.RescaleSlope) * factor for one, factor in zip(series, factors, strict=True)]
        np.testing.assert_allclose(suv, source.suv().array, rtol=1e-3)


def ohif_metadata(dataset):
    elements = [*dataset, *dataset.RadiopharmaceuticalInformationSequence[0]]
    metadata = {one.keyword: str(one.value) for one in elements if one.VR in ("CS", "DA", "DT", "TM")}
    metadata |= {one.keyword: float(one.value) for one in elements if one.VR == "DS" and one.VM == 1}
    return metadata | {"CorrectedImage": list(dataset.CorrectedImage)}


@pytest.mark.parametrize(
    ("character_set", "encoded", "name"),
    [
        ("ISO_IR 100", b"M\xfcller^J\xf6rg ", "Müller^Jörg"),
        ("ISO_IR 192", "Wang^XiaoDong=王^小東".encode(), "Wang^XiaoDong=王^小東"),
        (["", "ISO 2022 IR 87"], b"Yamada^Tarou=\x1b$B;3ED\x1b(B^\x1b$BB@O:\x1b(B", "Yamada^Tarou=山田^太郎"),
        (["", "ISO 2022 IR 149"], b"Hong^Gildong=\x1b$)C\xfb\xf3^\x1b$)C\xd1\xce\xd4\xd7", "Hong^Gildong=洪^吉洞"),
        ("ISO_IR 144", b"\xbb\xee\xda\xe1", "Люкс"),
        ("ISO_IR 192", b"M\xfcller", "Müller"),
        (["ISO 2022 IR 13", "ISO 2022 IR 87"], b"\xd4\xcf^\xc0=\x1b$B;3ED\x1b(J^\x1b$B$^\x1b(J", "ﾔﾏ^ﾀ=山田^ま"),
        (None, b"M\xfcller", "Müller"),
        (None, b"M\xc3\xbcller ", "Müller"),
    ],
)
def test_names_survive(tmp_path, character_set, encoded, name):
    placeholder = "X" * (len(encoded) + len(encoded) % 2)
    for path in small_series(tmp_path / "nac", SpecificCharacterSet=character_set, PatientName=placeholder).iterdir():
        path.write_bytes(path.read_bytes().replace(placeholder.encode(), encoded.ljust(len(placeholder))))
    write_both(read_one(tmp_path / "nac"), tmp_path)
    for output in ("ac", "sct"):
        assert name in subprocess.check_output([program("dcmdump"), tmp_path / output / "0001.dcm"], encoding="utf-8")


def test_what_is_copied_dropped_and_declared(tmp_path, recwarn):
    odd = {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyID": "18 characters long", "SeriesNumber": -4}
    small_series(tmp_path / "nac", PatientAddress="1 Main Street", **odd)
    edit_series(tmp_path / "nac", lambda dataset, _: add_private(dataset, 0x7053, "Philips", 0, "DS", "0.1"))
    recwarn.clear()
    write_both(read_one(tmp_path / "nac"), tmp_path)
    assert not recwarn
    for name in ("ac", "sct"):
        one = datasets(tmp_path / name)[0]
        assert (one.PatientSex, one.PatientBirthDate, one.StudyID) == ("U", "00000000", "18 characters long")
        assert "PatientAddress" not in one and not any(element.is_private for element in one.iterall())
        assert one.SeriesDescription.startswith("SYNTHETIC, NOT FOR DIAGNOSIS") and one.SyntheticData == "YES"
        model = one.ContributingEquipmentSequence[-1]
        assert model.PurposeOfReferenceCodeSequence[0].CodeValue == "109100"
        assert (model.ManufacturerModelName, list(model.SoftwareVersions)) == ("tiny", ["1", "a" * 64])
        edit_series(tmp_path / name, Manufacturer="Router", SeriesDescription="Renamed")
        assert find_series([tmp_path / name]).series[0].kind is Kind.OWN


@pytest.mark.parametrize("position", ["HFS", "HFP"])
def test_the_ct_at_512(tmp_path, position):
    reposition(small_series(tmp_path / "nac", shape=(20, 10, 12)), position)
    ct = write_both(read_one(tmp_path / "nac"), tmp_path, matrix=512)["sct"]
    one, read = datasets(tmp_path / "sct")[0], read_one(tmp_path / "sct").volume()
    assert (one.Rows, one.Columns, one.KVP, one.PatientPosition, one.ReconstructionDiameter) == (
        512,
        512,
        120,
        position,
        60,
    )
    np.testing.assert_allclose(
        read.grid.position_mm((9.5, 255.5, 255.5)), ct.grid.position_mm((9.5, 4.5, 5.5)), atol=1e-4
    )
    np.testing.assert_allclose(read.array, resample(ct, read.grid).array, atol=0.6)
    assert errors_of_dciodvfy(tmp_path / "sct") == []
