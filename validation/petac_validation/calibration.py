"""Running a model over a site's exams for a calibration, and putting what they show into words."""

from collections.abc import Sequence

from petac_imaging.facts import Scanner
from petac_imaging.progress import Progress, no_progress
from petac_models.correction import correct
from petac_models.model import Model
from petac_validation.exams.sources import Echo, ExamLoop, ExamSource, PairedExam
from petac_validation.measuring.scan import measure_level
from petac_validation.scale import SiteExam, SiteScale, require_calibratable


def measure_exams(
    model: Model, sources: Sequence[ExamSource], echo: Echo, override: bool = False, progress: Progress = no_progress
) -> dict[Scanner, list[SiteExam]]:
    """Correct each exam and compare its mean uptake with the reference's. Return the exams by scanner and protocol.

    A scan that the service would refuse is left out, since the factor will never be applied to such a scan.
    """

    def measure(name: str, source: ExamSource, exam: PairedExam) -> tuple[Scanner, SiteExam]:
        ac = correct(model, exam.nac, exam.facts, ("ac",), override=override).ac
        assert ac, "the corrected PET was asked for"
        level = measure_level(ac, exam.reference)
        require_calibratable(exam.facts.scanner, level)
        return exam.facts.scanner, SiteExam(name, source.patient, level, exam.reference.body_diameter_mm)

    loop = ExamLoop("measuring", echo, progress)
    by_scanner: dict[Scanner, list[SiteExam]] = {}
    for scanner, exam in loop.over(sources, measure):
        by_scanner.setdefault(scanner, []).append(exam)
    if not by_scanner:
        raise loop.nothing_usable()
    return by_scanner


def describe_scanner(scanner: Scanner) -> str:
    """Return two lines that name a scanner and its protocol."""
    return (
        f"{scanner.manufacturer} {scanner.model}, serial {scanner.serial}, software {scanner.software or 'unknown'}\n"
        f"Protocol: {scanner.protocol}; units {scanner.units}"
    )


def describe_site(site: SiteScale) -> str:
    """Return a text with each exam's error, the scale, the limits of agreement and the trend with body size."""
    lines = [f"  {'Exam':<12}{'Diameter':>10}{'Mean uptake':>14}"]
    for exam, error in sorted(
        zip(site.exams, site.errors_percent, strict=True), key=lambda row: row[0].body_diameter_mm
    ):
        lines.append(f"  {exam.name:<12}{exam.body_diameter_mm / 10:>7.1f} cm{error:>+12.1f} %")
    low, high = site.limits_percent
    if site.scale is None:
        lines += ["Scale: none is needed, since the output has its unit already"]
        lines += [f"Limits of agreement: {low:+.1f} to {high:+.1f} %"]
    else:
        lines += [f"Scale: {site.scale:.5g} Bq/mL for one unit"]
        lines += [f"Limits of agreement, leaving each patient out: {low:+.1f} to {high:+.1f} %"]
    if line := site.size_trend:
        slope, low, high = (10 * per_mm for per_mm in (line.slope, *line.slope_interval))
        lines += [f"Trend with body size: {slope:+.2f} % for each cm (95 % interval {low:+.2f} to {high:+.2f})"]
    return "\n".join(lines)
