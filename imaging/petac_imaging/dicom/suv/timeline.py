"""Which of a header's times to believe. An SUV needs the interval from the injection to the decay reference.

Anonymisers zero times, set them to a constant or shift them, and seldom treat all elements alike. So every element
that states either end of the interval is a witness, and the interval is believed only if it is usual for the nuclide
and no witness offers another usual one. docs/conformance.md has the rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import combinations

from petac_imaging.dicom.files.frames import UNKNOWN_DAY, Frame
from petac_imaging.dicom.files.header import Header, Key, named, time_of_day
from petac_imaging.dicom.suv.decay import (
    DAY,
    ROUNDING,
    acquisition_times,
    beds_share_one_time,
    clock_of,
    declared_correction,
    implied_references,
    is_dynamic,
    on_nearest_day,
    series_time,
    tolerance,
)
from petac_imaging.dicom.suv.evidence import Evidence, Supplied
from petac_imaging.dicom.suv.tracer import EARLIEST_SCAN, radiopharmaceutical, usual_uptake

_DATE_TIME, _TIME = "RadiopharmaceuticalStartDateTime", "RadiopharmaceuticalStartTime"
_GE_INJECTION, _GE_ASSAY = ((0x0009, "GEMS_PETD_01", offset, "GE") for offset in (0x3B, 0x39))
_PRIVATE_REFERENCES = ((0x0009, "GEMS_PETD_01", 0x0D, "GE"), (0x0071, "SIEMENS MED PT", 0x22, "SIEMENS"))
_SET_UP = timedelta(minutes=30)  # the longest that a scanner opens a series before it acquires it
_STUDY_SKEW = timedelta(minutes=10)  # StudyTime may come from another computer's clock
_CONTENT_SKEW = timedelta(minutes=1)
_MAX_HALF_LIVES = 10


@dataclass(frozen=True)
class Timeline:
    """Times that are believed, all by one clock."""

    injected: datetime
    reference: datetime  # for DecayCorrection START the decay reference, otherwise the start of the scan
    acquired: Sequence[datetime | None]  # the start of each slice's acquisition


@dataclass(frozen=True)
class _Witness:
    key: Key
    moment: datetime
    how: str = ""

    def __str__(self) -> str:
        return f"{self.moment:%H:%M} by {named(self.key)}"


def read_timeline(
    header: Header, frames: Sequence[Frame], supplied: Supplied, half_life_s: float, evidence: Evidence
) -> Timeline | None:
    """Return the times if they can be believed. Otherwise note in `evidence` why not."""
    drug = radiopharmaceutical(header)
    shortest, longest = usual_uptake(drug, half_life_s)
    scan = _ScanTimes(header, frames, half_life_s, dates_count=longest > DAY / 2)
    if supplied.uptake_min is not None:
        return _from_uptake(scan, timedelta(minutes=supplied.uptake_min), half_life_s, evidence)
    if not scan.witnesses:
        evidence.lack("SeriesTime", f"and {named('AcquisitionTime')} are missing, or placeholders", "--uptake-min")
        return None
    injections = _injections(header, drug, supplied, scan)
    if not any(isinstance(one.key, str) for one in injections):
        if scan.dates_count:
            evidence.lack(_DATE_TIME, "is missing or zero, and this nuclide lasts for days", "--uptake-min")
        else:
            evidence.lack(_TIME, option="--injection-time")
        return None

    shortest = EARLIEST_SCAN if supplied.injection_time or is_dynamic(frames) else shortest
    fitting = {one: scan.usual_after(one.moment, shortest, longest) for one in injections}
    pairs = [(injection, reference) for injection, references in fitting.items() for reference in references]
    if not any(isinstance(injection.key, str) for injection, _ in pairs):
        first, scanned = injections[0], scan.witnesses[-1]
        usual = f"{_in_words(max(shortest, timedelta(0)))} to {_in_words(longest)}"
        fault = f"is {first.moment:%H:%M}, which does not fit a scan at {scanned} (usual are {usual} between them)"
        evidence.lack(first.key, fault, "--uptake-min")
        return None
    if not (believed := _on_two_clocks(pairs, scan) or _undisputed(fitting, scan)):
        named_times = ", ".join(map(str, [*injections[1:], *scan.witnesses]))
        fault = f"is {injections[0].moment:%H:%M}, and the other times leave the uptake time in doubt: {named_times}"
        evidence.lack(injections[0].key, fault, "--uptake-min")
        return None

    injection, reference = believed
    uptake = scan.between(injection.moment, reference.moment)
    minutes = uptake.total_seconds() / 60
    evidence.use(injection.key, f"{injection.moment:%H:%M:%S}{injection.how}, {minutes:.1f} min before the scan")
    evidence.use(reference.key, f"{reference.moment:%H:%M:%S}{reference.how}, the decay reference")
    return Timeline(reference.moment - uptake, reference.moment, scan.acquired_after(reference.moment))


def states_injection_time(drug: Header) -> bool:
    """Tell whether the injection has a time at all, believed or not."""
    return bool(drug.text(_TIME) or drug.text(_DATE_TIME))


class _ScanTimes:
    """The witnesses of the decay reference. Unless the nuclide lasts for days, only their times of day count."""

    def __init__(self, header: Header, frames: Sequence[Frame], half_life_s: float, dates_count: bool) -> None:
        self.dates_count = dates_count
        self.acquired = acquisition_times(frames)
        self.first = first = min(filter(None, self.acquired), default=None)
        self._tolerance = tolerance(half_life_s)
        self._to_start = declared_correction(header) == "START"
        self._study, self._content = _study_and_content_times(header, first)
        series = series_time(header)
        self.anchor = first or series

        implied = implied_references(header, frames, self.acquired, half_life_s) if self._to_start else {}
        if first and series and abs(series - first) <= ROUNDING and beds_share_one_time(frames):
            implied = dict.fromkeys(implied, first)  # the scan began then, even if its first bed positions are cut off
        # The acquisition's witness is confirmed if two elements give its offset, or if it needs none.
        self._confirmed = len(implied) == 2 or not self._to_start
        worked_back = next(iter(implied.values()), first)
        # How long after the decay reference the first slice was acquired, where that is certain.
        self.delay = first - worked_back if first and worked_back and self._confirmed else timedelta(0)

        # No scanner gives one time to the study, the series, the acquisition and yet another event.
        clocks = {clock_of(one) if one else None for one in (series, first)}
        drug = radiopharmaceutical(header)
        shared_further = clocks & {self._content, drug.time(_TIME)} or beds_share_one_time(frames)
        self._placeholders = {timedelta(0), self._study if clocks == {self._study} and shared_further else None}

        keys: list[Key] = ["DecayCorrectionDateTime", *(header.private(*where) for where in _PRIVATE_REFERENCES)]
        self._stated = next(filter(None, (self._witness(key, header.date_time(key)) for key in keys)), None)
        self._series = self._witness("SeriesTime", series)
        self._acquisition = None
        if first and clock_of(first) not in self._placeholders:
            how = ", back from AcquisitionTime" if implied else ""
            self._acquisition = self._witness(next(iter(implied), "AcquisitionTime"), worked_back, how)
        self.witnesses = [one for one in (self._stated, self._series, self._acquisition) if one]

    def _witness(self, key: Key, moment: datetime | None, how: str = "") -> _Witness | None:
        if moment is None or clock_of(moment) in self._placeholders:
            return None
        if self.anchor and not self.dates_count:
            moment = on_nearest_day(moment, self.anchor)
        return _Witness(key, moment, how)

    def between(self, injected: datetime, reference: datetime) -> timedelta:
        """Return the interval from an injection to a decay reference."""
        interval = reference - injected
        return interval if self.dates_count else (interval - EARLIEST_SCAN) % DAY + EARLIEST_SCAN

    def agree(self, one: timedelta, other: timedelta) -> bool:
        """Tell whether two intervals give the same SUV."""
        return abs(one - other) <= self._tolerance

    def usual_after(self, injected: datetime, shortest: timedelta, longest: timedelta) -> list[_Witness]:
        """Return the witnesses by which the scan began a usual time after that injection."""
        usual = []
        for witness in self.witnesses:
            interval, delay = self.between(injected, witness.moment), self.delay
            at_injection = self._at_injection(injected, witness)
            if at_injection and witness.key == "DecayCorrectionDateTime" and self._acquisition and self.first:
                delay = self.between(injected, self.first)  # this is how Enhanced PET says ADMIN
            if interval >= EARLIEST_SCAN and shortest <= interval + delay <= longest:
                usual.append(witness)
            elif at_injection:
                return []  # both were set to one constant
        return usual

    def settle(self, usual: Sequence[_Witness], injected: datetime) -> _Witness | None:
        """Choose among witnesses that all fit an injection, or return None if they leave the reference in doubt."""
        stated, series, acquisition = (
            one if one in usual else None for one in (self._stated, self._series, self._acquisition)
        )
        if stated and stated.key == "DecayCorrectionDateTime" and self._at_injection(injected, stated):
            return stated
        if not acquisition:
            if not self._to_start:  # each slice's own time is needed, so nothing can stand in for it
                return None
            if stated:
                return None if self._differ(stated, series) else stated
            return None if self.first else series  # beside a false AcquisitionTime, it may be the time of a re-saving
        if self._differ(stated, acquisition):
            seconded = series and not self._differ(stated, series) and self._to_start
            return stated if seconded and (not self._confirmed or self._at_first(series)) else None
        if not self._to_start:
            return acquisition if self._explained(series, acquisition) else None
        if series and not stated:
            rounded = abs(series.moment - acquisition.moment) <= self._tolerance / 20  # 0.1 % of decay
            if rounded or (not self._confirmed and (self._at_first(series) or not self._differ(series, acquisition))):
                return series
        if (stated or acquisition.how) and self._explained(series, acquisition):
            return stated or acquisition
        return None

    def _explained(self, series: _Witness | None, acquisition: _Witness) -> bool:
        """Tell whether SeriesTime differs from the acquisition's reference only as scanners themselves make it."""
        if not (series and self.first and self._differ(series, acquisition)):
            return True
        saved_later = series.moment > self.first + ROUNDING
        opened_earlier = (
            self._confirmed
            and timedelta(0) < acquisition.moment - series.moment <= _SET_UP
            and self._in_order(acquisition)
            and clock_of(self.first) != self._content  # or else both may have been set to a constant
        )
        return opened_earlier or (saved_later and (self._in_order(acquisition) or not self._in_order(series)))

    def _at_first(self, witness: _Witness | None) -> bool:
        return witness is not None and self.first is not None and abs(witness.moment - self.first) <= ROUNDING

    def _at_injection(self, injected: datetime, witness: _Witness) -> bool:
        return abs(self.between(injected, witness.moment)) <= ROUNDING

    def _differ(self, one: _Witness | None, other: _Witness | None) -> bool:
        return one is not None and other is not None and abs(one.moment - other.moment) > self._tolerance

    def _in_order(self, witness: _Witness) -> bool:
        """Tell whether, by this witness, the scan began between StudyTime and ContentTime.

        Those two are too unreliable to overrule a header that agrees with itself, but they can keep a doubt open.
        """
        began = witness.moment + self.delay
        study, content = (
            on_nearest_day(began - clock_of(began) + clock, began) if clock else began
            for clock in (self._study, self._content)
        )
        return study - _STUDY_SKEW <= began <= content + _CONTENT_SKEW

    def acquired_after(self, reference: datetime) -> Sequence[datetime | None]:
        """Return each slice's start, moved to the clock of the believed reference if AcquisitionTime is by another."""
        if not self.first:
            return self.acquired
        near = self._acquisition and abs(self._acquisition.moment - reference) <= self._tolerance
        if near or timedelta(0) <= self.first - reference <= _SET_UP:
            return self.acquired
        shift = reference + self.delay - self.first
        return [time and time + shift for time in self.acquired]


def _study_and_content_times(header: Header, scanned: datetime | None) -> tuple[timedelta | None, timedelta | None]:
    """Return both times of day. The time of a content from another day says nothing about the scan."""
    day = header.date("ContentDate")
    same_day = not (day and scanned) or day == scanned - clock_of(scanned)
    return header.time("StudyTime"), header.time("ContentTime") if same_day else None


def _injections(header: Header, drug: Header, supplied: Supplied, scan: _ScanTimes) -> list[_Witness]:
    """Return the witnesses of the injection. GE's private one is last: it can raise a doubt, but proves nothing."""
    # Without a date, a nuclide that lasts for days leaves the day of the injection open.
    day = drug.date(_DATE_TIME) if scan.dates_count else datetime(2000, 1, 1)
    if supplied.injection_time:
        given = time_of_day(supplied.injection_time)
        return [_Witness(_TIME, day + given, ", supplied by the user")] if day and given is not None else []
    clock = drug.time(_TIME)
    # A time in UTC cannot be compared with the scanner's clock unless the header gives the zone of that clock too.
    zone_unknown = drug.text(_DATE_TIME)[-5:-4] in ("+", "-") and not drug.text("TimezoneOffsetFromUTC")
    private, assayed = header.private(*_GE_INJECTION), header.date_time(header.private(*_GE_ASSAY))
    dose_as_assayed = assayed and clock_of(assayed) == clock  # the public time then belongs to the dose, and stands
    moments: dict[Key, datetime | None] = {
        _DATE_TIME: None if zone_unknown and clock else drug.date_time(_DATE_TIME),
        _TIME: day + clock if day and clock else None,
        private: None if dose_as_assayed else header.date_time(private),
    }
    return [_Witness(key, moment) for key, moment in moments.items() if moment and clock_of(moment)]


def _undisputed(fitting: dict[_Witness, list[_Witness]], scan: _ScanTimes) -> tuple[_Witness, _Witness] | None:
    """Return the injection and the reference, if every injection that fits the scan leads to the same interval."""
    pairs = []
    for injection, usual in fitting.items():
        if usual:
            if (reference := scan.settle(usual, injection.moment)) is None:
                return None
            pairs.append((injection, reference))
    intervals = [scan.between(injection.moment, reference.moment) for injection, reference in pairs]
    return pairs[0] if scan.agree(min(intervals), max(intervals)) else None


def _on_two_clocks(pairs: Sequence[tuple[_Witness, _Witness]], scan: _ScanTimes) -> tuple[_Witness, _Witness] | None:
    """Return a pair whose interval another pair repeats at a different time, as where only public times are shifted."""
    for one, other in combinations(pairs, 2):
        first, second = (scan.between(injection.moment, reference.moment) for injection, reference in (one, other))
        apart = not scan.agree(one[1].moment - other[1].moment, timedelta(0))
        if apart and abs(first - second) <= ROUNDING and scan.settle([one[1]], one[0].moment):
            return one
    return None


def _from_uptake(scan: _ScanTimes, uptake: timedelta, half_life_s: float, evidence: Evidence) -> Timeline | None:
    """Return a timeline in which the user gives the interval, and the header only the time of day to hang it on."""
    minutes = uptake.total_seconds() / 60
    if uptake.total_seconds() > _MAX_HALF_LIVES * half_life_s:
        fault = f"is supplied as {minutes:g} min before the scan, which is over {_MAX_HALF_LIVES} half-lives"
        evidence.lack(_TIME, fault, "--uptake-min")
        return None
    evidence.use(_TIME, f"{minutes:g} min before the scan, supplied by the user")
    start = scan.first or scan.anchor or UNKNOWN_DAY
    reference = start - scan.delay
    return Timeline(start - uptake, reference, scan.acquired)


def _in_words(interval: timedelta) -> str:
    minutes = interval.total_seconds() / 60
    return f"{minutes / 1440:.3g} days" if minutes >= 2880 else f"{minutes:.0f} min"
