"""Records as flat rows, which the CSV files hold and the summaries draw on.

Each PET figure stands twice: in absolute units, and under `shape_only_`, after scaling the scan to its reference.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # it loads `interpolate` at its first use

from petac_imaging.volume import Triple
from petac_validation.records import WHOLE_BODY, Lesion, PetFigures, ScanRecord
from petac_validation.scale import SiteExam, fitted_scale
from petac_validation.statistics import summarise

Row = dict[str, Any]
SHAPE_ONLY = "shape_only_"


@dataclass(frozen=True)
class HotSpotErrors:
    """The error of our highest value in each of some hot spots."""

    count: int
    mean_percent: float
    sd_percent: float | None
    worst_percent: float


def absolute_gain(record: ScanRecord, records: Sequence[ScanRecord]) -> float | None:
    """Return our mean uptake over the reference's, at the known scale or at that of the scanner's other patients."""
    if record.pet is None:
        return None
    level = record.pet.level
    alike = [
        SiteExam(other.label.name, other.label.patient, other.pet.level, other.body_diameter_mm)
        for other in records
        if other.pet is not None
        and (other.label.scanner, other.pet.level.units) == (record.label.scanner, level.units)
        and not other.refused
    ]
    scale = level.known_scale or fitted_scale(alike, without_patient=record.label.patient)
    return scale and scale / level.shape_scale


def scan_row(record: ScanRecord, gain: float | None) -> Row:
    """Return the figures of one scan. `gain` is its `absolute_gain`."""
    row: Row = {f"group_{name}": value for name, value in record.label.groups.items()}
    row |= {"simulated": record.simulated, "body_diameter_mm": record.body_diameter_mm, "refused": record.refused}
    row |= {"calibrated": record.calibrated, "measured": bool(record.pet or record.ct)}
    row["failed_checks"] = ", ".join(check.name for check in record.checks if not check.passed)
    row |= {"overridden": " ".join(record.overridden), "notes": " ".join(record.notes)}
    row["mismatch"] = record.alignment and record.alignment.mismatch
    if alignment := record.alignment:
        row |= {"ct_shift_mm": math.hypot(*alignment.shift_mm), "diaphragm_mm": alignment.diaphragm_mm}
        row |= {f"ct_shift_{name}": value for name, value in _place(alignment.shift_mm).items()}
    if ct := record.ct:
        row |= {"mae_hu": ct.mae_hu, "bone_dice": ct.bone_dice}
        row |= {"correction_factor_percent": ct.correction_factor_percent, "worst_slab_percent": ct.worst_slab_percent}
        row |= {"dong_ct_ncc": ct.ncc, "dong_ct_psnr_db": ct.psnr_db}
    if pet := record.pet:
        row["scale"] = "known" if pet.level.known_scale else "other patients" if gain else "none"
        row["uptake_percent"] = _percent(1.0, gain)
        row["hot_spots"] = None if pet.hot_spots is None else len(pet.hot_spots)
        row |= _both_ways(lambda at: _pet_figures(pet, at), gain)
    if kept := summarise(lesion.kept for lesion in record.inserted):
        row |= {"inserted": kept.n, "kept_mean": kept.mean, "kept_sd": kept.sd}
        row |= {"kept_lowest": kept.lowest, "kept_highest": kept.highest}
    if record.noise and record.ct:
        whole = record.reprojected.get(WHOLE_BODY)
        row |= {"noise_0_mae_hu": record.ct.mae_hu, "noise_0_me_percent": whole and whole.me_percent}
    for percent, figures in record.noise.items():
        row |= {f"noise_{percent}_{name}": value for name, value in figures}
    return row | {f"check_{check.name}": check.value for check in record.checks}


def region_rows(record: ScanRecord, gain: float | None) -> list[Row]:
    """Return a row for each region, with the error of its mean uptake and Dong's figures."""
    ratios = record.pet.region_ratios if record.pet else {}
    return [
        {"region": name, "uptake_percent": _percent(ratios.get(name), gain)}
        | {SHAPE_ONLY + "uptake_percent": _percent(ratios.get(name), 1.0)}
        | {f"dong_{figure}": value for figure, value in record.reprojected.get(name, ())}
        for name in {**record.reprojected, **ratios}
    ]


def lesion_rows(record: ScanRecord, gain: float | None) -> list[Row]:
    """Return a row for each lesion, with its features and the errors of its SUVmax and SUVmean."""
    return [_lesion_row(lesion, gain) for lesion in (record.pet.lesions if record.pet else ())]


def hot_spot_rows(record: ScanRecord, gain: float | None) -> list[Row]:
    """Return a row for each hot spot: its place, its SUV in the reference, and the error of our highest value."""
    return [
        _place(spot.position_mm)
        | {"suv_max": spot.suv_max, "max_percent": _percent(spot.max_ratio, gain)}
        | {SHAPE_ONLY + "max_percent": _percent(spot.max_ratio, 1.0)}
        for spot in (record.pet and record.pet.hot_spots) or ()
    ]


def insertion_rows(record: ScanRecord) -> list[Row]:
    """Return a row for each inserted lesion: its tissue, its place, and the share of its height that was kept."""
    return [
        {"tissue": one.tissue} | _place(one.position_mm) | {"kept": one.kept, "error_percent": _percent(one.kept, 1.0)}
        for one in record.inserted
    ]


def hot_spot_errors(errors_percent: Iterable[float | None]) -> HotSpotErrors | None:
    """Summarise the errors that are not None."""
    if (found := summarise(errors_percent)) is None:
        return None
    return HotSpotErrors(found.n, found.mean, found.sd, max(found.lowest, found.highest, key=abs))


def _place(position_mm: Triple) -> Row:
    return dict(zip(("x_mm", "y_mm", "z_mm"), position_mm, strict=True))


def _lesion_row(lesion: Lesion, gain: float | None) -> Row:
    def errors(at: float) -> Row:
        return {"suv_max_percent": _percent(lesion.max_ratio, at), "suv_mean_percent": _percent(lesion.mean_ratio, at)}

    return lesion.model_dump(exclude={"max_ratio", "mean_ratio"}) | _both_ways(errors, gain)


def _both_ways(figures: Callable[[float], Row], gain: float | None) -> Row:
    shape_only = figures(1.0)
    absolute = figures(gain) if gain else dict.fromkeys(shape_only)
    return absolute | {SHAPE_ONLY + name: value for name, value in shape_only.items()}


def _pet_figures(pet: PetFigures, gain: float) -> Row:
    squared_error = pet.image.squared_error(gain)
    spots = hot_spot_errors(_percent(spot.max_ratio, gain) for spot in pet.hot_spots or ())
    return {
        "nmse_percent": 100 * pet.body.squared_error(gain) / pet.body.truth,
        "lung_percent": _percent(pet.lung_ratio, gain),
        "hot_spot_mean_percent": spots and spots.mean_percent,
        "hot_spot_sd_percent": spots and spots.sd_percent,
        "hot_spot_worst_percent": spots and spots.worst_percent,
        "ma_nmse_percent": 100 * squared_error / pet.image.truth,
        "ma_psnr_db": 10 * math.log10(pet.peak**2 / squared_error) if squared_error else None,
        "ma_mae_percent": _looked_up(pet.gains, pet.mae_percent, gain),
        "ma_ssim": _looked_up(pet.gains, pet.ssim, gain),
    }


def _percent(ratio: float | None, gain: float | None) -> float | None:
    return None if ratio is None or gain is None else 100 * (gain * ratio - 1)


def _looked_up(gains: Sequence[float], values: Sequence[float | None], gain: float) -> float | None:
    if gain in gains:
        return values[gains.index(gain)]
    if None in values or not gains[0] < gain < gains[-1]:
        return None
    return float(scipy.interpolate.PchipInterpolator(gains, np.array(values, dtype=float))(gain))
