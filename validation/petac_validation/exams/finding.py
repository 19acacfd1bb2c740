"""Finding the exams in what the user gave: an untidy DICOM export, or a manifest."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from petac_imaging.dicom import Found, Kind, Series, choose_nac, find_series
from petac_imaging.dicom.discovery import require_series
from petac_imaging.nifti import is_nifti
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_validation.exams.contours import LesionTable, with_contours
from petac_validation.exams.manifest import manifest_sources
from petac_validation.exams.sources import Echo, ExamSource, PairedExam, require_pair
from petac_validation.pairing import read_reference, references_for, why_missing
from petac_validation.records import groups_of

MOST_FILES = 5_000_000  # some thousands of exams, where one scan's limit would stop at two hundred


def find_sources(
    inputs: Sequence[Path], lesion_table: LesionTable, echo: Echo, progress: Progress = no_progress
) -> list[ExamSource]:
    """Return the exams in DICOM folders and zips, or in one manifest of NIfTI files."""
    if any(is_nifti(path) for path in inputs):
        raise Refusal("needs_manifest", "A NIfTI file does not say what it is. List the files in a CSV manifest.")
    if not any(path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx") for path in inputs):
        return dicom_sources(inputs, lesion_table, echo, progress)
    if len(inputs) > 1:
        raise Refusal("bad_option", "A manifest cannot be given with other input. Give a lesion table with --lesions.")
    return manifest_sources(inputs[0])


def report_unused_lines(lesion_table: LesionTable, echo: Echo) -> None:
    """Show the user which lines of the lesion table matched no contour."""
    if lines := lesion_table.unused_lines():
        echo(f"These lines of the lesion table match no contour of an exam: {', '.join(map(str, lines))}.")


def dicom_sources(
    inputs: Sequence[Path], lesion_table: LesionTable | None, echo: Echo, progress: Progress = no_progress
) -> list[ExamSource]:
    """Return a source for each NAC series, and one that will refuse for each study without a NAC.

    With no `lesion_table`, as for a calibration, contours are not read, and the corrected PET must be there.
    """
    found = find_series(inputs, progress, MOST_FILES)
    require_series(found)
    for skipped in found.skipped:
        if skipped.refusal:
            echo(f"{skipped.name}\n  Passed over. {skipped.refusal.message}")
    studies: dict[str, list[Series]] = {}
    for series in found.series:
        studies.setdefault(series.study_uid, []).append(series)
    return [
        ExamSource(series.patient_key, _where(series), partial(read_dicom_exam, series, study, lesion_table))
        for study in studies.values()
        for series in [one for one in study if one.kind is Kind.NAC] or study[:1]
    ]


def read_dicom_exam(nac: Series, study: list[Series], lesion_table: LesionTable | None) -> PairedExam:
    """Read a NAC series with the references that its study holds, or refuse it and say what is missing."""
    choose_nac(Found(study, []))  # refuses a study without one, saying what is there instead
    volume, facts = nac.volume(), nac.facts
    ac, ct = references_for(nac, study)
    wanted = {Kind.CORRECTED: ac, Kind.CT: ct}
    notes = [f"No {kind}: {why_missing(nac, study, kind)}" for kind, series in wanted.items() if series is None]
    if ac is None and (ct is None or lesion_table is None):
        raise Refusal("no_reference", " ".join(notes))
    reference = read_reference(nac, ac, ct)
    notes.insert(0, f"With {' and '.join(series.label for series in wanted.values() if series)}.")
    if lesion_table is not None:
        reference = with_contours(reference, nac, study, lesion_table)
        if reference.lesions or reference.regions:
            notes.append(f"Contours: {', '.join([f'{len(reference.lesions)} of lesions', *reference.regions])}.")
        elif any(series.modality == "RTSTRUCT" for series in study):
            notes.append("No contours: none is of a lesion or a known organ within the NAC's frame of reference.")
    require_pair(volume, reference)
    return PairedExam(volume, facts, reference, groups_of(facts), notes)


def _where(series: Series) -> str:
    return f"{series.label}, at {min(instance.file.name for instance in series.instances)}"
