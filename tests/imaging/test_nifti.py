import zlib

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from petac_imaging.cores import all_cores
from petac_imaging.nifti import read_nifti, write_nifti
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Unit, Volume
from tests.support.scans import assert_same_in_patient_space, small_volume

AXES = [
    ((0, 0, 1), (0, 1, 0), (1, 0, 0)),
    ((0, 0, -1), (0, 1, 0), (1, 0, 0)),
    ((0, -1, 0), (0.6, 0, 0.8), (0.8, 0, -0.6)),
]


@pytest.mark.parametrize("axes", AXES)
def test_simpleitk_and_we_read_each_other(tmp_path, axes):
    volume = Volume(small_volume().array, Grid((6, 10, 12), (3, 4, 5), (-31, -17, -100), axes), Unit.SUV_BW)
    write_nifti(volume, tmp_path / "ours.nii.gz")
    image = sitk.ReadImage(tmp_path / "ours.nii.gz")
    assert image[7, 5, 2] == volume.array[2, 5, 7]
    assert image.TransformIndexToPhysicalPoint((7, 5, 2)) == pytest.approx(volume.grid.position_mm((2, 5, 7)), abs=1e-4)
    sitk.WriteImage(image, tmp_path / "theirs.nii")
    assert_same_in_patient_space(read_nifti(tmp_path / "theirs.nii", Unit.SUV_BW), volume)


@pytest.mark.parametrize("unit", [Unit.HU, Unit.SUV_BW])
def test_slabs_that_are_compressed_apart_make_one_gzip_member(tmp_path, unit):
    volume = small_volume((100, 10, 12), unit)
    with all_cores():
        for name in ("a.nii", "a.nii.gz"):
            write_nifti(volume, tmp_path / name, "A description that needs an extension of the header. " * 3)
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)  # it verifies the checksum, and stops after one member
    assert inflater.decompress((tmp_path / "a.nii.gz").read_bytes()) == (tmp_path / "a.nii").read_bytes()
    assert inflater.eof and not inflater.unused_data
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "a.nii.gz")), volume.array)


def test_scaled_integers_in_metres_with_one_time_point(tmp_path):
    image = nibabel.Nifti1Image(np.ones((4, 3, 2, 1), ">i2"), np.diag([0.005, 0.004, 0.003, 1]))
    image.header.set_slope_inter(2, 1)
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "scan.nii")
    volume = read_nifti(tmp_path / "scan.nii", Unit.PROPORTIONAL)
    assert volume.grid.spacing_mm == pytest.approx((3, 4, 5)) and (volume.array == 3).all()


@pytest.mark.parametrize(
    ("array", "affine", "code"),
    [
        (np.full((3, 3, 3), np.nan), np.eye(4), "non_finite"),
        (np.ones((3, 3, 3, 2)), np.eye(4), "dynamic_series"),
        (np.ones((3, 3)), np.eye(4), "not_a_volume"),
        (np.ones((3, 3, 3)), None, "bad_geometry"),
        (np.ones((3, 3, 3)), np.diag([900, 900, 900, 1]), "bad_geometry"),
        (np.ones((3, 3, 3)), np.eye(4) + 0.3 * np.diag([1, 1, 0], 1), "sheared_series"),
        (np.ones((3000, 2, 2)), np.eye(4) / 10, "too_large"),
    ],
)
def test_refusals(tmp_path, array, affine, code):
    nibabel.Nifti1Image(array, affine).to_filename(tmp_path / "scan.nii")
    with pytest.raises(Refusal) as refused:
        read_nifti(tmp_path / "scan.nii", Unit.PROPORTIONAL)
    assert refused.value.code == code


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
@pytest.mark.parametrize("length", [0, 100, -100])
def test_truncated_files(tmp_path, name, length):
    write_nifti(small_volume(), tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:length])
    with pytest.raises(Refusal, match="truncated"):
        read_nifti(tmp_path / name, Unit.PROPORTIONAL)
