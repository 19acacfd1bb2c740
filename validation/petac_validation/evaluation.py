"""Running a model over exams that have a reference, for a report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from petac_imaging.physics.table import MeasuredTable
from petac_imaging.progress import Progress, no_progress
from petac_imaging.volume import Volume
from petac_models.bundles.objections import suv_per_unit
from petac_models.correction import Correction, correct
from petac_models.model import Model
from petac_validation.exams.sources import Echo, ExamLoop, ExamSource, PairedExam
from petac_validation.insertion import measure_insertions
from petac_validation.measuring.papers import NOISE_PERCENT, with_noise
from petac_validation.measuring.scan import measure_scan
from petac_validation.records import InsertedLesion, ScanLabel, ScanRecord
from petac_validation.report.summary import Report, build_report

RunModel = Callable[..., Correction]
"""`correct`, with the model and one exam's facts bound. It takes a NAC and `outputs`."""


def evaluate(
    model: Model,
    sources: Sequence[ExamSource],
    echo: Echo,
    *,
    override: bool = False,
    table: MeasuredTable | Literal["own"] | None = None,
    noise_test: bool = True,
    insertion_test: bool = True,
    progress: Progress = no_progress,
) -> Report:
    """Correct each exam, measure the result against its reference, and return the report of them all.

    `table` takes the place of the usual patient table; "own" is the one that each exam's CT shows. No stored
    calibration is applied, since it may have been fitted on these very exams.
    """

    def measure(name: str, source: ExamSource, exam: PairedExam) -> ScanRecord:
        under = exam.reference.measured_table() if table == "own" else table
        run = partial(correct, model, facts=exam.facts, table=under, override=override, enforce=False)
        result = run(exam.nac, outputs=model.card.outputs)
        return measure_scan(
            ScanLabel(name=name, patient=source.patient, scanner=exam.facts.scanner, groups=dict(exam.groups)),
            result.sct,
            result.ac,
            exam.reference,
            checks=result.checks,
            overridden=result.overridden,
            notes=result.notes,
            noisy=_noisy_cts(run, exam.nac) if noise_test else (),
            inserted=_insertions(model, run, exam, result.ac) if insertion_test and result.ac else (),
        )

    loop = ExamLoop("evaluating", echo, progress)
    if not (records := list(loop.over(sources, measure))):
        raise loop.nothing_usable()
    report = build_report(records, model.card.name, model.card.sha256, loop.left_out)
    return replace(report, table="own" if table == "own" else "given" if table else "usual")


def _noisy_cts(run: RunModel, nac: Volume) -> Iterator[tuple[int, Volume]]:
    for percent in NOISE_PERCENT:
        if sct := run(with_noise(nac, percent), outputs=("sct",)).sct:
            yield percent, sct


def _insertions(model: Model, run: RunModel, exam: PairedExam, corrected: Volume) -> list[InsertedLesion]:
    # A model that gives the PET directly answers in SUV, and all others on the scale of the NAC.
    direct = model.card.correction == "direct"
    factor = suv_per_unit(model.card, exam.nac.unit, exam.facts) if direct else 1.0

    def on_nac_scale(ac: Volume | None) -> Volume:
        assert ac, "the corrected PET was asked for"
        return ac.with_array(ac.array / factor, exam.nac.unit)

    def correct_nac(nac: Volume) -> Volume:
        return on_nac_scale(run(nac, outputs=("ac",)).ac)

    return measure_insertions(exam.nac, on_nac_scale(corrected), exam.reference, correct_nac, prone=exam.facts.prone)
