"""What a site's scores allow: a calibration from ten patients or a bridge from three, and whether one has drifted."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from petac_imaging.refusal import Refusal
from petac_models.calibration import SIZE_MARGIN, Calibration, Setup, SiteTable
from petac_validation.scale import SiteExam, SiteScale, measure_site
from petac_validation.site_scores import SiteScore, site_table

LEAST_PATIENTS = 10
LEAST_HOT_SPOTS = 5
LEAST_TABLES = 3
WIDEST_LIMITS_PERCENT = (-20.0, 20.0)  # of the mean uptake
WIDEST_HOT_SPOT_LIMITS_PERCENT = (-50.0, 100.0)  # a factor of two
NARROWEST_LIMIT_PERCENT = 5.0  # ten patients can agree better by chance than the next will
GROSS = 2.0  # times the limits, which chance does not reach
RUN = 3  # the exams that bridge a change, show a slow drift, or end a suspension
_REMEDY = "Look at the worst exams, or adapt the model to this scanner with `petac train`."


@dataclass(frozen=True)
class Proposal:
    """The calibration that some scores would give, and what keeps it from being accepted."""

    setup: Setup
    site: SiteScale
    table: SiteTable | None
    left_out: dict[str, str]  # the reason, by the exam's name
    missing: list[Refusal]
    bridged_from: Calibration | None = None

    @property
    def diameters_mm(self) -> tuple[float, float] | None:
        """The trunks that it would cover."""
        if self.bridged_from:
            return self.bridged_from.diameters_mm
        sizes = [exam.body_diameter_mm for exam in self.site.exams]
        return (round(min(sizes) * (1 - SIZE_MARGIN)), round(max(sizes) * (1 + SIZE_MARGIN))) if sizes else None

    def calibration(self, counts_from: float) -> Calibration:
        """Return the calibration, accepted now, or refuse it and say all that is missing."""
        if self.missing:
            raise Refusal(self.missing[0].code, " ".join(one.message for one in self.missing))
        site, earlier = self.site, self.bridged_from
        assert site.limits_percent, "too few patients are among what is missing"
        return Calibration(
            scanner=self.setup.scanner,
            model_sha256=self.setup.model_sha256,
            tracer=self.setup.tracer,
            scale=site.scale,
            limits_of_agreement_percent=earlier.limits_of_agreement_percent if earlier else site.limits_percent,
            hot_spot_limits_percent=(earlier or site).hot_spot_limits_percent,
            diameters_mm=self.diameters_mm,
            table=self.table,
            exams=len(site.exams),
            bridged_from=earlier.setup.id if earlier else None,
            measured_on=date.today(),
            counts_from=counts_from,
            accepted=True,
            accepted_at=time.time(),
        )


def propose(setup: Setup, scores: Sequence[SiteScore], earlier: Calibration | None = None) -> Proposal:
    """Fit a calibration to scores, oldest first. With too few patients, try to carry the `earlier` one over."""
    tables = [score.own_table for score in scores if score.own_table]
    table = site_table(tables) if len(tables) >= LEAST_TABLES else None
    exams, left_out = _usable(scores, table)
    site = measure_site(exams)
    missing = [*_too_few(site, LEAST_PATIENTS), *_lacks(site), *_mostly_mismatched(scores)]
    proposal = Proposal(setup, site, table, left_out, missing)
    if earlier and scores and site.patients < LEAST_PATIENTS:
        bridge = _bridge(setup, scores, earlier)
        if all(one.code == "too_few_exams" for one in bridge.missing):
            return bridge
        return replace(proposal, missing=[*missing, bridge.missing[-1]])
    return proposal


def lie_within(errors_percent: Iterable[float], allowed_percent: tuple[float, float]) -> bool:
    """Return whether all errors lie within what is allowed."""
    return all(allowed_percent[0] <= error <= allowed_percent[1] for error in errors_percent)


def is_mostly_mismatched(mismatched: int, exams: int) -> bool:
    """Return whether too many exams have a CT that lies apart from the synthetic CT.

    A synthetic CT that is wrong looks like a patient who has moved. Leaving most exams out would hide that.
    """
    return mismatched > exams / 2


def deviation(calibration: Calibration, exam: SiteExam) -> float:
    """Return where an exam's mean uptake lies: 0 in the middle of the accepted limits, and -1 or 1 on them."""
    low, high = np.log1p(np.maximum(calibration.limits_of_agreement_percent, -99) / 100)
    reach = max((high - low) / 2, np.log1p(NARROWEST_LIMIT_PERCENT / 100))
    return float((np.log(exam.gain(calibration.scale)) - (low + high) / 2) / reach)


def watched(calibration: Calibration, scores: Sequence[SiteScore]) -> list[tuple[SiteScore, SiteExam]]:
    """Return the exams since acceptance that test a calibration: those that it covers, with a sound reference."""
    return [
        (score, exam)
        for score in scores
        if score.scored_at > calibration.accepted_at and not score.mismatch and calibration.covers(score.diameter_mm)
        if (exam := score.with_table(calibration.table))
    ]


def drifted_at(calibration: Calibration, scores: Sequence[SiteScore]) -> float | None:
    """Return when the drift began that suspends a calibration now, or None if there is none.

    One exam in twenty lies outside 95 % limits by chance. So a drift is one exam at twice the limits, or three in a row
    whose mean is outside them. It ends with three in a row that are each within them.
    """
    run = [(score.scored_at, deviation(calibration, exam)) for score, exam in watched(calibration, scores)][-RUN:]
    if (since := calibration.drifted_at) is not None:
        return None if len(run) == RUN and all(at > since and abs(value) <= 1 for at, value in run) else since
    if gross := [at for at, value in run if abs(value) > GROSS]:
        return gross[0]
    if len(run) == RUN and abs(np.mean([value for _, value in run])) > 1:
        return next(at for at, value in run if abs(value) > 1)
    return None


def describe(proposal: Proposal) -> str:
    """Return a text with each exam's error, the scale, the limits of agreement and what the calibration covers."""
    site, lines = proposal.site, [f"  {'Exam':<12}{'Diameter':>10}{'Mean uptake':>14}"]
    rows = sorted(zip(site.exams, site.errors_percent, strict=True), key=lambda row: row[0].body_diameter_mm)
    lines += [f"  {exam.name:<12}{exam.body_diameter_mm / 10:>7.1f} cm{error:>+12.1f} %" for exam, error in rows]
    lines += [f"  {name:<12}Left out. {reason}" for name, reason in proposal.left_out.items()]
    if not site.exams:
        return "\n".join(lines)
    if site.scale is None:
        lines += ["Scale: none is needed, since the output has its unit already"]
    else:
        lines += [f"Scale: {site.scale:.5g} Bq/mL for one unit"]
    if proposal.bridged_from:
        changed = " and ".join(proposal.setup.differences(proposal.bridged_from.setup))
        lines += [f"Carried over, with its limits, from the calibration for another {changed}"]
    if site.limits_percent:
        fitted = site.scale is not None and not proposal.bridged_from
        lines += [f"Limits of agreement{', leaving each patient out' * fitted}: {span(site.limits_percent)}"]
    if site.hot_spot_limits_percent:
        errors = site.hot_spot_errors_percent
        worst = f"{len(errors)} hot spots, the worst {max(errors, key=abs):+.1f} %"
        lines += [f"Limits for hot spots: {span(site.hot_spot_limits_percent)} ({worst})"]
    if line := site.size_trend:
        slope, low, high = (10 * per_mm for per_mm in (line.slope, *line.slope_interval))
        lines += [f"Trend with body size: {slope:+.2f} % for each cm (95 % interval {low:+.2f} to {high:+.2f})"]
    if sizes := proposal.diameters_mm:
        lines += [f"Covers trunks of {sizes[0] / 10:.0f} to {sizes[1] / 10:.0f} cm"]
    table = f"from the CTs, like {proposal.table.water_cm2:.0f} cm2 of water" if proposal.table else "the usual one"
    return "\n".join([*lines, f"Table: {table}"])


def describe_setup(setup: Setup) -> str:
    """Return the lines that name a scanner, its protocol and the tracer."""
    scanner = setup.scanner
    lines = (
        f"{scanner.manufacturer} {scanner.model}, serial {scanner.serial}, software {scanner.software or 'unknown'}",
        f"Protocol: {scanner.protocol}; units {scanner.units}",
        f"Tracer: {setup.tracer or 'any'}; model {setup.model_sha256[:12]}",
    )
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)


def span(limits_percent: tuple[float, float]) -> str:
    """Return limits as they are shown."""
    return f"{limits_percent[0]:+.1f} to {limits_percent[1]:+.1f} %"


def _usable(scores: Sequence[SiteScore], table: SiteTable | None) -> tuple[list[SiteExam], dict[str, str]]:
    exams, left_out = [], {}
    for score in scores:
        if score.mismatch or not (exam := score.with_table(table)):
            left_out[score.name] = score.mismatch or "It was scored before the CTs had shown the site's table."
        else:
            exams.append(exam)
    return exams, left_out


def _bridge(setup: Setup, scores: Sequence[SiteScore], earlier: Calibration) -> Proposal:
    """Test the earlier scale on new exams. Three patients cannot fit a scale, but they can confirm one."""
    exams, left_out = _usable(scores, earlier.table)
    if earlier.scale and (before_s := earlier.setup.time_per_bed_s) and (now_s := setup.time_per_bed_s):
        # Counts grow with the time per bed, but some scanners divide by it and still call the result counts.
        rescaled = earlier.model_copy(update={"scale": earlier.scale * before_s / now_s})
        earlier = min(rescaled, earlier, key=lambda one: abs(sum(deviation(one, exam) for exam in exams)))
    site = measure_site(exams, earlier.scale)
    missing = list(_too_few(site, RUN))
    spots = site.hot_spot_errors_percent
    low, high = earlier.hot_spot_limits_percent or WIDEST_HOT_SPOT_LIMITS_PERCENT
    if any(abs(deviation(earlier, exam)) > 1 for exam in exams) or (spots and not low <= np.median(spots) <= high):
        changed = " and ".join(setup.differences(earlier.setup))
        reason = f"These exams disagree with the calibration for another {changed}, so it cannot be carried over."
        missing.append(Refusal("not_bridged", reason))
    return Proposal(setup, site, earlier.table, left_out, missing, earlier)


def _too_few(site: SiteScale, least: int) -> Iterator[Refusal]:
    if site.patients < least:
        yield Refusal(
            "too_few_exams",
            f"A calibration needs exams of {least} patients with one scanner, protocol and tracer, and this one has "
            f"{site.patients}. Add exams that hold both the NAC and the scanner's corrected PET.",
        )


def _lacks(site: SiteScale) -> Iterator[Refusal]:
    if site.limits_percent and not lie_within(site.limits_percent, WIDEST_LIMITS_PERCENT):
        limits = f"The limits of agreement, {span(site.limits_percent)},"
        yield Refusal("limits_too_wide", f"{limits} reach beyond {WIDEST_LIMITS_PERCENT[1]:.0f} %. {_REMEDY}")
    found = site.hot_spot_limits_percent
    if found is None or len(site.hot_spot_errors_percent) < LEAST_HOT_SPOTS:
        yield Refusal(
            "too_few_hot_spots",
            f"A calibration needs {LEAST_HOT_SPOTS} hot spots to judge lesions by, and these exams show "
            f"{len(site.hot_spot_errors_percent)}. Add exams with lesions.",
        )
    elif not lie_within(found, WIDEST_HOT_SPOT_LIMITS_PERCENT):
        yield Refusal("limits_too_wide", f"The limits for hot spots, {span(found)}, pass a factor of two. {_REMEDY}")


def _mostly_mismatched(scores: Sequence[SiteScore]) -> Iterator[Refusal]:
    if is_mostly_mismatched(count := sum(bool(score.mismatch) for score in scores), len(scores)):
        yield Refusal(
            "mostly_mismatched",
            f"The CT lies apart from the synthetic CT in {count} of {len(scores)} exams. Check the scanner's alignment "
            "of PET and CT, and look at the synthetic CTs.",
        )
