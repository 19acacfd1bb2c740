import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petac_imaging.body import body_mask, without_table
from petac_imaging.phantom.scan import demo_scan
from petac_imaging.physics.attenuation import hu_to_mu, mu_to_hu
from petac_imaging.physics.projector import projector
from petac_imaging.physics.reprojection import correct_by_physics, reconstruction
from petac_imaging.physics.scanner import Protocol, acquire
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.volume import Grid, Unit, Volume

GRID = Grid((3, 64, 64), (5, 5, 5))
RADIUS_MM = np.broadcast_to(5 * np.hypot(*(np.indices((64, 64)) - 31.5)), GRID.shape)
DISC = np.clip((100 - RADIUS_MM) / 5 + 0.5, 0, 1).astype(np.float32)


def water(density=1.0):
    return Volume(DISC * 1000 * density - 1000, GRID, Unit.HU)


@pytest.mark.parametrize(
    ("hu", "kvp", "mu"), [(-1000, 120, 0), (-500, 120, 0.048), (0, 80, 0.096), (1000, 120, 0.1491), (1000, 80, 0.1354)]
)
def test_attenuation_follows_carney(hu, kvp, mu):
    assert hu_to_mu(hu, kvp) == pytest.approx(mu, abs=1e-5)


@given(st.floats(-1000, 3000), st.sampled_from([80, 100, 120, 140]))
def test_hu_come_back_from_attenuation(hu, kvp):
    assert mu_to_hu(hu_to_mu(hu, kvp), kvp) == pytest.approx(hu, abs=0.01)


@pytest.mark.parametrize("tof_fwhm_mm", [None, 45])
def test_line_integrals_are_the_chords_of_a_disc(tof_fwhm_mm):
    system = projector(64, 5.0, 48, 8, tof_fwhm_mm)
    measured = system.line_integrals(system.columns(DISC))[:, :, 0, 0].mean(axis=0)
    offset_mm = (np.arange(len(measured)) - 0.5) * 5 - 157.5
    inner = np.abs(offset_mm) < 85
    assert np.allclose(measured[inner], 2 * np.sqrt(100**2 - offset_mm[inner] ** 2) / 10, rtol=0.02)


@pytest.mark.parametrize("tof_fwhm_mm", [None, 45])
def test_a_cylinder_is_flat_when_corrected_and_hollow_when_not(tof_fwhm_mm):
    protocol = Protocol(tof_fwhm_mm, counts=1e8, scatter_fraction=0.3, subsets=8, iterations=3)
    suv, mu = Volume(2 * DISC, GRID, Unit.SUV_BW), Volume(0.096 * DISC, GRID, Unit.MU_PER_CM)
    nac, ac = acquire(suv, mu, protocol, np.random.default_rng(0))
    core, rim = RADIUS_MM < 30, (RADIUS_MM > 75) & (RADIUS_MM < 85)
    assert [ac.array[core].mean(), ac.array[rim].mean()] == pytest.approx([2, 2], rel=0.03)
    assert nac.array[core].mean() < 0.85 * nac.array[rim].mean() < 0.6


def test_reconstruction_with_a_lighter_map_loses_what_the_chords_say():
    activity = Volume(DISC, GRID, Unit.SUV_BW)
    right, wrong = (reconstruction(activity, water())(water(density)).array for density in (1, 0.9))
    assert right[RADIUS_MM < 80].mean() == pytest.approx(1, abs=0.02)
    assert wrong.sum() / right.sum() == pytest.approx(np.exp(-0.0096 * 17), abs=0.015)  # mean chord: 16 r / 3 pi


def test_physics_with_the_true_ct_restores_the_phantom():
    scan = demo_scan(slices=16)
    body, corrected = body_mask(scan.ct), correct_by_physics(scan.nac, scan.ct)
    truth = scan.ac.array[body]
    assert corrected.array[body].mean() == pytest.approx(truth.mean(), rel=0.12)  # it leaves the scatter in
    assert np.square(corrected.array[body] - truth).sum() / np.square(truth).sum() < 0.06


def test_projecting_finely_only_around_the_body_keeps_the_answer(monkeypatch):
    scan = demo_scan(slices=40)
    cropped = correct_by_physics(scan.nac, scan.ct).array
    monkeypatch.setattr("petac_imaging.physics.reprojection.HALO_MM", 1000.0)
    whole = correct_by_physics(scan.nac, scan.ct).array
    hot = whole > np.quantile(whole[body_mask(scan.ct)], 0.99)
    assert 0 < np.abs(cropped[hot] / whole[hot] - 1).max() < 0.002


@pytest.mark.parametrize("prone", [False, True])
def test_the_table_lies_under_the_patient(prone):
    mu = table_attenuation(RADIUS_MM < 60, 5, Table(shells_water_mm=10, foam_density=0), prone)
    assert mu[:, 32].sum() * 0.5 == pytest.approx(0.096, rel=1e-3)
    assert not mu[RADIUS_MM[0] < 60].any()
    assert (np.flatnonzero(mu[:, 32]) < 32).all() == prone


def test_the_table_is_removed_and_lung_behind_a_thin_wall_is_not():
    hu = np.where(RADIUS_MM < 100, 0, -1000).astype(np.float32)
    lung = (RADIUS_MM < 82) & (np.indices(GRID.shape)[2] > 36)
    hu[lung] = -750
    with_table = hu.copy()
    with_table[:, 57:59] = 200
    assert np.array_equal(without_table(Volume(with_table, GRID, Unit.HU)).array, hu)
