"""What was injected, and when."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from petac_imaging.dicom.files.header import Header, time_of_day
from petac_imaging.dicom.suv.evidence import Evidence
from petac_imaging.dicom.suv.supplied import DOSE_MBQ, Supplied
from petac_imaging.dicom.suv.tracer import known_half_life_s, nuclide_of

DAY = timedelta(days=1)
# A scan may start just before the injection, and is over before all but a thousandth of the dose has decayed.
LEAD = timedelta(minutes=5)
_MAX_HALF_LIVES = 10
_DATE_TIME, _TIME = "RadiopharmaceuticalStartDateTime", "RadiopharmaceuticalStartTime"


@dataclass(frozen=True)
class Injection:
    dose_bq: float | None
    half_life_s: float | None
    time: datetime | None


def read_dose_bq(drug: Header, supplied: Supplied, evidence: Evidence) -> float | None:
    keyword, (low, high) = "RadionuclideTotalDose", DOSE_MBQ
    dose = drug.positive(keyword)
    if supplied.dose_mbq:
        evidence.use(keyword, f"{supplied.dose_mbq:g} MBq, supplied by the user")
        return supplied.dose_mbq * 1e6
    if dose is None:
        evidence.lack(keyword, option="--dose-mbq")
    elif low <= dose / 1e6 <= high:
        evidence.use(keyword, f"{dose / 1e6:g} MBq")
        return dose
    elif low <= dose <= high:  # Enhanced PET's unit, and some converters' too
        evidence.use(keyword, f"{dose:g}, taken as MBq")
        return dose * 1e6
    else:
        evidence.lack(keyword, f"is {dose:g}, which is no likely dose in Bq or MBq", "--dose-mbq")
    return None


def read_half_life_s(drug: Header, evidence: Evidence) -> float | None:
    keyword, nuclide = "RadionuclideHalfLife", nuclide_of(drug)
    stated_s, known_s = drug.positive(keyword), known_half_life_s(nuclide)
    if stated_s and known_s and abs(stated_s * 60 / known_s - 1) < 0.02:
        evidence.use(keyword, f"{stated_s:g}, taken as minutes")
        return stated_s * 60
    if stated_s and 1 <= stated_s < 1e10:
        evidence.use(keyword, f"{stated_s:g} s")
        return stated_s
    if known_s:
        evidence.use("RadionuclideCodeSequence", f"{nuclide}, whose half-life is {known_s:g} s")
    else:
        evidence.lack(keyword)
    return known_s


def read_injection_time(
    drug: Header, supplied: Supplied, scanned: datetime, half_life_s: float, evidence: Evidence
) -> datetime | None:
    """The first candidate that makes sense against the scan, since anonymisers shift some dates and not others."""
    stated = drug.date_time(_DATE_TIME)
    clock = time_of_day(supplied.injection_time) if supplied.injection_time else drug.time(_TIME)
    day = drug.date(_DATE_TIME)
    if stated and clock and not clock_of(stated):
        stated = None  # a date padded with zeros, not an injection at midnight
    # Without a date, a nuclide that lasts for days leaves the day of the injection open.
    same_day = _MAX_HALF_LIVES * half_life_s < 3 * DAY.total_seconds()
    candidates: list[tuple[str, datetime, str]] = []
    # A time in UTC cannot be compared with the scanner's clock unless the header gives the zone of that clock too.
    zone_unknown = drug.text(_DATE_TIME)[-5:-4] in ("+", "-") and not drug.text("TimezoneOffsetFromUTC")
    if stated and not supplied.injection_time and not (zone_unknown and clock is not None):
        candidates.append((_DATE_TIME, stated, ""))
    if clock is not None and (same_day or day):
        moment = day + clock if day and not same_day else _last_before(clock, scanned)
        candidates.append((_TIME, moment, ", supplied by the user" if supplied.injection_time else ""))
    if stated and same_day and not supplied.injection_time:
        candidates.append((_DATE_TIME, _last_before(clock_of(stated), scanned), ", its date being shifted"))
    for keyword, moment, how in candidates:
        if moment - scanned <= LEAD and (scanned - moment).total_seconds() <= _MAX_HALF_LIVES * half_life_s:
            evidence.use(
                keyword, f"{moment:%H:%M:%S}{how}, {(scanned - moment).total_seconds() / 60:.1f} min before the scan"
            )
            return moment
    if not same_day:
        evidence.lack(_DATE_TIME, "is missing or does not fit the scan, and this nuclide lasts for days")
    elif candidates:
        keyword, moment, _ = candidates[0]
        evidence.lack(keyword, f"is {moment:%H:%M}, which does not fit a scan at {scanned:%H:%M}", "--injection-time")
    else:
        evidence.lack(_TIME, "is missing", "--injection-time")
    return None


def clock_of(moment: datetime) -> timedelta:
    return moment - datetime(moment.year, moment.month, moment.day)


def _last_before(clock: timedelta, scanned: datetime) -> datetime:
    latest = scanned + LEAD
    return latest - (clock_of(latest) - clock) % DAY
