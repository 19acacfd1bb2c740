"""Finding the series in whatever was sent, and choosing among them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from petac_imaging.dicom.files.instance import Instance, read_instance
from petac_imaging.dicom.files.walk import File, Skipped, walk
from petac_imaging.dicom.kind import Kind
from petac_imaging.dicom.series import Series
from petac_imaging.limits import MAX_FILES
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal

_SEND_NAC = "Send the PET series that was reconstructed without attenuation correction (NAC)."
_DICOM_SUFFIXES = (".dcm", ".ima")
_ARCHIVE_SUFFIXES = (".7z", ".gz", ".rar", ".tar", ".tgz")


@dataclass(frozen=True)
class Found:
    """The series in an input, and the files that belong to none."""

    series: list[Series]
    skipped: list[Skipped]

    def unexplained(self) -> list[Skipped]:
        """Return what may have held a scan, except damaged files that already count against a series beside them."""
        folders = {_folder(instance.file.name) for series in self.series for instance in series.instances}
        return [one for one in self.skipped if one.refusal and not (_is_stray(one) and _folder(one.name) in folders)]


def find_series(inputs: Iterable[Path], progress: Progress = no_progress, max_files: int = MAX_FILES) -> Found:
    """Group the files in folders and zips by series, reading each header once.

    A bad file or series is kept with its fault, and never stops the others.
    """
    listed = list(walk(inputs, max_files))
    by_series: dict[str, list[Instance]] = {}
    skipped = []
    for done, file in enumerate(listed, start=1):
        read = _read(file) if isinstance(file, File) else file
        if isinstance(read, Skipped):
            skipped.append(read)
        else:
            by_series.setdefault(read.series_uid, []).append(read)
        progress("finding series", done, len(listed))
    strays = Counter(_folder(one.name) for one in skipped if _is_stray(one))
    series = []
    for instances in by_series.values():
        folders = {_folder(instance.file.name) for instance in instances} if strays else set()
        series.append(Series(instances, strays=sum(strays[folder] for folder in folders)))
    return Found(sorted(series, key=lambda one: (one.study_uid, one.number or 0, one.uid)), skipped)


def choose_nac(found: Found, series_uid: str | None = None) -> list[Series]:
    """Return the NAC series, whole or not. If there is none, the Refusal says what there is instead."""
    candidates = _candidates(found, series_uid)
    if chosen := [series for series in candidates if series.kind is Kind.NAC]:
        return chosen
    for series in candidates:
        if series.kind is Kind.CORRECTED:
            message = f"{series.label} is already corrected for attenuation: {series.reason}. {_SEND_NAC}"
            raise Refusal("already_corrected", message)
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
        return Refusal("no_dicom", f"{cause}. NIfTI is read by `petac run` only, which needs the file's own path.")
    if any(one.name.lower().endswith(_ARCHIVE_SUFFIXES) for one in skipped):
        return Refusal("no_dicom", f"{cause}. Unpack any archive that is not a zip first.")
    return Refusal("no_dicom", f"{cause}. Send a PET series as DICOM files, or a zip of them.")


def _listed(series: Sequence[Series], at_most: int = 4) -> str:
    names = [f"{one.label} ({one.reason if one.kind is Kind.OTHER else one.kind})" for one in series[:at_most]]
    return ", ".join(names) + (f" and {len(series) - at_most} more" if len(series) > at_most else "")


def _is_stray(skipped: Skipped) -> bool:
    return skipped.refusal is not None and skipped.refusal.code in ("truncated_file", "too_large")


def _folder(name: str) -> PurePath:
    return PurePath(name).parent
