"""The patch for a bundle's self-test. It comes from the phantom, so that a bundle holds no patient's image."""

from functools import cache

import numpy as np

from petac_imaging.phantom.scan import DEMO_SUV_FACTOR, demo_scan
from petac_imaging.resample import resample
from petac_imaging.volume import Array, Unit, Volume
from petac_models.patching.normalisation import Normalisation
from petac_models.patching.tiling import Tiling, cut

SLICES = 48  # lungs, tumour and liver


@cache
def _phantom_suv() -> Volume:
    nac = demo_scan(slices=SLICES).nac
    return nac.with_array(nac.array * DEMO_SUV_FACTOR, Unit.SUV_BW)


def sample_patch(tiling: Tiling, normalisation: Normalisation) -> Array:
    """The middle of the scan, as the network takes it."""
    volume = resample(_phantom_suv(), tiling.grid_for(_phantom_suv().grid))
    start = (np.subtract(volume.grid.shape, tiling.patch) // 2).tolist()
    patch = normalisation.for_scan(volume)(cut(volume.array, tuple(start), tiling.patch))
    return patch.reshape(1, 1, *tiling.network_patch)
