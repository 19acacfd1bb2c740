"""The CT Image module."""

import numpy as np
from pydicom import Dataset

from petac_imaging.dicom.writing.files import Attributes
from petac_imaging.dicom.writing.template import put
from petac_imaging.volume import Array, Grid

KVP = 120  # at which petac's HU are defined; reconstruction software converts them to attenuation by it
_INTERCEPT_HU = -1024


def describe_ct(template: Dataset) -> None:
    put(
        template,
        ImageType=["DERIVED", "SECONDARY", "AXIAL"],
        KVP=KVP,
        AcquisitionNumber=None,
        PatientPosition="",
        PixelRepresentation=0,
        RescaleIntercept=_INTERCEPT_HU,
        RescaleSlope=1,
        RescaleType="HU",
        WindowCenter=40,
        WindowWidth=400,
    )


def ct_pixels(index: int, hu: Array) -> Attributes:
    stored = np.rint(hu)
    stored -= _INTERCEPT_HU
    return {"PixelData": stored.clip(0, 2**15 - 1 - _INTERCEPT_HU, out=stored).astype(np.uint16)}


def square_grid(grid: Grid, matrix: int) -> Grid:
    """The same slices and field of view, in square pixels."""
    pixel_mm = max(grid.extent_mm[1:]) / matrix
    return grid.centred((grid.shape[0], matrix, matrix), (grid.spacing_mm[0], pixel_mm, pixel_mm))
