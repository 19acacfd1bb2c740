"""What the header tells a model of the tracer and the acquisition."""

import pydicom
import pytest

from petac_imaging.dicom import choose_one, find_series


@pytest.fixture
def facts_with(shared_data, tmp_path):
    """The facts of one slice of the real NAC, with some elements changed. None removes one."""

    def read(tracer=None, **elements):
        image = pydicom.dcmread(min((shared_data / "acrin-042" / "nac").iterdir()))
        for keyword, value in {"NumberOfSlices": None, "CollimatorType": "NONE", **elements}.items():
            setattr(image, keyword, value)
        if tracer:
            image.RadiopharmaceuticalInformationSequence[0].Radiopharmaceutical = tracer
        second = image.copy()
        image.save_as(tmp_path / "1")
        second.SOPInstanceUID = "1.2.3"
        second.ImagePositionPatient = [*image.ImagePositionPatient[:2], image.ImagePositionPatient[2] + 3]
        second.save_as(tmp_path / "2")
        return choose_one(find_series([tmp_path])).facts

    return read


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        *((method, True) for method in ("PSF+TOF 3i21s", "OSEM3D+TOF 2i21s", "VPFXS", "QCFX", "BLOB-OS-TF")),
        *((method, False) for method in ("PSF 3i21s", "OSEM3D 3i21s", "VPHD", "3D-RAMLA", "OSEM non-TOF")),
        *((method, None) for method in ("OSEM", "3D IR", "")),
    ],
)
def test_time_of_flight_is_read_from_each_vendors_name_for_it(facts_with, method, expected):
    assert facts_with(ReconstructionMethod=method).time_of_flight is expected


def test_a_scan_with_septa_has_no_time_of_flight(facts_with):
    facts = facts_with(CollimatorType="RING")
    assert (facts.septa, facts.time_of_flight) == (True, False)


@pytest.mark.parametrize(("listed", "expected"), [(["DECY", "SCAT"], True), (["DECY", "RAN"], False), (None, None)])
def test_scatter_correction_is_unknown_only_where_no_correction_is_listed(facts_with, listed, expected):
    assert facts_with(CorrectedImage=listed).scatter_corrected is expected


@pytest.mark.parametrize(
    ("name", "tracer"),
    [("Ga68 DOTA-TATE", "somatostatin"), ("DOTATOC", "somatostatin"), ("FAPI-46", "FAPI"), ("PSMA-1007", "PSMA")],
)
def test_a_typed_name_wins_over_the_code_for_fdg(facts_with, name, tracer):
    assert facts_with(tracer=name).tracer == tracer
