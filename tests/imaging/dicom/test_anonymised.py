"""After an anonymiser's edits, the SUV is right or absent, and a result holds no time that would give a false one."""

import copy
import math
import shutil
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pydicom
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from petac_imaging.dicom import Supplied
from petac_imaging.dicom.writing.derived import Derivation, write_corrected_pet
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit, mapped
from tests.support.repackaging import add_private
from tests.support.scans import edit_series, read_one, set_attributes, small_series

HALF_LIFE_S = 6586.2
TIME, DATE_TIME = "RadiopharmaceuticalStartTime", "RadiopharmaceuticalStartDateTime"
PUBLIC = ("Study", "Series", "Acquisition", "Content")


def scan_times(date, time):
    return {f"{prefix}Time": time for prefix in PUBLIC} | ({f"{prefix}Date": date for prefix in PUBLIC} if date else {})


def without_private(dataset, _):
    dataset.remove_private_tags()


def spare_bytes(dataset, _):
    dataset.PixelData += bytes(4)


# Each edit, and whether the SUV survives it.
EDITS = {
    "zeroed": (without_private, scan_times("00010101", "000000"), False),
    "shifted, private kept": (None, scan_times("19590215", "005947"), True),
    "one constant": (without_private, scan_times(None, "001000") | {TIME: "001000", DATE_TIME: None}, False),
    "a constant that fits the injection": (without_private, scan_times("20000101", "103000"), False),
    "series time": (without_private, {"SeriesTime": "094500"}, True),
    "spare bytes": (spare_bytes, {}, True),
}


def highest_suv(series):
    try:
        return series.suv().array.max()
    except Refusal as refusal:
        assert refusal.code == "no_suv"
        return None


def factor_of_a_viewer(source, folder, pet=None):
    """Write a result, and return the SUV factor by the rule that viewers follow: from SeriesTime, unless it is late."""
    written = write_corrected_pet(pet or source.volume(), source, Derivation("key", "tiny", "1", "a" * 64), folder)
    slices = [pydicom.dcmread(path, stop_before_pixels=True) for path in written.paths]
    first, drug = slices[0], slices[0].RadiopharmaceuticalInformationSequence[0]
    if not any(keyword in drug for keyword in (TIME, DATE_TIME, "RadionuclideTotalDose")):
        return None
    moment = pydicom.valuerep.DT
    start = moment(first.SeriesDate + first.SeriesTime)
    assert start == min(moment(one.AcquisitionDate + one.AcquisitionTime) for one in slices)
    assert drug[DATE_TIME].value.endswith(drug[TIME].value)
    left = 0.5 ** ((start - moment(drug[DATE_TIME].value)).total_seconds() / drug.RadionuclideHalfLife)
    return 1000 * first.PatientWeight / (drug.RadionuclideTotalDose * left)


@pytest.mark.parametrize("name", EDITS)
def test_edits_of_the_real_exam(shared_data, tmp_path, name):
    change, attributes, survives = EDITS[name]
    edit_series(shutil.copytree(shared_data / "acrin-042" / "ac", tmp_path / "ac"), change, **attributes)
    series = read_one(tmp_path / "ac")
    assert highest_suv(series) == (pytest.approx(51.09, abs=0.005) if survives else None)
    assert factor_of_a_viewer(series, tmp_path / "out") == (pytest.approx(4.2111e-4, rel=1e-4) if survives else None)
    assert highest_suv(series.supplied_with(Supplied(uptake_min=158.783))) == pytest.approx(51.09, abs=0.005)


INJECTED, SCANNED = datetime(2025, 3, 7, 8, 41), datetime(2025, 3, 7, 9, 59, 47)
RIGHT = 70_000 / (300e6 * 0.5 ** ((SCANNED - INJECTED).total_seconds() / HALF_LIFE_S))
STYLES = ("older GE", "GE", "Siemens", "Philips")
SCAN_FIELDS, INJECTION_FIELDS = ("Series", "Acquisition", "private scan"), (TIME, DATE_TIME, "private injection")


def true_times(style, private):
    times = {"Study": SCANNED - timedelta(minutes=4), "Series": SCANNED, "Acquisition": SCANNED}
    times |= {"Content": SCANNED + timedelta(minutes=5), TIME: INJECTED}
    times |= {} if style == "older GE" else {DATE_TIME: INJECTED}
    times |= {"private scan": SCANNED} if private and style != "Philips" else {}
    return times | ({"private injection": INJECTED} if private and "GE" in style else {})


def dress(dataset, bed, style, times, edit=lambda field, moment: moment):
    """Give a slice the times of a bed position of 240 s, as that scanner writes them, each passed through `edit`."""
    began_s, rate = 243 * bed, math.log(2) / HALF_LIFE_S
    mean_s = began_s + math.log(rate * 240 / (1 - math.exp(-rate * 240))) / rate
    attributes = {
        "Manufacturer": style.removeprefix("older "),
        "ActualFrameDuration": 240_000,
        "FrameReferenceTime": f"{1000 * (began_s if 'GE' in style else mean_s):.1f}",
        "DecayFactor": 1 if style == "Philips" else f"{math.exp(rate * mean_s):.5f}",
        DATE_TIME: None,
    }
    for field, moment in times.items():
        later = field == "Content" or (field == "Acquisition" and style != "older GE")
        moment = edit(field, moment + timedelta(seconds=began_s * later))
        date, time = (f"{moment.year:04}{moment:%m%d}", f"{moment:%H%M%S}") if moment else ("", "")
        if field in PUBLIC:
            attributes |= {f"{field}Date": date, f"{field}Time": time}
        elif field in (TIME, DATE_TIME):
            attributes[field] = time if field == TIME else date + time
        elif style == "Siemens":
            add_private(dataset, 0x71, "SIEMENS MED PT", 0x22, "DT", date + time)
        else:
            add_private(dataset, 0x09, "GEMS_PETD_01", 0x0D if field == "private scan" else 0x3B, "DT", date + time)
    set_attributes(dataset, attributes)


def phantom(folder, style="older GE", unit=Unit.BQ_PER_ML, private=True):
    small_series(folder, "ac" if unit is Unit.BQ_PER_ML else "nac", unit, (3, 8, 8))
    edit_series(folder, lambda dataset, bed: dress(dataset, bed, style, true_times(style, private)))
    return folder


@pytest.mark.parametrize("unit", [Unit.BQ_PER_ML, Unit.PROPORTIONAL])
@pytest.mark.parametrize("name", EDITS)
def test_edits_of_a_phantom_also_where_a_calibration_scales_it(tmp_path, name, unit):
    change, attributes, survives = EDITS[name]
    edit_series(phantom(tmp_path / "in", unit=unit), change, **attributes)
    series, expected = read_one(tmp_path / "in"), pytest.approx(RIGHT) if survives else None
    scaled = mapped(series.volume(), lambda values: 3 * values, Unit.BQ_PER_ML)
    assert series.facts.suv_factor == expected
    assert factor_of_a_viewer(series, tmp_path / "out", scaled) == expected


@pytest.mark.parametrize(("share", "believed"), [(1.15, True), (1.25, False)])
def test_a_result_that_holds_more_than_the_dose_gives_no_suv(tmp_path, share, believed):
    series = read_one(phantom(tmp_path / "in", unit=Unit.PROPORTIONAL))
    nac = series.volume()
    scale = share * (70_000 / RIGHT) / (nac.array.sum() * nac.grid.voxel_ml)
    pet, expected = (
        mapped(nac, lambda values: scale * values, Unit.BQ_PER_ML),
        pytest.approx(RIGHT) if believed else None,
    )
    assert factor_of_a_viewer(series, tmp_path / "out", pet) == expected
    assert series.held_against(pet).facts.suv_factor == expected


def test_a_shift_that_only_the_activity_shows(shared_data, tmp_path):
    """A real whole body, with two thirds of the dose in the image, seems to be scanned two hours later."""
    later = {"StudyTime": "131711", "SeriesTime": "132011", "AcquisitionTime": "132011", "ContentTime": "132421"}
    edit_series(shutil.copytree(shared_data / "corrected-pet" / "sts-001-whole-body", tmp_path / "ac"), **later)
    with pytest.raises(Refusal, match=r"no SUV.*0018,1074.*leave 137 MBq.*image holds 193 MBq"):
        read_one(tmp_path / "ac").suv()


def shifted(by):
    return lambda moment: moment + by


def at(clock):
    return lambda moment: datetime.combine(moment, clock)


dates = st.sampled_from([datetime(1, 1, 1), datetime(1900, 1, 1), datetime(2025, 3, 6), datetime(9999, 12, 31)])
shifts = st.builds(timedelta, st.sampled_from([0, 0, 1, -1, -365, 23]), hours=st.integers(-12, 12))
operations = st.one_of(
    st.just(lambda moment: None),
    st.just(at(datetime.min.time())),
    st.times().map(lambda clock: at(clock.replace(microsecond=0))),
    st.sampled_from([8, 9, 11, 12]).map(lambda hour: at(datetime.min.time().replace(hour))),
    dates.map(lambda day: lambda moment: datetime.combine(day, moment.time())),
    dates.map(lambda day: lambda moment: day),
    shifts.map(shifted),
    st.sampled_from([-1, 1, 2]).map(lambda hours: shifted(timedelta(hours=hours))),
)
fields = st.sets(st.sampled_from(sorted({*PUBLIC, *SCAN_FIELDS, *INJECTION_FIELDS})), min_size=1)


def leaves_no_trace(times, edited, operation):
    """Whether an edit gives the header of another true exam: one whose uptake time is different, but usual.

    That is so where it moves every time of the injection against every time of the scan. A private time of the
    injection is then no help, and SeriesTime none if it ends up later than the acquisition, as in a re-saved series.
    """
    new = {field: operation(moment) if field in edited else moment for field, moment in times.items()}
    clocks = {field: moment - datetime.combine(moment, moment.min.time()) for field, moment in new.items() if moment}
    if "Acquisition" in clocks and clocks.get("Series", timedelta.min) > clocks["Acquisition"]:
        del clocks["Series"]
    uptakes_min = {
        (clocks[scan] - clocks[injection]).total_seconds() % 86_400 / 60
        for scan in set(SCAN_FIELDS) & set(clocks)
        for injection in set(INJECTION_FIELDS) & set(clocks)
    }
    true_min = (SCANNED - INJECTED).total_seconds() / 60
    return true_min not in uptakes_min and any(15 <= minutes <= 240 for minutes in uptakes_min)


@pytest.fixture(scope="module")
def slices(tmp_path_factory):
    folder = small_series(tmp_path_factory.mktemp("slices"), "ac", shape=(2, 2, 2))
    return [pydicom.dcmread(path) for path in sorted(folder.iterdir())]


def read_edited(slices, style, times, edited, operation, **attributes):
    with TemporaryDirectory() as scratch:
        for bed, dataset in enumerate(copy.deepcopy(slices)):
            dress(dataset, bed, style, times, lambda field, moment: operation(moment) if field in edited else moment)
            set_attributes(dataset, attributes)
            dataset.save_as(Path(scratch, str(bed)))
        return read_one(Path(scratch)).facts.suv_factor


@settings(max_examples=400)
@given(st.sampled_from(STYLES), st.booleans(), fields, operations, st.sampled_from(["START", "START", "NONE"]))
def test_after_any_traceable_edit_the_suv_is_right_or_absent(slices, style, private, edited, operation, decay):
    times = true_times(style, private)
    assume(not leaves_no_trace(times, edited, operation))
    factor = read_edited(slices, style, times, edited, operation, DecayCorrection=decay)
    assert factor is None or factor == pytest.approx(RIGHT, rel=0.02)


@given(st.sampled_from(STYLES), st.booleans(), fields, dates, shifts)
def test_the_suv_survives_any_edit_of_dates_and_a_shift_of_all_public_times(slices, style, private, edited, day, shift):
    times = true_times(style, private)
    assert read_edited(slices, style, times, edited, lambda one: datetime.combine(day, one.time())) == pytest.approx(
        RIGHT
    )
    assert read_edited(slices, style, times, {*PUBLIC, TIME, DATE_TIME}, shifted(shift)) == pytest.approx(RIGHT)
