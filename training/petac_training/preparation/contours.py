"""The organs and lesions of RT structure sets. A contour's name may hold a patient's, so none is kept."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pydicom
from pydicom.errors import InvalidDicomError

from petac_imaging.dicom import File, Series
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Mask
from petac_training.preparation.lesion_table import LesionTable
from petac_training.preparation.rasterising import rasterise
from petac_validation.reference import Reference

MOST_LABELS = 255
ORGANS = ("aorta", "bladder", "blood pool", "brain", "heart", "kidney", "liver", "lung", "muscle", "spleen")
# By RTROIInterpretedType (3006,00A4). All others are outlines, margins, devices and organs.
_LESION_TYPES = {"", "NONE", "UNKNOWN", "GTV", "TUMOR", "LESION"}
_NO_LESION = re.compile(r"(body|external|skin|outline|couch|table|[pci]tv|(spinal.?)?cord|o?esophagus)(?![a-z])", re.I)
_SIDES = {"l": "left", "lt": "left", "left": "left", "r": "right", "rt": "right", "right": "right"}


@dataclass(frozen=True)
class Roi:
    name: str
    kind: str
    contours_mm: Sequence[np.ndarray]
    listed: Mapping[str, str] | None  # what the lesion table says


def with_contours(reference: Reference, nac: Series, study: Sequence[Series], table: LesionTable) -> Reference:
    """Adds the contours of every structure set in the NAC's frame of reference."""
    sets = {
        one.sop_instance_uid: one.file for other in study if other.modality == "RTSTRUCT" for one in other.instances
    }
    regions: dict[str, Mask] = {}
    lesions: list[tuple[np.ndarray, Mapping[str, str]]] = []
    for roi in (roi for _, file in sorted(sets.items()) for roi in _read_rois(file, nac, table)):
        organ = None if roi.listed is not None else _organ(roi.name)
        lesion = roi.listed is not None or (roi.kind in _LESION_TYPES and not _NO_LESION.match(roi.name))
        if not (organ or lesion) or not (mask := rasterise(roi.contours_mm, reference.grid)).any():
            continue
        if organ:
            regions[organ] = regions.get(organ, False) | mask
        else:
            lesions.append((np.flatnonzero(mask), roi.listed or {}))
    if not lesions:
        return replace(reference, regions=regions)
    labels = label_volume([voxels for voxels, _ in lesions], reference.grid)
    features = {label: given for label, (_, given) in enumerate(lesions, start=1) if (labels == label).any()}
    return replace(reference, regions=regions, lesion_labels=labels, lesions=features)


def label_volume(parts: Sequence[np.ndarray], grid: Grid) -> np.ndarray:
    """Labels from 1, for the flat indices of each part. Where parts overlap, the smaller keeps the voxel."""
    if len(parts) > MOST_LABELS:
        raise Refusal("too_large", f"It has {len(parts)} lesions, over the limit of {MOST_LABELS}. Remove some.")
    labels = np.zeros(grid.shape, np.uint8)
    for index in sorted(range(len(parts)), key=lambda index: -len(parts[index])):
        labels.flat[parts[index]] = index + 1
    return labels


def _organ(name: str) -> str | None:
    words = re.findall(r"[a-z]+", name.casefold())
    organ = " ".join(word for word in words if word not in _SIDES and word not in ("total", "whole")).removesuffix("s")
    side = next((_SIDES[word] for word in words if word in _SIDES), None)
    if organ not in ORGANS:
        return None
    return f"{side} {organ}" if side and organ == "kidney" else organ


def _read_rois(file: File, nac: Series, table: LesionTable) -> list[Roi]:
    try:
        with file.open() as stream:
            return list(_rois(pydicom.dcmread(stream, force=True), nac, table))
    except (InvalidDicomError, AttributeError, KeyError, ValueError, OSError, EOFError) as error:
        raise Refusal("bad_contours", "Its RT structure set is damaged. Export that again, or remove it.") from error


def _rois(dataset: pydicom.Dataset, nac: Series, table: LesionTable) -> Iterator[Roi]:
    described = {item.ROINumber: item for item in dataset.StructureSetROISequence}
    observations = dataset.get("RTROIObservationsSequence", [])
    kinds = {item.ReferencedROINumber: item.get("RTROIInterpretedType") or "" for item in observations}
    for item in dataset.ROIContourSequence:
        roi = described[item.ReferencedROINumber]
        closed = [one for one in item.get("ContourSequence", []) if one.ContourGeometricType.startswith("CLOSED")]
        contours_mm = [np.array(one.ContourData, dtype=float).reshape(-1, 3) for one in closed]
        if any(len(points) != one.NumberOfContourPoints for points, one in zip(contours_mm, closed, strict=True)):
            raise ValueError("a contour is cut short")
        if contours_mm and roi.ReferencedFrameOfReferenceUID == nac.frame_of_reference_uid:
            name = str(roi.get("ROIName") or "")
            listed = table.features(str(dataset.get("PatientID") or ""), nac.study_uid, name)
            yield Roi(name, kinds.get(roi.ROINumber, "").upper(), contours_mm, listed)
