"""The organs and lesions of RT structure sets, and the CSV file that describes those lesions.

A contour's name may hold a patient's name, so none is kept.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom.errors import InvalidDicomError

from petac_imaging.dicom import File, Series
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Mask
from petac_validation.exams.spreadsheet import CsvLine, identifier, read_lines
from petac_validation.reference import Reference

MOST_LABELS = 255
ORGANS = ("aorta", "bladder", "blood pool", "brain", "heart", "kidney", "liver", "lung", "muscle", "spleen")
# By RTROIInterpretedType (3006,00A4). All others are outlines, margins, devices and organs.
_LESION_TYPES = {"", "NONE", "UNKNOWN", "GTV", "TUMOR", "LESION"}
_NO_LESION = re.compile(r"(body|external|skin|outline|couch|table|[pci]tv|(spinal.?)?cord|o?esophagus)(?![a-z])", re.I)
_SIDES = {"l": "left", "lt": "left", "left": "left", "r": "right", "rt": "right", "right": "right"}
SAME_PLANE_MM = 0.05


class LesionTable:
    """The optional CSV file that gives contoured lesions their site and PSMA-RADS score."""

    def __init__(self, path: Path | None = None) -> None:
        self._entries: dict[tuple[str, str, str], tuple[int, dict[str, str]]] = {}
        self._used: set[int] = set()
        for line in read_lines(path, ("patient_id", "roi"), ("study_uid", "site", "psma_rads")) if path else ():
            key = (
                identifier(line.required("patient_id")),
                identifier(line.required("roi")),
                line.text("study_uid") or "",
            )
            site = line.text("site")
            given = {"site": site and site.casefold(), "psma_rads": _psma_rads(line)}
            features = {name: value for name, value in given.items() if value}
            first, earlier = self._entries.setdefault(key, (line.number, features))
            if earlier != features:
                raise line.fault(
                    f"line {first} says otherwise of this lesion. Remove one, or add a `study_uid` column."
                )

    def features(self, patient_id: str, study_uid: str, roi: str) -> dict[str, str] | None:
        """Return the site and the score of a contour, or None if the table does not list it."""
        key = identifier(patient_id), identifier(roi)
        if (entry := self._entries.get((*key, study_uid)) or self._entries.get((*key, ""))) is None:
            return None
        self._used.add(entry[0])
        return entry[1]

    def unused_lines(self) -> list[int]:
        """Return the numbers of the lines that no call of `features` has matched."""
        return [number for number, _ in self._entries.values() if number not in self._used]


def _psma_rads(line: CsvLine) -> str | None:
    if (value := line.text("psma_rads")) is None:
        return None
    if score := re.fullmatch(r"(?:PSMA\W?RADS\W*)?([1-5])(?:[.,]0+|\W?([A-DT]))?", value.upper()):
        return score[1] + (score[2] or "")
    raise line.fault(f'`psma_rads` is "{value}". Give a score from 1 to 5, such as 4 or 3A.')


@dataclass(frozen=True)
class Roi:
    """One region of interest of a structure set."""

    name: str
    kind: str
    contours_mm: Sequence[np.ndarray]
    listed: Mapping[str, str] | None  # what the lesion table says


def with_contours(reference: Reference, nac: Series, study: Sequence[Series], lesion_table: LesionTable) -> Reference:
    """Return the reference with the organs and lesions of every structure set in the NAC's frame of reference."""
    sets = {
        one.sop_instance_uid: one.file for other in study if other.modality == "RTSTRUCT" for one in other.instances
    }
    regions: dict[str, Mask] = {}
    lesions: list[tuple[np.ndarray, Mapping[str, str]]] = []
    for roi in (roi for _, file in sorted(sets.items()) for roi in _read_rois(file, nac, lesion_table)):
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
    """Label each part, given as flat indices, from 1 upwards. Where parts overlap, the smaller keeps the voxel."""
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


def _read_rois(file: File, nac: Series, lesion_table: LesionTable) -> list[Roi]:
    try:
        with file.open() as stream:
            return list(_rois(pydicom.dcmread(stream, force=True), nac, lesion_table))
    except (InvalidDicomError, AttributeError, KeyError, ValueError, OSError, EOFError) as error:
        raise Refusal("bad_contours", "Its RT structure set is damaged. Export that again, or remove it.") from error


def _rois(dataset: pydicom.Dataset, nac: Series, lesion_table: LesionTable) -> Iterator[Roi]:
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
            listed = lesion_table.features(str(dataset.get("PatientID") or ""), nac.study_uid, name)
            yield Roi(name, kinds.get(roi.ROINumber, "").upper(), contours_mm, listed)


def rasterise(contours_mm: Sequence[np.ndarray], grid: Grid) -> Mask:
    """Return the voxels whose centres lie inside planar contours. A contour within another is a hole.

    The contours may be drawn on the slices of a CT, so each slice of the grid takes the nearest plane of contours.
    """
    contours = [grid.index(points) for points in contours_mm]
    if max(np.ptp(points[:, 0]) for points in contours) > 0.5:
        raise Refusal(
            "oblique_contours", "Its contours do not lie in the PET's slices. Draw them on transverse slices."
        )
    levels = np.array([points[:, 0].mean() for points in contours])
    same = SAME_PLANE_MM / grid.spacing_mm[0]
    steps = np.diff(np.sort(levels))
    # A gap of over 7 mm lies between two parts, not between two slices.
    steps = steps[(steps > same) & (steps < 7 / grid.spacing_mm[0])]
    reach = (steps.min() if steps.size else 1.0) / 2 + same
    mask = np.zeros(grid.shape, bool)
    for index in range(grid.shape[0]):
        nearest = levels[np.abs(levels - index).argmin()]
        if abs(nearest - index) <= reach:
            for in_plane in np.flatnonzero(np.abs(levels - nearest) <= same):
                _toggle(mask[index], contours[in_plane][:, 1:])
    centre = np.rint(np.concatenate(contours).mean(axis=0)).astype(int)
    if not mask.any() and ((centre >= 0) & (centre < grid.shape)).all():
        mask[tuple(centre)] = True  # smaller than a voxel
    return mask


def _toggle(plane: Mask, points: np.ndarray) -> None:
    from matplotlib.path import Path as Polygon  # slow to import, and most exams have no contours

    start = np.ceil(points.min(axis=0)).clip(0, plane.shape).astype(int)
    stop = (np.floor(points.max(axis=0)) + 1).clip(start, plane.shape).astype(int)
    centres = np.argwhere(np.ones(stop - start, bool)) + start
    inside = centres[Polygon(points).contains_points(centres)]
    plane[tuple(inside.T)] ^= True
