"""Inputs that must be stopped, and attenuation maps spoilt on purpose. The tests of the checks use them too."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from petac_imaging.body import LUNG_BELOW_HU, patient_mask
from petac_imaging.facts import ScanFacts
from petac_imaging.physics.attenuation import hu_to_mu, mu_to_hu
from petac_imaging.volume import Mask, Volume
from petac_models.bundles.card import Card
from petac_models.checks.check import Check
from petac_models.checks.result import CoarseResult
from petac_models.correction import check_result
from petac_models.model import Prediction
from petac_models.uptake import Uptake

LEAST_ADDED_ML = 1000.0  # a map to which a fault adds less tissue than this does not count as spoilt


def noise(nac: Volume) -> Volume:
    rows, columns = nac.grid.shape[1:]
    y, x = np.indices((rows, columns))
    field = np.hypot(y / rows - 0.5, x / columns - 0.5) < 0.48
    return nac.with_array(np.random.default_rng(0).gamma(2, size=nac.grid.shape) * field)


def shuffled(nac: Volume) -> Volume:
    return nac.with_array(np.random.default_rng(0).permutation(nac.array))


def one_side_dark(nac: Volume) -> Volume:
    """Divide one side of the middle 13 cm by 30."""
    array = nac.array.copy()
    array[_middle(nac, 130), :, : nac.grid.shape[2] // 2] /= 30
    return nac.with_array(array)


def front_missing(nac: Volume) -> Volume:
    """Empty the front half of the body in every slice."""
    array = nac.array.copy()
    array[:, : round(ndimage.center_of_mass(np.sqrt(array.clip(0)))[1])] = 0
    return nac.with_array(array)


def _lungs(sct: Volume) -> Mask:
    return ndimage.binary_dilation(ndimage.binary_erosion(patient_mask(sct)) & (sct.array < LUNG_BELOW_HU))


def _between_limbs(sct: Volume) -> Mask:
    """Return the gaps between the legs, and between the arms and the head or trunk."""
    body = patient_mask(sct)
    between = (body.cumsum(axis=2) > 0) & (body[..., ::-1].cumsum(axis=2)[..., ::-1] > 0)
    return between & ndimage.binary_dilation(~body)


def _behind_the_back(sct: Volume) -> Mask:
    """Return a layer of 4 cm behind the middle 15 cm of the body."""
    body, layer, slices = patient_mask(sct), np.zeros(sct.grid.shape, bool), _middle(sct, 150)
    for rows in range(1, round(40 / sct.grid.spacing_mm[1]) + 1):
        layer[slices, rows:] |= body[slices, :-rows]
    return layer & ndimage.binary_dilation(~body)


def _middle(volume: Volume, length_mm: float) -> slice:
    middle, reach = volume.grid.shape[0] // 2, round(length_mm / 2 / volume.grid.spacing_mm[0])
    return slice(max(middle - reach, 0), middle + reach)


WRONG_INPUTS = {
    "noise": noise,
    "shuffled slices": shuffled,
    "one side dark": one_side_dark,
    "front half missing": front_missing,
}
_SCALED = {"attenuation 20 % high": 1.2, "attenuation 20 % low": 0.8}
_FILLED = {"lungs filled": _lungs, "tissue between limbs": _between_limbs, "tissue in the halo": _behind_the_back}
WRONG_MAPS = (*_SCALED, *_FILLED)


def spoilt(prediction: Prediction, fault: str) -> Prediction | None:
    """Return the prediction with one of `WRONG_MAPS`, or None where the scan has no room for that fault."""
    sct = prediction.sct
    if fault in _SCALED:
        return replace(prediction, sct=sct.with_array(mu_to_hu(_SCALED[fault] * hu_to_mu(sct.array))))
    added = _FILLED[fault](sct)
    hu = np.where(added, np.maximum(sct.array, 0), sct.array)
    if (hu - sct.array).sum() / 1000 * sct.grid.voxel_ml < LEAST_ADDED_ML:
        return None
    offset = prediction.offset
    if fault == "tissue in the halo":  # a network that invents tissue there gives it activity too
        estimate = prediction.nac.array * np.exp(prediction.log_ratio.array) + offset.array
        offset = offset.with_array(offset.array + added * (0.6 * np.median(estimate[patient_mask(sct)]) - estimate))
    return replace(prediction, sct=sct.with_array(hu), offset=offset)


def checks_of(card: Card, prediction: Prediction, facts: ScanFacts) -> list[Check]:
    """Run the checks of a result on a prediction."""
    return check_result(card, CoarseResult(Uptake(card.correction, prediction, facts.prone), facts))
