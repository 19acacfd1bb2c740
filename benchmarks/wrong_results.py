"""Inputs that must be stopped, and attenuation maps spoilt on purpose. The tests of the checks use them too."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from petac_imaging.body import patient_mask
from petac_imaging.physics.attenuation import hu_to_mu, mu_to_hu
from petac_imaging.volume import Volume
from petac_models.model import Prediction


def noise(nac: Volume) -> Volume:
    rows, columns = nac.grid.shape[1:]
    y, x = np.indices((rows, columns))
    field = np.hypot(y / rows - 0.5, x / columns - 0.5) < 0.48
    return nac.with_array(np.random.default_rng(0).gamma(2, size=nac.grid.shape) * field)


def shuffled(nac: Volume) -> Volume:
    return nac.with_array(np.random.default_rng(0).permutation(nac.array))


def lungs_filled(sct: Volume) -> np.ndarray:
    return np.where(ndimage.binary_erosion(patient_mask(sct)), np.maximum(sct.array, 0), sct.array)


def gaps_filled(sct: Volume) -> np.ndarray:
    """Tissue between the legs, and between the arms and the head or trunk."""
    body = patient_mask(sct)
    between = (body.cumsum(axis=2) > 0) & (body[..., ::-1].cumsum(axis=2)[..., ::-1] > 0)
    return np.where(between & ~ndimage.binary_erosion(body), np.maximum(sct.array, 0), sct.array)


WRONG_MAPS = {
    "lungs filled": lungs_filled,
    "attenuation 20 % high": lambda sct: mu_to_hu(1.2 * hu_to_mu(sct.array)),
    "attenuation 20 % low": lambda sct: mu_to_hu(0.8 * hu_to_mu(sct.array)),
    "tissue between limbs": gaps_filled,
}


def spoilt(prediction: Prediction, fault: str) -> Prediction:
    return replace(prediction, sct=prediction.sct.with_array(WRONG_MAPS[fault](prediction.sct)))
