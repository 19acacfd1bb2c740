"""A model against the references of some exams."""

from collections.abc import Iterator, Sequence

from petac_imaging.progress import Progress, no_progress
from petac_imaging.volume import Volume
from petac_models.correction import correct
from petac_models.model import Model
from petac_validation.exams.sources import Echo, ExamLoop, ExamSource, PairedExam
from petac_validation.measuring.dong import NOISE_PERCENT, with_noise
from petac_validation.measuring.scan import measure_scan
from petac_validation.records import ScanLabel, ScanRecord
from petac_validation.report.summary import Report, build_report


def evaluate(
    model: Model,
    sources: Sequence[ExamSource],
    echo: Echo,
    *,
    override: bool = False,
    noise_test: bool = True,
    progress: Progress = no_progress,
) -> Report:
    """No stored calibration is applied, since it may have been fitted on these very exams."""

    def measure(name: str, source: ExamSource, exam: PairedExam) -> ScanRecord:
        result = correct(model, exam.nac, exam.facts, model.card.outputs, override=override, enforce=False)
        return measure_scan(
            ScanLabel(name=name, patient=source.patient, scanner=exam.facts.scanner, groups=dict(exam.groups)),
            result.sct,
            result.ac,
            exam.reference,
            checks=result.checks,
            overridden=result.overridden,
            notes=result.notes,
            noisy=_noisy_cts(model, exam, override) if noise_test else (),
        )

    loop = ExamLoop("evaluating", echo, progress)
    if not (records := list(loop.over(sources, measure))):
        raise loop.nothing_usable()
    return build_report(records, model.card.name, model.card.sha256, loop.left_out)


def _noisy_cts(model: Model, exam: PairedExam, override: bool) -> Iterator[tuple[int, Volume]]:
    for percent in NOISE_PERCENT:
        noisy = with_noise(exam.nac, percent)
        if sct := correct(model, noisy, exam.facts, ("sct",), override=override, enforce=False).sct:
            yield percent, sct
