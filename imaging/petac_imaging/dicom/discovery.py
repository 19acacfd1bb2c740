"""Finding the series in whatever was sent, and choosing among them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath

from petac_imaging.dicom.files.instance import Instance, read_instance
from petac_imaging.dicom.files.part10 import parse
from petac_imaging.dicom.files.walk import READ_ERRORS, File, Skipped, walk
from petac_imaging.dicom.kind import Kind, modality_of
from petac_imaging.dicom.series import Series
from petac_imaging.limits import MAX_FILES
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal

_SEND_NAC = "Send the PET series that was reconstructed without attenuation correction (NAC)."
_DICOM_SUFFIXES = (".dcm", ".ima")


@dataclass(frozen=True)
class Found:
    """The series in an input, and the files that belong to none."""

    series: list[Series]
    skipped: list[Skipped]

    def unexplained(self) -> list[Skipped]:
        """Return what may have held a scan, except damaged files that already count against a series beside them."""
        counted = {name for series in self.series for name in series.strays}
        return [one for one in self.skipped if one.refusal and one.name not in counted]


def find_series(inputs: Iterable[Path], progress: Progress = no_progress, max_files: int = MAX_FILES) -> Found:
    """Group the files in folders and zips by series, reading each header once.

    A bad file or series is kept with its fault, and never stops the others.
    """
    listed = list(walk(inputs, max_files))
    by_series: dict[str, list[Instance]] = {}
    skipped, strays = [], []
    for done, file in enumerate(listed, start=1):
        read = _read(file) if isinstance(file, File) else file
        if isinstance(read, Skipped):
            skipped.append(read)
            strays += [file] if isinstance(file, File) and _is_stray(read) else []
        else:
            by_series.setdefault(read.series_uid, []).append(read)
        progress("finding series", done, len(listed))
    beside = _strays_by_series(strays, by_series) if strays else {}
    series = [Series(instances, strays=beside.get(uid, ())) for uid, instances in by_series.items()]
    return Found(sorted(series, key=lambda one: (one.study_uid, one.number or 0, one.uid)), skipped)


def choose_nac(found: Found, series_uid: str | None = None) -> list[Series]:
    """Return the NAC series, whole or not. If there is none, the Refusal says what there is instead."""
    candidates = _candidates(found, series_uid)
    if chosen := [series for series in candidates if series.kind is Kind.NAC]:
        return chosen
    for series in candidates:
        if series.kind is Kind.CORRECTED:
            cause = f"{series.label} is already corrected for attenuation."
            raise Refusal("already_corrected", f"{cause} {_SEND_NAC} Its header shows that: {series.reason}.")
    if all(series.kind is Kind.OWN for series in candidates):
        raise Refusal("own_output", f"{candidates[0].label} is petac's own output. {_SEND_NAC}")
    raise Refusal("no_nac_series", f"There is no NAC PET in the input, only {_listed(candidates)}. {_SEND_NAC}")


def choose_one(found: Found, series_uid: str | None = None, prefer: Kind | None = None) -> Series:
    """Return the only PET or CT volume, or the only one of the preferred kind."""
    candidates = _candidates(found, series_uid)
    volumes = [series for series in candidates if series.kind is not Kind.OTHER]
    if not volumes:
        raise Refusal("not_a_volume", f"There is no PET or CT in the input, only {_listed(candidates)}. Send one.")
    chosen = [series for series in volumes if series.kind is prefer] or volumes
    if len(chosen) > 1:
        raise Refusal(
            "several_series",
            f"The input holds {len(chosen)} series: {_listed(chosen)}. "
            "Choose one by its UID, which `petac inspect` shows.",
        )
    return chosen[0]


def require_series(found: Found) -> None:
    """Refuse an input without any series, with the most telling cause."""
    if not found.series:
        raise next((one.refusal for one in found.skipped if one.refusal), _no_dicom(found.skipped))


def _read(file: File) -> Instance | Skipped:
    try:
        return read_instance(file)
    except Refusal as refusal:
        if refusal.code != "not_dicom":
            return Skipped(file.name, "damaged", refusal)
    if file.size < 132 and file.name.lower().endswith(_DICOM_SUFFIXES):
        message = "A DICOM file is truncated within its first bytes. Send it again."
        return Skipped(file.name, "damaged", Refusal("truncated_file", message))
    return Skipped(file.name, "not a DICOM image")


def _strays_by_series(strays: list[File], by_series: dict[str, list[Instance]]) -> dict[str, list[str]]:
    """Return, by series UID, the names of the files that are too damaged to name their series and may be of this one.

    Such a file counts against every series in its folder, unless what is left of its header rules some of them out.
    """
    in_folder: dict[PurePath, dict[str, Instance]] = {}
    for uid, instances in by_series.items():
        for instance in instances:
            in_folder.setdefault(_folder(instance.file.name), {}).setdefault(uid, instance)
    clues, found = cache(_modality_and_patient), dict[str, list[str]]()
    for stray in strays:
        modality, patient_id = clues(stray)
        beside = [one for one in in_folder.get(_folder(stray.name), {}).values() if modality in ("", one.modality)]
        # An ID that no series has may itself be damaged, so it rules out none.
        for one in [one for one in beside if patient_id and clues(one.file)[1] == patient_id] or beside:
            found.setdefault(one.series_uid, []).append(stray.name)
    return found


def _modality_and_patient(file: File) -> tuple[str, str]:
    with suppress(Refusal, *READ_ERRORS):
        parsed = parse(file)
        sop_class_uid = parsed.header.text("SOPClassUID") or parsed.meta.text("MediaStorageSOPClassUID")
        return modality_of(sop_class_uid), parsed.header.text("PatientID")
    return "", ""


def _candidates(found: Found, series_uid: str | None) -> list[Series]:
    require_series(found)
    if series_uid is None:
        return found.series
    if chosen := [series for series in found.series if series.uid == series_uid]:
        return chosen
    raise Refusal(
        "series_not_found",
        f"No series in the input has the UID that was asked for; it holds {_listed(found.series)}. "
        "`petac inspect` shows their UIDs.",
    )


def _no_dicom(skipped: Sequence[Skipped]) -> Refusal:
    cause = (
        f"None of the {len(skipped)} files is a DICOM image" if len(skipped) > 1 else "The input holds no DICOM image"
    )
    if any(".nii" in PurePath(one.name.lower()).suffixes for one in skipped):
        return Refusal("no_dicom", f"{cause}. Send DICOM files. NIfTI is read only by `petac run`, from its own path.")
    return Refusal("no_dicom", f"{cause}. Send a PET series as DICOM files, or a zip of them.")


def _listed(series: Sequence[Series], at_most: int = 4) -> str:
    names = [f"{one.label} ({one.reason if one.kind is Kind.OTHER else one.kind})" for one in series[:at_most]]
    return ", ".join(names) + (f" and {len(series) - at_most} more" if len(series) > at_most else "")


def _is_stray(skipped: Skipped) -> bool:
    return skipped.refusal is not None and skipped.refusal.code in ("truncated_file", "too_large")


def _folder(name: str) -> PurePath:
    return PurePath(name).parent
