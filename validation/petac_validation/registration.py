"""Whether an exam's CT lies where its PET does. If it does not, the CT-corrected PET is wrong, and no reference."""

import numpy as np
from scipy import ndimage

from petac_imaging.body import LUNG_BELOW_HU, body_mask
from petac_imaging.resample import resample, smooth
from petac_imaging.volume import AIR_HU, Mask, Unit, Volume, triple
from petac_validation.records import Alignment

VOXEL_MM = 8.0
SOFT_TISSUE_HU = 100.0  # the synthetic CT's bone is too uncertain to steer by
LEAST_VOXELS = 8  # along each axis
LEAST_DIAPHRAGM_CM2 = 50.0
LEAST_LUNG_MM = 30.0  # along the body; less is gas in the gut
LUNG_ML = 300.0


def measure_alignment(ct: Volume, sct: Volume, ct_seen: Mask | None = None) -> Alignment | None:
    """Register a CT without its table to the synthetic CT, which lies where the PET does. Both share an upright grid.

    Return None for a scan that is too small to register.
    """
    shift_mm = _shift_mm(ct, sct, ct_seen)
    return None if shift_mm is None else Alignment(shift_mm=shift_mm, diaphragm_mm=_diaphragm_mm(ct, sct))


def _shift_mm(ct: Volume, sct: Volume, ct_seen: Mask | None) -> tuple[float, float, float] | None:
    """Return how far the CT lies from the synthetic CT, in the patient's x, y and z."""
    import SimpleITK as sitk

    grid = ct.grid.with_spacing((VOXEL_MM, VOXEL_MM, VOXEL_MM))
    if min(grid.shape) < LEAST_VOXELS:
        return None

    def image(volume: Volume) -> sitk.Image:
        soft = resample(volume.with_array(volume.array.clip(AIR_HU, SOFT_TISSUE_HU)), grid).array
        return sitk.GetImageFromArray(smooth(soft, 2 * VOXEL_MM, grid.spacing_mm))

    method = sitk.ImageRegistrationMethod()  # it works in voxels
    method.SetMetricAsMeanSquares()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(learningRate=1.0, minStep=0.02, numberOfIterations=100)
    method.SetInitialTransform(sitk.TranslationTransform(3))
    method.SetNumberOfWorkUnits(1)  # so that the sums, and with them the result, are the same on every machine
    seen = np.ones(ct.grid.shape, bool) if ct_seen is None else ct_seen
    inside = ndimage.binary_erosion(resample(ct.with_array(seen, Unit.LABEL), grid).array > 0, iterations=2)
    # The CT is the fixed image, so that the samples are the same at every step, and none is of what it did not see.
    method.SetMetricFixedMask(sitk.GetImageFromArray(inside.astype(np.uint8)))
    try:
        voxels = method.Execute(image(ct), image(sct)).GetParameters()
    except RuntimeError:  # the two have no samples in common
        return None
    return triple(np.round(-np.array(voxels[::-1]) * VOXEL_MM @ np.asarray(grid.axes), 1) + 0.0)


def _diaphragm_mm(ct: Volume, sct: Volume) -> float | None:
    """Return how much nearer the head the lungs end in the CT: the median over the columns that are lung in both."""
    apart_mm = _lung_base_mm(ct) - _lung_base_mm(sct)
    both = np.isfinite(apart_mm)
    area_cm2 = both.sum() * ct.grid.spacing_mm[1] * ct.grid.spacing_mm[2] / 100
    return round(float(np.median(apart_mm[both])), 1) if area_cm2 >= LEAST_DIAPHRAGM_CM2 else None


def _lung_base_mm(ct: Volume) -> np.ndarray:
    """Return the height at which each column's lung begins, or NaN where it has none or the scan cuts it off."""
    labels, _ = ndimage.label(ndimage.binary_opening(body_mask(ct) & (ct.array < LUNG_BELOW_HU)))
    large = np.bincount(labels.ravel()) * ct.grid.voxel_ml >= LUNG_ML
    lung, slice_mm = large[labels] & (labels > 0), ct.grid.spacing_mm[0]
    lowest = lung.argmax(axis=0)
    return np.where((lowest > 0) & (lung.sum(axis=0) * slice_mm >= LEAST_LUNG_MM), lowest * slice_mm, np.nan)
