import numpy as np
from scipy import ndimage

from petac_imaging.dicom import find_series
from petac_imaging.nifti import read_nifti
from petac_imaging.resample import resample
from petac_imaging.volume import Unit
from petac_validation.exams.contours import LesionTable, rasterise, with_contours
from petac_validation.reference import Reference
from tests.support.paired_exams import GRID, X, Y, Z, square_mm
from tests.support.scans import read_one


def test_contours_on_finer_slices_with_a_hole():
    ring = [square_mm((4, 4, z), half) for z in np.arange(-8, 18, 2.0) for half in (28, 12)]
    distance = np.maximum(abs(X - 4), abs(Y - 4))
    assert np.array_equal(rasterise(ring, GRID), (distance < 28) & (distance > 12) & (Z > -9) & (Z < 17))
    assert rasterise([square_mm((1, 1, 5), 1)], GRID).sum() == 1
    assert not rasterise([square_mm((900, 1, 5), 10)], GRID).any()


def test_the_ibsi_contours_give_the_ibsi_mask(shared_data):
    folder = shared_data / "suv-reference" / "DRO_0_0"
    pet = read_one(folder / "PT")
    grid = pet.grid.upright()
    ours = (
        with_contours(Reference(grid, None, None), pet, find_series([folder]).series, LesionTable()).lesion_labels > 0
    )
    theirs = resample(read_nifti(folder / "mask" / "DRO_mask.nii.gz", Unit.LABEL), grid).array > 0
    drawn = ours.any(axis=(1, 2))
    assert drawn.sum() == 16
    # Their contours run within the mask's outermost voxels.
    inner = ndimage.binary_erosion(theirs, np.ones((1, 3, 3)), iterations=2)
    assert not (ours & ~theirs).any()
    assert not (inner & ~ours)[drawn].any()
