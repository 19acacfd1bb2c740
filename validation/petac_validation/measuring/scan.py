"""Measuring every figure of one result."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import AIR_HU, Mask, Volume, triple
from petac_validation import scores
from petac_validation.measuring import automatic, papers
from petac_validation.measuring.pictures import pictures
from petac_validation.records import (
    WHOLE_BODY,
    CheckValue,
    CtFigures,
    HotSpot,
    InsertedLesion,
    NoiseFigures,
    Origin,
    PetFigures,
    ScanLabel,
    ScanRecord,
    UptakeLevel,
)
from petac_validation.reference import Reference
from petac_validation.registration import measure_alignment

# Where the scale is not known yet, MAE and SSIM are tabulated at these gains, most closely where most scans fall.
GAINS = sorted({2.0 ** (sign * step) for step in (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2) for sign in (-1, 1)})


def measure_scan(
    label: ScanLabel,
    sct: Volume | None,
    ac: Volume | None,
    reference: Reference,
    *,
    checks: Iterable[Any] = (),
    overridden: Sequence[str] = (),
    calibrated: bool = False,
    notes: Sequence[str] = (),
    noisy: Iterable[tuple[int, Volume]] = (),
    inserted: Iterable[InsertedLesion] = (),
) -> ScanRecord:
    """Measure a synthetic CT and a corrected PET against their reference, and return the record.

    `checks` are `Check`s or their dictionaries. `noisy` gives the synthetic CT for each level of added noise.
    A scan that a check has stopped may come without either image.
    """
    figures: dict[str, Any] = {}
    pet_pair = ct_pair = None
    regions = _regions(reference)
    none = np.zeros(reference.grid.shape, np.uint8)
    hot_spots = none if reference.ac is None else automatic.find_hot_spots(reference.ac, reference.body)
    labels, origin = _lesions(reference, hot_spots)
    if ac is not None and reference.ac is not None:
        level = measure_level(ac, reference)
        ours = reference.ac.with_array(resample(ac, reference.grid).array * level.shape_scale)
        figures["pet"] = _pet_figures(ours, reference.ac, level, reference, regions, hot_spots, labels, origin)
        pet_pair = ours, reference.ac
    if sct is not None and reference.ct is not None:
        sct, true_ct = scores.clamped_on(sct, reference.grid), scores.clamped_on(reference.ct, reference.grid)
        figures["ct"] = _ct_figures(sct, true_ct, reference)
        figures["alignment"] = measure_alignment(true_ct, sct, reference.ct_seen)
        ct_pair = sct, true_ct
        lesions = {"lesions (automatic)" if origin == "automatic" else "lesions": labels > 0}
        figures |= _dong_figures(sct, true_ct, reference, {WHOLE_BODY: reference.body} | regions | lesions, noisy)
    values = [CheckValue.model_validate(check) for check in checks]
    if not figures and (sct or ac or all(check.passed for check in values)):
        raise Refusal(
            "no_reference", "The exam has no reference for what this model gives. Add its CT-corrected PET or its CT."
        )
    return ScanRecord(
        label=label,
        simulated=reference.simulated,
        body_diameter_mm=reference.body_diameter_mm,
        calibrated=calibrated,
        checks=values,
        overridden=list(overridden),
        notes=list(notes),
        pictures=pictures(pet_pair, ct_pair, reference.body),
        inserted=list(inserted),
        **figures,
    )


def measure_level(ac: Volume, reference: Reference) -> UptakeLevel:
    """Compare the mean of our PET in the body with the reference's."""
    if reference.ac is None:
        raise Refusal("no_reference", "The exam has no CT-corrected PET. Add the one made from the same acquisition.")
    ours = resample(ac, reference.grid).array
    if not (np.isfinite(ours).all() and ours[reference.body].sum() > 0):
        raise Refusal("empty_result", "The result has no activity in the reference's body. Check that they overlap.")
    return UptakeLevel(
        shape_scale=scores.matching_scale(ours, reference.ac.array, reference.body),
        known_scale=reference.known_scale(ac.unit),
        units=(ac.unit, reference.ac.unit),
    )


def _regions(reference: Reference) -> dict[str, Mask]:
    if reference.regions or reference.ac is None or reference.ct is None:
        return dict(reference.regions)
    found = automatic.find_regions(reference.ac, reference.ct, reference.body)
    return {f"{name} (automatic)": mask for name, mask in found.items()}


def _lesions(reference: Reference, hot_spots: np.ndarray) -> tuple[np.ndarray, Origin]:
    """Return the labels of the exam's own lesions, or else those of its hot spots."""
    if reference.lesion_labels is None:
        return hot_spots, "automatic"
    # Only the simulator knows a lesion's true diameter.
    by_simulator = any("diameter_mm" in lesion for lesion in reference.lesions.values())
    return reference.lesion_labels, "simulated" if by_simulator else "contoured"


def hot_spot_values(ours: Volume, truth: Volume, labels: np.ndarray, suv_factor: float | None) -> list[HotSpot]:
    """Compare the highest values in each labelled hot spot."""
    spots = []
    for voxels in ndimage.value_indices(labels, ignore_value=0).values():
        true = truth.array[voxels]
        position_mm = triple(truth.grid.position_mm([axis[true.argmax()] for axis in voxels]))
        ratio = ours.array[voxels].max() / true.max()
        spots.append(HotSpot(position_mm=position_mm, max_ratio=ratio, suv_max=suv_factor and suv_factor * true.max()))
    return spots


def _pet_figures(
    ours: Volume,
    truth: Volume,
    level: UptakeLevel,
    reference: Reference,
    regions: Mapping[str, Mask],
    hot_spots: np.ndarray,
    labels: np.ndarray,
    origin: Origin,
) -> PetFigures:
    ratio = partial(scores.mean_ratio, ours.array, truth.array)
    body = reference.body
    gains = GAINS if level.known_scale is None else sorted({1.0, level.known_scale / level.shape_scale})
    return PetFigures(
        level=level,
        body=papers.moments(ours.array[body], truth.array[body]),
        image=papers.moments(ours.array, truth.array),
        peak=truth.array.max(),
        lung_ratio=None if reference.ct is None else ratio(scores.lung_mask(reference.ct, body)),
        region_ratios={name: found for name, mask in regions.items() if (found := ratio(mask)) is not None},
        gains=gains,
        mae_percent=papers.mae_percent(ours.array, truth.array, gains),
        ssim=papers.ssim(ours.array, truth.array, gains),
        lesions=papers.lesion_values(ours.array, truth, reference, labels, origin),
        hot_spots=hot_spot_values(ours, truth, hot_spots, reference.suv_per(truth.unit)),
    )


def _ct_figures(sct: Volume, true_ct: Volume, reference: Reference) -> CtFigures:
    # From air upwards, since a peak has no meaning on a scale with negative values.
    ours, truth = sct.array[reference.body] - AIR_HU, true_ct.array[reference.body] - AIR_HU
    own = scores.ct_scores(sct, true_ct, reference.body, reference.ct_seen)
    return CtFigures.model_validate(own | {"ncc": papers.ncc(ours, truth), "psnr_db": papers.psnr_db(ours, truth)})


def _dong_figures(
    sct: Volume, true_ct: Volume, reference: Reference, regions: Mapping[str, Mask], noisy: Iterable[tuple[int, Volume]]
) -> dict[str, Any]:
    reprojection = reference.ac and papers.Reprojection(reference.ac, true_ct, reference.ct_seen, sct)
    reprojected = reprojection.figures(sct, regions) if reprojection else {}
    noise = {}
    for percent, noisy_sct in noisy:
        noisy_sct = scores.clamped_on(noisy_sct, reference.grid)
        pet = reprojection and reprojection.figures(noisy_sct, {WHOLE_BODY: reference.body})[WHOLE_BODY]
        mae_hu = scores.mae_hu(noisy_sct, true_ct, reference.body)
        noise[percent] = NoiseFigures(mae_hu=mae_hu, me_percent=pet.me_percent if pet else None)
    return {"noise": noise, "reprojected": reprojected}
