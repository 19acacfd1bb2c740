"""Which corrected PET and which CT belong to a NAC series. Choosing them reads headers only."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from petac_imaging.dicom import Kind, Series
from petac_imaging.volume import Grid
from petac_validation.reference import LEAST_OVERLAP, Reference, build_reference

SAME_ACQUISITION_S = 300
_DAY_S = 86_400


def references_for(nac: Series, series: Sequence[Series]) -> tuple[Series | None, Series | None]:
    """Return the corrected PET and the CT that belong to a NAC, or None for either.

    Of several, the one that covers most of the NAC is chosen, and then the one most like it.
    """

    def best(kind: Kind) -> Series | None:
        usable = [other for other in _in_study(nac, series, kind) if _objection(nac, other) is None]
        return max(usable, key=lambda other: _merit(nac, other), default=None)

    return best(Kind.CORRECTED), best(Kind.CT)


def why_missing(nac: Series, series: Sequence[Series], kind: Kind) -> str:
    """Explain why `references_for` found no series of this kind."""
    reasons = [_objection(nac, other) or "" for other in _in_study(nac, series, kind)]
    return " ".join(reasons) or f"The study has no {kind}."


def read_reference(nac: Series, ac: Series | None, ct: Series | None) -> Reference:
    """Read the corrected PET and the CT of a NAC series. The exam counts as simulated if any of the three is."""
    if refusal := nac.not_static():
        raise refusal
    volumes = ac.volume() if ac else None, ct.volume() if ct else None
    if ac and volumes[0]:
        nac, ac = nac.held_against(volumes[0]), ac.held_against(volumes[0])
    reference = build_reference(nac.grid, *volumes, nac.facts.suv_factor, ac.facts.suv_factor if ac else None)
    return replace(reference, simulated=any(_is_simulated(series) for series in (nac, ac, ct) if series))


def _is_simulated(series: Series) -> bool:
    """The header marks synthetic data and scans of a phantom. petac's own phantom names its maker "Simulated"."""
    marks = (series.header.text(keyword).upper() for keyword in ("SyntheticData", "QualityControlSubject"))
    return "YES" in marks or series.header.text("Manufacturer") == "Simulated"


def _in_study(nac: Series, series: Sequence[Series], kind: Kind) -> list[Series]:
    key = (kind, nac.study_uid, nac.patient_key)
    return [other for other in series if (other.kind, other.study_uid, other.patient_key) == key]


def _objection(nac: Series, other: Series) -> str | None:
    if other.frame_of_reference_uid != nac.frame_of_reference_uid:
        return f"{other.label} has another frame of reference."
    if problem := other.problem() or other.not_static():
        return problem.message
    if _coverage(nac.grid, other.grid) < (LEAST_OVERLAP if other.kind is Kind.CORRECTED else 0.1):
        return f"{other.label} covers too little of the NAC."
    if other.kind is Kind.CORRECTED and _apart_s(nac, other) > SAME_ACQUISITION_S:
        return f"{other.label} was acquired at another time."
    return None


def _merit(nac: Series, other: Series) -> tuple[float, ...]:
    ours, theirs = nac.grid.upright(), other.grid.upright()
    transverse = abs(other.grid.axes[0][2]) > 0.9  # rather than a coronal or sagittal reformat
    # The widest CT cuts off the least of the patient.
    alike = theirs.extent_mm[2] if other.kind is Kind.CT else -abs(theirs.spacing_mm[2] - ours.spacing_mm[2])
    # A study may also hold a PET that other software made, which is not this acquisition's reconstruction.
    same_maker = other.kind is Kind.CT or other.header.text("Manufacturer") == nac.header.text("Manufacturer")
    return same_maker, round(_coverage(ours, theirs), 1), transverse, round(alike, 1), -(other.number or 0)


def _coverage(grid: Grid, other: Grid) -> float:
    """Return the share of the first grid's length, from foot to head, that the other covers."""
    (low, high), (other_low, other_high) = _ends_mm(grid), _ends_mm(other)
    return max(min(high, other_high) - max(low, other_low), 0) / (high - low)


def _ends_mm(grid: Grid) -> tuple[float, float]:
    low, high = sorted(grid.position_mm(np.array([(0, 0, 0), grid.shape]) - 0.5)[:, 2].tolist())
    return low, high


def _apart_s(nac: Series, other: Series) -> float:
    """Return the time between two acquisitions. Dates are ignored, since anonymisers shift them differently."""
    ours, theirs = ({frame.acquired for frame in one.frames if frame.acquired} for one in (nac, other))
    if not ours or not theirs:
        return 0.0
    gaps = ((a - b).total_seconds() % _DAY_S for a in ours for b in theirs)
    return min(min(gap, _DAY_S - gap) for gap in gaps)
