"""Everything that is measured of one result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import AIR_HU, Mask, Volume
from petac_validation import scores
from petac_validation.measuring import automatic, dong, ma
from petac_validation.measuring.pictures import pictures
from petac_validation.records import (
    WHOLE_BODY,
    CheckValue,
    CtFigures,
    Level,
    NoiseFigures,
    Origin,
    PetFigures,
    ScanLabel,
    ScanRecord,
)
from petac_validation.reference import Reference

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
    notes: Sequence[str] = (),
    noisy: Iterable[tuple[int, Volume]] = (),
) -> ScanRecord:
    """`checks` are `Check`s or their dictionaries. `noisy` gives the synthetic CT for each level of added noise."""
    figures: dict[str, Any] = {}
    pet_pair = ct_pair = None
    regions = _regions(reference)
    labels, origin = _lesions(reference)
    if ac is not None and reference.ac is not None:
        level = measure_level(ac, reference)
        ours = reference.ac.with_array(resample(ac, reference.grid).array * level.shape_scale)
        figures["pet"] = _pet_figures(ours, reference.ac, level, reference, regions, labels, origin)
        pet_pair = ours, reference.ac
    if sct is not None and reference.ct is not None:
        sct, true_ct = scores.clamped_on(sct, reference.grid), scores.clamped_on(reference.ct, reference.grid)
        figures["ct"] = _ct_figures(sct, true_ct, reference)
        ct_pair = sct, true_ct
        lesions = {"lesions (automatic)" if origin == "automatic" else "lesions": labels > 0}
        figures |= _dong_figures(sct, true_ct, reference, {WHOLE_BODY: reference.body} | regions | lesions, noisy)
    if not figures:
        raise Refusal(
            "no_reference", "The exam has no reference for what this model gives. Add its CT-corrected PET or its CT."
        )
    return ScanRecord(
        label=label,
        simulated=reference.simulated,
        body_diameter_mm=reference.body_diameter_mm,
        checks=[CheckValue.model_validate(check) for check in checks],
        overridden=list(overridden),
        notes=list(notes),
        pictures=pictures(pet_pair, ct_pair, reference.body),
        **figures,
    )


def measure_level(ac: Volume, reference: Reference) -> Level:
    if reference.ac is None:
        raise Refusal("no_reference", "The exam has no CT-corrected PET. Add the one made from the same acquisition.")
    ours = resample(ac, reference.grid).array
    if not (np.isfinite(ours).all() and ours[reference.body].sum() > 0):
        raise Refusal("empty_result", "The result has no activity in the reference's body. Check that they overlap.")
    return Level(
        shape_scale=scores.matching_scale(ours, reference.ac.array, reference.body),
        known_scale=reference.known_scale(ac.unit),
        units=(ac.unit, reference.ac.unit),
    )


def _regions(reference: Reference) -> dict[str, Mask]:
    if reference.regions or reference.ac is None or reference.ct is None:
        return dict(reference.regions)
    found = automatic.find_regions(reference.ac, reference.ct, reference.body)
    return {f"{name} (automatic)": mask for name, mask in found.items()}


def _lesions(reference: Reference) -> tuple[np.ndarray, Origin]:
    if reference.lesion_labels is not None:
        return reference.lesion_labels, "simulated" if reference.simulated else "contoured"
    if reference.simulated or reference.ac is None:
        return np.zeros(reference.grid.shape, np.uint8), "simulated"
    return automatic.find_lesions(reference.ac, reference.body), "automatic"


def _pet_figures(
    ours: Volume,
    truth: Volume,
    level: Level,
    reference: Reference,
    regions: Mapping[str, Mask],
    labels: np.ndarray,
    origin: Origin,
) -> PetFigures:
    def ratio(region: Mask) -> float | None:
        error = scores.mean_error_percent(ours.array, truth.array, region)
        return None if error is None else 1 + error / 100

    body = reference.body
    gains = GAINS if level.known_scale is None else sorted({1.0, level.known_scale / level.shape_scale})
    return PetFigures(
        level=level,
        body=ma.moments(ours.array[body], truth.array[body]),
        image=ma.moments(ours.array, truth.array),
        peak=truth.array.max(),
        lung_ratio=None if reference.ct is None else ratio(scores.lung_mask(reference.ct, body)),
        tumour_ratio=ratio(scores.tumour_mask(truth.array)),
        region_ratios={name: found for name, mask in regions.items() if (found := ratio(mask)) is not None},
        gains=gains,
        mae_percent=ma.mae_percent(ours.array, truth.array, gains),
        ssim=ma.ssim(ours.array, truth.array, gains),
        lesions=ma.lesion_values(ours.array, truth, reference, labels, origin),
    )


def _ct_figures(sct: Volume, true_ct: Volume, reference: Reference) -> CtFigures:
    # From air upwards, since a peak has no meaning on a scale with negative values.
    ours, truth = sct.array[reference.body] - AIR_HU, true_ct.array[reference.body] - AIR_HU
    own = scores.ct_scores(sct, true_ct, reference.body, reference.ct_seen)
    return CtFigures.model_validate(own | {"ncc": dong.ncc(ours, truth), "psnr_db": dong.psnr_db(ours, truth)})


def _dong_figures(
    sct: Volume, true_ct: Volume, reference: Reference, regions: Mapping[str, Mask], noisy: Iterable[tuple[int, Volume]]
) -> dict[str, Any]:
    reprojection = reference.ac and dong.Reprojection(reference.ac, true_ct, reference.ct_seen, sct)
    noise = {}
    for percent, noisy_sct in noisy:
        noisy_sct = scores.clamped_on(noisy_sct, reference.grid)
        pet = reprojection and reprojection.figures(noisy_sct, {WHOLE_BODY: reference.body})[WHOLE_BODY]
        mae_hu = scores.mae_hu(noisy_sct, true_ct, reference.body)
        noise[percent] = NoiseFigures(mae_hu=mae_hu, me_percent=pet.me_percent if pet else None)
    return {"noise": noise, "reprojected": reprojection.figures(sct, regions) if reprojection else {}}
