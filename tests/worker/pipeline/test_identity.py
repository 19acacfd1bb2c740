from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from pydicom import uid

from petac_imaging.dicom.writing.derived import Derivation, write_corrected_pet
from petac_worker.pipeline.identity import result_key
from tests.support.scans import read_one, set_attributes

MODEL = SimpleNamespace(card=SimpleNamespace(sha256="ab" * 32))
HEADER = {
    "SOPClassUID": uid.PositronEmissionTomographyImageStorage,
    "Modality": "PT",
    "PatientName": "Doe^Jane",
    "PatientID": "4711",
    "PatientWeight": 70,
    "StudyInstanceUID": "1.2.3",
    "SeriesInstanceUID": "1.2.3.4",
    "FrameOfReferenceUID": "1.2.3.5",
    "SeriesDate": "20250101",
    "SeriesTime": "110000",
    "AcquisitionDate": "20250101",
    "AcquisitionTime": "110000",
    "ActualFrameDuration": 120_000,
    "Units": "BQML",
    "CorrectedImage": ["DECY"],
    "DecayCorrection": "START",
    "RadionuclideTotalDose": 300e6,
    "RadionuclideHalfLife": 6586.2,
    "RadiopharmaceuticalStartTime": "100000",
    "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
    "PixelSpacing": [4, 4],
    "RescaleSlope": 2,
    "RescaleIntercept": 0,
}


def series_in(folder, syntax=uid.ExplicitVRLittleEndian, instance_root="1.2.3.4", **changes):
    """Written by pydicom alone, so that only a change in the identity can move the pinned UID."""
    folder.mkdir()
    for index, values in enumerate(np.arange(48, dtype=np.uint16).reshape(3, 4, 4)):
        dataset = pydicom.Dataset()
        dataset.RadiopharmaceuticalInformationSequence = [pydicom.Dataset()]
        dataset.set_pixel_data(values, "MONOCHROME2", 16)
        own = {"SOPInstanceUID": f"{instance_root}.{index}", "ImagePositionPatient": [0, 0, 3 * index]}
        set_attributes(dataset, HEADER | own | changes)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(folder / str(index), enforce_file_format=True)
    return read_one(folder)


def key_of(series, **options):
    return result_key(series, series.volume(), MODEL, None, **options)


def test_the_uids_of_one_result_are_pinned(tmp_path):
    """If this fails, a scan that is sent again after an upgrade adds a series. Raise a version if that is meant."""
    series = series_in(tmp_path / "scan")
    written = write_corrected_pet(series.volume(), series, Derivation(key_of(series), "", "", ""), tmp_path / "ac")
    first = pydicom.dcmread(written.paths[0])
    assert first.SeriesInstanceUID == "2.25.281952993227119475258477762436708151307"
    assert first.SOPInstanceUID == "2.25.51806962717273696864098532831000876379"


def test_whatever_a_reader_would_see_changes_the_key(tmp_path):
    changes = {
        "PatientName": "Roe^Jane",
        "PatientID": "4712",
        "IssuerOfPatientID": "CLINIC",
        "PatientBirthDate": "19700101",
        "PatientSex": "F",
        "PatientSize": 1.7,
        "PatientWeight": 91,
        "AccessionNumber": "A1",
        "StudyInstanceUID": "1.2.4",
        "FrameOfReferenceUID": "1.2.3.6",
        "RadionuclideTotalDose": 310e6,
        "RadiopharmaceuticalStartTime": "100500",
        "RescaleSlope": 3,
        "PixelSpacing": [5, 5],
    }
    keys = [key_of(series_in(tmp_path / keyword, **{keyword: value})) for keyword, value in changes.items()]
    assert len({key_of(series_in(tmp_path / "unchanged")), *keys}) == len(changes) + 1


@pytest.mark.parametrize(
    "packaging",
    [
        {"syntax": uid.ImplicitVRLittleEndian},
        {"syntax": uid.DeflatedExplicitVRLittleEndian},
        {"instance_root": "1.2.9"},
        {"PatientName": "Doe^Jane^^^", "PatientWeight": "70.000", "RetrieveAETitle": "PACS"},
    ],
)
def test_packaging_leaves_the_key_alone(tmp_path, packaging):
    assert key_of(series_in(tmp_path / "other", **packaging)) == key_of(series_in(tmp_path / "plain"))


def test_a_key_that_another_has_followed_is_never_used_again(tmp_path):
    right, wrong = series_in(tmp_path / "right"), series_in(tmp_path / "wrong", PatientID="1")
    delivered = []
    for series in (right, right, wrong, right, right, wrong):
        delivered.append(key_of(series, delivered_keys=delivered))
    assert [delivered.index(key) for key in delivered] == [0, 0, 2, 3, 3, 5]
