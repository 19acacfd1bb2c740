"""Choosing exams in the NCI Imaging Data Commons. It needs no network, since idc-index carries its index."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from petac_imaging.dicom.kind import SAYS_NAC
from petac_imaging.refusal import Refusal
from petac_training.preparation.writing import draw

LEAST_SLICES = 20
# petac's real test exam is of this patient, so no model may learn from them.
HELD_OUT_PATIENT = "ACRIN-NSCLC-FDG-PET-042"
# "CT Atten Cor" is no coronal reformat, but the CT for attenuation correction.
_NO_VOLUME = re.compile(
    r"(?<![a-z])(mip|(?<!atten )cor|coronal|sag|sagittal|gated?|dyn\w*|scout|topogram)(?![a-z])", re.I
)


@dataclass(frozen=True)
class PublicStudy:
    collection: str
    patient: str
    uid: str
    files: dict[str, int]  # the number in each series, by its UID
    size_mb: float
    credit: str


def open_archive() -> Any:
    try:
        from idc_index import IDCClient
    except ModuleNotFoundError as error:
        raise Refusal("missing_extra", "--public needs idc-index. Install petac with its `public` extra.") from error
    archive = IDCClient()
    # The client goes through its whole index, a million series, for each download.
    index = archive.index
    with_pet = index.StudyInstanceUID.isin(index.StudyInstanceUID[index.Modality == "PT"])
    archive.index = index[with_pet & index.Modality.isin(["PT", "CT"])].fillna({"SeriesDescription": ""})
    return archive


def select(archive: Any, collections: Sequence[str] = (), seed: int = 0) -> list[PublicStudy]:
    """The CC BY studies with NAC, corrected PET and CT by their descriptions, in a shuffled order of patients."""
    by_study: dict[str, list[Any]] = {}
    for series in filter(_is_usable, archive.index.sort_values(["StudyInstanceUID", "SeriesInstanceUID"]).itertuples()):
        by_study.setdefault(series.StudyInstanceUID, []).append(series)
    studies = [study for series in by_study.values() if (study := _study(series))]
    if unknown := set(collections) - (known := {study.collection for study in studies}):
        raise Refusal(
            "unknown_collection", f"{min(unknown)} has no such exams. Choose from {', '.join(sorted(known))}."
        )
    chosen = [study for study in studies if not collections or study.collection in collections]
    return sorted(chosen, key=lambda study: draw(f"order {study.patient}", seed))


def describe(studies: Sequence[PublicStudy]) -> str:
    lines = [f"{count:>5}  {credit}" for credit, count in Counter(study.credit for study in studies).most_common()]
    patients, size_gb = len({study.patient for study in studies}), sum(study.size_mb for study in studies) / 1000
    return "\n".join([*lines, f"Exams: {len(studies)}. Patients: {patients}. To download: {size_gb:.1f} GB."])


def _is_usable(series: Any) -> bool:
    return (
        series.license_short_name in ("CC BY 3.0", "CC BY 4.0")
        and series.PatientID != HELD_OUT_PATIENT
        and series.instanceCount >= LEAST_SLICES
        and not re.search("phantom|mouse|pseudo_phi", series.collection_id)
        and not _NO_VOLUME.search(series.SeriesDescription)
    )


def _study(series: Sequence[Any]) -> PublicStudy | None:
    pet = [one for one in series if one.Modality == "PT"]
    uncorrected = [one for one in pet if SAYS_NAC.search(one.SeriesDescription)]
    if not 0 < len(uncorrected) < len(pet) < len(series):
        return None
    first = series[0]
    return PublicStudy(
        collection=first.collection_id,
        patient=first.PatientID,
        uid=first.StudyInstanceUID,
        files={one.SeriesInstanceUID: int(one.instanceCount) for one in series},
        size_mb=sum(one.series_size_MB for one in series),
        credit=f"{first.collection_id}, NCI Imaging Data Commons, doi:{first.source_DOI}, {first.license_short_name}",
    )
