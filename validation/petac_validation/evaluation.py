"""Running a model over exams that have a reference, for a report."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

from petac_imaging.cores import all_cores
from petac_imaging.physics.table import MeasuredTable
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Volume
from petac_models.bundles.objections import suv_per_unit
from petac_models.calibration import Setup, match_calibration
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


@dataclass(frozen=True)
class EvaluationOptions:
    """How each exam is corrected and tested."""

    override: bool = False
    table: MeasuredTable | Literal["own"] | None = None  # in place of the usual one; "own" is that of each exam's CT
    calibrations_from: Path | None = None  # the data folder whose calibrations apply, as in `petac run`
    noise_test: bool = True
    insertion_test: bool = True


@all_cores()
def evaluate(
    models: Sequence[Model],
    sources: Sequence[ExamSource],
    echo: Echo,
    options: EvaluationOptions,
    progress: Progress = no_progress,
) -> list[Report]:
    """Correct each exam with each model, measure the results against its reference, and return each model's report.

    An exam that one model cannot take is left out of that model's report only, with the reason.
    """
    records: list[list[ScanRecord]] = [[] for _ in models]
    left_out: list[dict[str, str]] = [{} for _ in models]

    def measure(name: str, source: ExamSource, exam: PairedExam) -> list[str]:
        label = ScanLabel(name=name, patient=source.patient, scanner=exam.facts.scanner, groups=dict(exam.groups))
        remarks = []
        for model, its_records, its_left_out in zip(models, records, left_out, strict=True):
            try:
                its_records.append(_measure(model, label, exam, options))
            except Refusal as refusal:
                its_left_out[name] = refusal.message
                remarks.append(f"  Left out{f' for {model.card.name}' * (len(models) > 1)}. {refusal.message}")
        return remarks

    loop = ExamLoop("evaluating", echo, progress)
    for remarks in loop.over(sources, measure):
        for remark in remarks:
            echo(remark)
    left_out = [dict(sorted((loop.left_out | own).items())) for own in left_out]
    if not any(records):
        raise replace(loop, left_out=left_out[0]).nothing_usable()
    table: Literal["usual", "given", "own"] = "own" if options.table == "own" else "given" if options.table else "usual"
    return [
        replace(build_report(its_records, model.card.name, model.card.sha256, its_left_out), table=table)
        for model, its_records, its_left_out in zip(models, records, left_out, strict=True)
    ]


def _measure(model: Model, label: ScanLabel, exam: PairedExam, options: EvaluationOptions) -> ScanRecord:
    table = exam.reference.measured_table() if options.table == "own" else options.table
    calibration = None
    if options.calibrations_from and not table:  # a calibration's scale holds for its own table only
        setup = Setup.of(exam.facts, model.card.sha256)
        calibration = match_calibration(options.calibrations_from, setup, exam.nac).calibration
    if calibration and calibration.table:
        table = calibration.table.measured()
    scale = calibration.scale if calibration else None
    run_with = partial(correct, facts=exam.facts, scale=scale, table=table, override=options.override, enforce=False)
    result = run_with(model, exam.nac, outputs=model.card.outputs)
    # Nothing reads the checks of a NAC with added noise or lesions, so they are not run.
    unchecked = replace(model.bundle, card=model.card.model_copy(update={"checks": {}}))
    run = partial(run_with, replace(model, bundle=unchecked))
    # The network takes its further runs one by one in another thread, while this one measures.
    with ExitStack() as stack:
        network = ThreadPoolExecutor(1)
        stack.callback(network.shutdown, cancel_futures=True)
        levels = NOISE_PERCENT if options.noise_test and result.sct and exam.reference.ct else ()
        noisy = network.map(partial(_noisy_ct, run, exam.nac), levels)
        corrected = [result.ac] if options.insertion_test and result.ac else []
        inserted = network.map(partial(_insertions, model, run, exam, scale), corrected)
        return measure_scan(
            label,
            result.sct,
            result.ac,
            exam.reference,
            checks=result.checks,
            overridden=result.overridden,
            calibrated=calibration is not None,
            notes=result.notes,
            noisy=noisy,
            inserted=chain.from_iterable(inserted),
        )


def _noisy_ct(run: RunModel, nac: Volume, percent: int) -> tuple[int, Volume]:
    sct = run(with_noise(nac, percent), outputs=("sct",)).sct
    assert sct, "the synthetic CT was asked for"
    return percent, sct


def _insertions(
    model: Model, run: RunModel, exam: PairedExam, scale: float | None, corrected: Volume
) -> list[InsertedLesion]:
    # A model that gives the PET directly answers in SUV, and all others on the scale of the NAC or a calibration.
    direct = model.card.correction == "direct"
    factor = (scale or 1.0) * (suv_per_unit(model.card, exam.nac.unit, exam.facts) if direct else 1.0)

    def on_nac_scale(ac: Volume | None) -> Volume:
        assert ac, "the corrected PET was asked for"
        return ac.with_array(ac.array / factor, exam.nac.unit)

    def correct_nac(nac: Volume) -> Volume:
        return on_nac_scale(run(nac, outputs=("ac",)).ac)

    return measure_insertions(exam.nac, on_nac_scale(corrected), exam.reference, correct_nac, prone=exam.facts.prone)
