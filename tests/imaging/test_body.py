from contextlib import nullcontext
from itertools import permutations

import numpy as np
import pytest

from petac import read_series
from petac_imaging.body import body_mask, require_long_axis, without_table
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume

GRID = Grid((40, 70, 100), (5, 5, 5), (-247.5, -172.5, 0))
X, Y, Z = np.moveaxis(GRID.position_mm(np.moveaxis(np.indices(GRID.shape), 0, -1)), -1, 0)
TRUNK = (X / 140) ** 2 + (Y / 100) ** 2 < 1
ARM = np.hypot(X - 190, Y) < 28
END_CAP = (np.abs(X) < 120) & (Y > 120) & (Y < 160)


def ct_of(tissue):
    return Volume(np.where(tissue, 0, -1000).astype(np.float32), GRID, Unit.HU)


@pytest.mark.parametrize(
    ("part", "kept"),
    [
        pytest.param(END_CAP & (Z > 80) & (Z < 120), False, id="the table's end cap"),
        pytest.param(END_CAP & (Z < 40), False, id="the end cap where the scan ends"),
        pytest.param(END_CAP[:, ::-1] & (Z < 40), False, id="the end cap under a prone patient"),
        pytest.param(ARM & (Z > 80) & (Z < 120), False, id="a device beside the patient"),
        pytest.param(ARM, True, id="an arm"),
        pytest.param(ARM & (Z < 30), True, id="an elbow that enters the scan"),
        pytest.param(ARM & (Z > 40) & (Z < 160), True, id="a forearm that enters the field of view"),
        pytest.param((np.abs(X) < 180) & (Y < -115) & (Z > 60) & (Z < 130), True, id="forearms above the chest"),
    ],
)
def test_loose_parts_go_and_limbs_stay(part, kept):
    ct = ct_of(TRUNK | part)
    assert np.array_equal(without_table(ct).array, (ct if kept else ct_of(TRUNK)).array)
    assert body_mask(ct)[part].mean() > 0.8 if kept else not body_mask(ct)[part].any()


def test_the_parts_are_judged_alike_in_coronal_slices():
    ct = ct_of(TRUNK | (ARM & (Z < 30)) | (END_CAP & (Z < 40)))
    coronal = Grid((70, 40, 100), (5, 5, 5), GRID.origin_mm, ((0, 1, 0), (0, 0, 1), (1, 0, 0)))
    assert np.array_equal(resample(without_table(resample(ct, coronal)), GRID).array, without_table(ct).array)


def test_the_real_ct_loses_the_end_cap_of_its_table(shared_data):
    grid = read_series(shared_data / "acrin-042" / "nac").grid
    ct = resample(read_series(shared_data / "acrin-042" / "ct").volume(), grid)
    assert ct.array[tuple(np.rint(grid.index((77, 199, 16))).astype(int))] > 0
    rows_y_mm = grid.position_mm([(0, row, 0) for row in range(grid.shape[1])])[:, 1]
    assert without_table(ct).array[:, rows_y_mm > 160].max() == -1000


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("body", ["cut off at both ends", "cut off and padded", "from head to toe"])
def test_a_body_must_run_from_foot_to_head(order, body):
    z, y, x = np.ogrid[-1:1:120j, -1:1:32j, -1:1:40j]
    inside = (y / 0.5) ** 2 + (x / 0.7) ** 2 + (z / 0.9) ** 2 * (body == "from head to toe") < 1
    pet = (0.01 * (y**2 + x**2 < 1) + inside * np.ones_like(z))[: None if body == "from head to toe" else 20]
    pet = np.pad(pet, 4 * (body == "cut off and padded")).transpose(order).astype(np.float32)
    with pytest.raises(Refusal, match="implausible orientation") if order[0] else nullcontext():
        require_long_axis(Volume(pet, Grid(pet.shape, (15, 15, 15)), Unit.PROPORTIONAL), "It")
