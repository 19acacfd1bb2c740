"""Expected factors are worked out here from the formulas, for 70 kg and 300 MBq given an hour before the scan."""

import numpy as np
import pytest
from pydicom import Dataset
from scipy.integrate import quad

from petac_imaging.dicom import Supplied
from petac_imaging.refusal import Refusal
from tests.support.repackaging import add_private, transcode
from tests.support.scans import edit_series, read_one, small_series, small_volume

HALF_LIFE_S = 6586.2
SHAPE = (2, 2, 2)
TIME, DATE_TIME = "RadiopharmaceuticalStartTime", "RadiopharmaceuticalStartDateTime"
RESAVED = {"SeriesTime": "130000"}
NO_OFFSET = {"FrameReferenceTime": 0, "DecayFactor": 1}
SERIES_ALONE = {"SeriesTime": "104500", "DecayFactor": 1}  # in doubt, unless a private time seconds it
GE, SIEMENS = (0x09, "GEMS_PETD_01", 0x0D, "DT"), (0x71, "SIEMENS MED PT", 0x22, "DT")
PHILIPS = (0x7053, "Philips PET Private Group")


def factor(minutes=60, half_life_s=HALF_LIFE_S):
    return 70_000 / (300e6 * 0.5 ** (60 * minutes / half_life_s))


def nuclide(meaning):
    code = Dataset()
    code.CodeMeaning = meaning
    return {"RadionuclideCodeSequence": [code]}


def series_with(folder, *private, **attributes):
    small_series(folder, "ac", shape=SHAPE, **attributes)
    for element in private:
        edit_series(folder, lambda dataset, _, element=element: add_private(dataset, *element))
    return read_one(folder)


def assert_factor(series, expected):
    expected = small_volume(SHAPE).array * np.reshape(expected, (-1, 1, 1))
    np.testing.assert_allclose(series.suv().array, expected, rtol=2e-5, atol=2e-5 * expected.max())


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, factor()),
        ({"RadionuclideTotalDose": 300}, factor()),
        ({"PatientWeight": 70000}, factor()),
        ({"RadionuclideHalfLife": 109.77}, factor()),
        ({"RadionuclideHalfLife": None}, factor()),
        ({"RadionuclideHalfLife": 4057.7} | nuclide("Ga68"), factor(60, 4057.7)),
        ({"DecayCorrection": "ADMIN"}, factor(0)),
        ({"DecayCorrection": "ADMIN", TIME: None, DATE_TIME: None}, factor(0)),
        ({TIME: None}, factor()),
        ({DATE_TIME: None}, factor()),
        ({DATE_TIME: "20250101"}, factor()),
        ({DATE_TIME: "20250101000000"}, factor()),
        ({DATE_TIME: "20241209100000"}, factor()),
        ({DATE_TIME: "20250102100000", TIME: None}, factor()),
        ({DATE_TIME: "20250101090000+0000"}, factor()),
        ({DATE_TIME: "20250101090000+0000", TIME: None, "TimezoneOffsetFromUTC": "+0100"}, factor()),
        ({DATE_TIME: None, TIME: "2330", "SeriesTime": "0030", "AcquisitionTime": "0030"}, factor()),
        ({DATE_TIME: None, "SeriesDate": None, "AcquisitionDate": None, "StudyDate": None}, factor()),
        ({DATE_TIME: "20241228110000", "RadionuclideHalfLife": 282276} | nuclide("89Zr"), factor(5760, 282276)),
        ({"SeriesTime": "105000"}, factor()),
        ({"SeriesTime": "105000", "FrameReferenceTime": 659_937, "DecayFactor": 1.07192}, factor(50)),
        (RESAVED | {"FrameReferenceTime": None}, factor()),
        ({"AcquisitionTime": None}, factor()),
        ({"SeriesTime": "1000", "FrameReferenceTime": 3_659_937, "DecayFactor": 1.46987}, factor(0)),
        ({"DecayCorrectionDateTime": "20250101100000"}, factor(0)),
        ({TIME: "1100", DATE_TIME: None, "StudyTime": "1050", "RadionuclideHalfLife": 75.45} | NO_OFFSET, factor(0)),
        ({"SeriesTime": "093000"}, factor()),
        ({"SeriesDate": "20250102", "SeriesTime": "103000"}, factor()),
        (RESAVED | {"AcquisitionTime": "110500", "FrameReferenceTime": 359_937}, factor()),
        (RESAVED | {"AcquisitionTime": "110500", "FrameReferenceTime": 300_000, "Manufacturer": "GEMS"}, factor()),
    ],
)
def test_bq_per_ml(tmp_path, attributes, expected):
    assert_factor(series_with(tmp_path, **attributes), expected)


@pytest.mark.parametrize("element", [GE, SIEMENS])
@pytest.mark.parametrize(
    ("stated", "minutes"),
    [("20250101104500", 45), ("20241209104500.00", 45), ("20250101080000", 60), ("20250101150000", 60), ("", 60)],
)
def test_a_vendors_private_time_counts_where_it_makes_sense(tmp_path, element, stated, minutes):
    series_with(tmp_path, (*element, stated), **(SERIES_ALONE if minutes == 45 else {}))
    transcode(tmp_path, "implicit")
    assert_factor(read_one(tmp_path), factor(minutes))


def test_ges_private_injection_time_raises_a_doubt_unless_the_public_one_is_that_of_the_assay(tmp_path):
    injected, assayed = (
        (*GE[:2], offset, "DT", f"20250101{time}") for offset, time in ((0x3B, "1010"), (0x39, "1000"))
    )
    assert series_with(tmp_path / "a", injected).facts.suv_factor is None
    assert_factor(series_with(tmp_path / "b", injected, assayed), factor())


def test_a_private_element_is_found_by_its_creator(tmp_path):
    another = (0x09, "SOMEONE ELSE", 0x0D, "DT", "20250101101000")
    assert_factor(series_with(tmp_path / "a", another, Manufacturer="GE MEDICAL SYSTEMS"), factor())
    assert_factor(series_with(tmp_path / "b", another, (*GE, "20250101104500"), **SERIES_ALONE), factor(45))


def test_without_decay_correction_each_slice_decays_to_its_own_time_even_past_midnight(tmp_path):
    series_with(tmp_path, DecayCorrection="NONE", ActualFrameDuration=600_000, **{TIME: "2255", DATE_TIME: None})
    edit_series(tmp_path, lambda dataset, index: setattr(dataset, "AcquisitionTime", ["2355", "0005"][index]))
    mean_decay = quad(lambda seconds: 0.5 ** (seconds / HALF_LIFE_S), 0, 600)[0] / 600
    assert_factor(read_one(tmp_path), [factor(60) / mean_decay, factor(70) / mean_decay])


def test_bed_positions_that_share_one_acquisition_time_are_timed_by_their_reference_times(tmp_path):
    series_with(tmp_path, DecayCorrection="NONE", ActualFrameDuration=1, StudyTime="1055")
    edit_series(tmp_path, lambda dataset, index: setattr(dataset, "FrameReferenceTime", [300_000, 0][index]))
    assert_factor(read_one(tmp_path), [factor(65), factor(60)])


BMI = 70 / 1.75**2


@pytest.mark.parametrize(
    ("suv_type", "sex", "mass_kg"),
    [
        (None, "", 70),
        ("BW", "", 70),
        ("LBM", "M", 57.8),
        ("LBM", "F", 51.22),
        ("LBMJAMES128", "M", 56.52),
        ("LBMJAMES128", "O", (56.52 + 51.22) / 2),
        ("LBMJANMA", "M", 9270 * 70 / (6680 + 216 * BMI)),
        ("LBMJANMA", "F", 9270 * 70 / (8780 + 244 * BMI)),
        ("IBW", "M", 72.38),
        ("IBW", "F", 66.43),
    ],
)
@pytest.mark.parametrize("height", [1.75, 175])
def test_suv_of_other_types(tmp_path, suv_type, sex, mass_kg, height):
    assert_factor(
        series_with(tmp_path, Units="GML", SUVType=suv_type, PatientSex=sex, PatientSize=height), 70 / mass_kg
    )


def test_suv_by_body_surface(tmp_path):
    assert_factor(series_with(tmp_path, Units="CM2ML"), 70_000 / 18_481.4)


@pytest.mark.parametrize(("suv", "activity", "expected"), [("0.002", "0", 0.002), ("0", "3", 3 * factor())])
def test_philips_counts(tmp_path, suv, activity, expected):
    assert_factor(
        series_with(tmp_path, (*PHILIPS, 0, "DS", suv), (*PHILIPS, 9, "DS", activity), Units="CNTS"), expected
    )


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"PatientWeight": None}, r"PatientWeight \(0010,1030\) is missing.*--weight-kg"),
        ({"PatientWeight": 0, "RadionuclideTotalDose": 0}, "0010,1030.*0018,1074.*--weight-kg and --dose-mbq"),
        ({"RadionuclideTotalDose": 300_000}, "0018,1074.*no likely dose"),
        ({TIME: None, DATE_TIME: None}, "0018,1072.*--injection-time"),
        ({TIME: "120000", DATE_TIME: None}, "0018,1072.*does not fit a scan at 11:00"),
        ({DATE_TIME: None, "RadionuclideHalfLife": 282276} | nuclide("Zr-89"), "0018,1078.*lasts for days"),
        ({"RadiopharmaceuticalInformationSequence": None}, "0018,1074.*0018,1075"),
        (SERIES_ALONE, "in doubt.*10:45 by SeriesTime.*11:00 by FrameReferenceTime.*--uptake-min"),
        ({TIME: "10", DATE_TIME: "2025010110"}, "0018,1072"),
        (
            {DATE_TIME: "20250101100000", "RadionuclideHalfLife": 282276} | nuclide("Zr-89"),
            "720 min to 10 days",
        ),
        ({"DecayCorrection": None}, "0054,1102"),
        ({"DecayCorrection": "NONE", "ActualFrameDuration": None}, "0018,1242"),
        (RESAVED | {"FrameReferenceTime": None, "DecayFactor": None}, "0008,0031"),
        ({"Units": "PROPCNTS", "DoseCalibrationFactor": 124}, "0054,1001.*PROPCNTS"),
        ({"Units": "CNTS"}, "0054,1001.*CNTS"),
        ({"Units": "GML", "SUVType": "LBM", "PatientSex": ""}, "0010,0040"),
        ({"Units": "CM2ML", "PatientSize": None}, "0010,1020.*--height-m"),
    ],
)
def test_nothing_is_defaulted_yet_the_volume_can_be_read(tmp_path, attributes, words):
    series = series_with(tmp_path, **attributes)
    with pytest.raises(Refusal, match=f"Series 3 .* has no SUV.*{words}"):
        series.suv()
    assert series.volume().array.any()


def test_a_user_supplies_what_is_missing(tmp_path):
    series = series_with(tmp_path, PatientWeight=0, RadionuclideTotalDose=None, **{TIME: None, DATE_TIME: None})
    assert_factor(series.supplied_with(Supplied(weight_kg=35, dose_mbq=300, injection_time="10:15")), factor(45) / 2)


def test_a_supplied_weight_is_not_silently_ignored(tmp_path):
    with pytest.raises(Refusal, match="stored as SUV"):
        series_with(tmp_path, Units="GML").supplied_with(Supplied(weight_kg=80)).suv()


@pytest.mark.parametrize(
    "given",
    [
        {"weight_kg": 70000},
        {"dose_mbq": 3e8},
        {"weight_kg": np.nan},
        {"injection_time": "25:00"},
        {"uptake_min": -1},
        {"slices": 1},
        {"injection_time": "10:00", "uptake_min": 60},
    ],
)
def test_unlikely_supplied_values(given):
    with pytest.raises(Refusal, match="Give it"):
        Supplied(**given)


@pytest.mark.parametrize(
    ("attributes", "facts"),
    [
        ({"Radiopharmaceutical": "FDG -- fluorodeoxyglucose"}, {"tracer": "FDG", "nuclide": "F-18"}),
        ({"Radiopharmaceutical": "Fludeoxyglucose"} | nuclide("18F"), {"tracer": "FDG", "nuclide": "F-18"}),
        ({"Radiopharmaceutical": "18F-DCFPyL"}, {"tracer": "PSMA"}),
        ({"Radiopharmaceutical": "DOTATATE"} | nuclide("^68^Gallium"), {"tracer": "somatostatin", "nuclide": "Ga-68"}),
        ({"Radiopharmaceutical": "Unknown", "RadionuclideCodeSequence": []}, {"tracer": None, "nuclide": "F-18"}),
        ({"PatientAge": "018M"}, {"age_years": 1.5}),
        ({"PatientAge": None, "PatientBirthDate": "20170101"}, {"age_years": 8}),
        ({"PatientAge": "000Y", "PatientBirthDate": "19000101"}, {"age_years": None}),
    ],
)
def test_facts(tmp_path, attributes, facts):
    found = series_with(tmp_path, **attributes).facts
    assert {name: getattr(found, name) for name in facts} == facts


def test_the_reference_objects(shared_data):
    folders = sorted((shared_data / "suv-reference").glob("DRO_?_?"))
    assert len(folders) == 17
    for folder in folders:
        suv = read_one(folder).suv().array
        tolerance = 0.025 if folder.name == "DRO_2_3" else 0.005
        assert np.quantile(suv[suv > 0], [0, 0.5, 1]) == pytest.approx([0.2, 1, 4], abs=tolerance), folder.name


@pytest.mark.parametrize(
    ("name", "suv_factor", "highest"),
    [
        ("acrin-042/ac", 4.21110e-4, 51.09),
        ("corrected-pet/sts-001-whole-body", 2.42903e-4, 66.52),
        ("corrected-pet/qin-breast-0001-prone", 3.24570e-4, 20.65),
    ],
)
def test_real_series(shared_data, name, suv_factor, highest):
    series = read_one(shared_data / name)
    assert series.facts.suv_factor == pytest.approx(suv_factor, rel=1e-5)
    assert series.suv().array.max() == pytest.approx(highest, abs=0.005)
