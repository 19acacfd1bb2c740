"""The insertion test, on corrections whose behaviour is known."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from skimage.transform import iradon, radon

from petac_imaging.physics.attenuation import hu_to_mu, mu_to_hu
from petac_imaging.resample import resample, smooth
from petac_imaging.volume import Grid, Unit, Volume
from petac_validation.insertion import insertion_test

GRID = Grid((50, 72, 72), (5, 5, 5), (-177.5, -177.5, 0))
X, Y, Z = np.moveaxis(GRID.position_mm(np.moveaxis(np.indices(GRID.shape), 0, -1)), -1, 0)
BODY = np.hypot(X, Y) < 130
LUNG = np.hypot(np.abs(X) - 60, Y + 10) < 40
BONE = np.hypot(np.abs(X) - 40, Y - 85) < 16
CT = Volume(np.select([LUNG, BONE, BODY], [-750, 500, 30], -1000).astype(np.float32), GRID, Unit.HU)
TABLE = 0.096 * ((Y[0] > 145) & (Y[0] < 155) & (np.abs(X[0]) < 90)).astype(np.float32)


def traced_survival(mu_per_cm):
    """Follow 90 lines through each pixel of one slice, without petac's projector."""
    angles = np.arange(90) * 2.0
    sinogram = np.exp(-0.5 * radon(mu_per_cm, angles, circle=False, preserve_range=True))
    return iradon(sinogram, angles, len(mu_per_cm), filter_name=None, circle=False) * 2 / np.pi


SURVIVAL = traced_survival(hu_to_mu(CT.array[0]) + TABLE)
NAC = CT.with_array(1000 * BODY * SURVIVAL, Unit.PROPORTIONAL)


def keeps_all(nac):
    return NAC.with_array(resample(nac, GRID).array / SURVIVAL)


def shares(lesions):
    return np.array([lesion.kept for lesion in lesions])


def test_a_right_correction_keeps_every_lesion_in_every_tissue():
    lesions = insertion_test(NAC, CT, keeps_all, table=TABLE)
    assert shares(lesions) == pytest.approx(np.ones(30), abs=0.04)
    assert pdist([lesion.position_mm for lesion in lesions]).min() >= 50
    for tissue, mask in {"lung": LUNG, "bone": BONE, "soft tissue": BODY & ~LUNG & ~BONE}.items():
        sites = [np.rint(GRID.index(one.position_mm)).astype(int) for one in lesions if one.tissue == tissue]
        assert len(sites) >= 5
        assert all(mask[tuple(site)] for site in sites)


def test_a_lesion_is_twice_the_median_uptake_and_13_mm_wide():
    seen = []
    lesions = insertion_test(NAC, CT, lambda nac: seen.append(nac) or keeps_all(nac), table=TABLE)
    added = (seen[1].array - seen[0].array) / SURVIVAL
    gaussian_ml = (13 / 10 * np.sqrt(np.pi / np.log(16))) ** 3
    assert len(seen) == 2
    assert added.sum() * GRID.voxel_ml == pytest.approx(len(lesions) * 2000 * gaussian_ml, rel=0.03)


def test_a_blur_keeps_what_the_two_widths_say():
    def blurs(nac):
        return nac.with_array(smooth(keeps_all(nac).array, 13, GRID.spacing_mm))

    assert shares(insertion_test(NAC, CT, blurs, table=TABLE)) == pytest.approx(np.full(30, 2**-1.5), abs=0.02)


def test_a_correction_that_erases_spots_in_the_lung_is_caught():
    def erases(nac):
        return nac.with_array(np.where(LUNG, 1000, keeps_all(nac).array))

    for lesion in insertion_test(NAC, CT, erases, table=TABLE):
        assert lesion.kept == pytest.approx(0 if lesion.tissue == "lung" else 1, abs=0.04)


def test_the_table_comes_from_the_ct_where_it_shows_one_and_is_the_usual_one_otherwise():
    given = shares(insertion_test(NAC, CT, keeps_all, table=TABLE))
    shown = shares(insertion_test(NAC, CT.with_array(mu_to_hu(hu_to_mu(CT.array) + TABLE)), keeps_all))
    none, usual = (shares(insertion_test(NAC, CT, keeps_all, table=table)) for table in (0 * TABLE, None))
    assert shown == pytest.approx(given, abs=0.005)
    assert none.mean() > given.mean() + 0.02
    assert none.mean() > usual.mean() + 0.02


def test_the_sites_depend_on_the_seed_and_not_on_how_the_scan_is_stored():
    feet_first = Grid(GRID.shape, GRID.spacing_mm, (177.5, -177.5, 245), ((0, 0, -1), (0, 1, 0), (-1, 0, 0)))
    first = insertion_test(NAC, CT, keeps_all)
    turned = insertion_test(resample(NAC, feet_first), CT, keeps_all)
    assert [one.position_mm for one in turned] == [one.position_mm for one in first]
    assert shares(turned) == pytest.approx(shares(first), abs=1e-4)
    assert insertion_test(NAC, CT, keeps_all, seed=1)[0].position_mm != first[0].position_mm
