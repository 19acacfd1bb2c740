import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import distance
from skimage import metrics

from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume
from petac_validation.measuring import automatic, papers
from petac_validation.measuring.scan import measure_scan
from petac_validation.records import ScanLabel, ScanRecord
from petac_validation.reference import Reference, build_reference, field_of_view
from petac_validation.report.rows import absolute_gain, scan_row
from petac_validation.scores import bone_dice, correction_factor_errors
from tests.support.paired_exams import GRID, SUV_FACTOR, X, Y, Z, ball, toy_exam

TOY = toy_exam()
LABEL = ScanLabel(name="one", patient="a")


def changed(volume, where, gain=1.0, offset=0.0):
    return volume.with_array(np.where(where, volume.array * gain + offset, volume.array))


def scores(sct, ac):
    record = measure_scan(LABEL, sct, ac, Reference(GRID, TOY.ac, TOY.ct))
    return SimpleNamespace(**scan_row(record, absolute_gain(record, [record])))


def test_the_scores_of_known_errors():
    ac = changed(changed(TOY.ac, TOY.lung, 1.2), TOY.lesions == 2, 0.9)
    sct = changed(TOY.ct, TOY.body, offset=-30)
    found = scores(sct, ac)
    nmse = 100 * metrics.normalized_root_mse(TOY.ac.array, ac.array) ** 2
    assert (found.mae_hu, found.lung_percent, found.hot_spots) == pytest.approx((30, 20, 2), rel=1e-4)
    spots = found.hot_spot_mean_percent, found.hot_spot_sd_percent, found.hot_spot_worst_percent
    assert spots == pytest.approx((-5, 50**0.5, -10), rel=1e-4)
    assert found.nmse_percent == pytest.approx(nmse, rel=1e-3)
    # 30 HU is 0.0029 /cm, and a line through this body, weighted by its length, runs about 22 cm in it.
    assert found.correction_factor_percent == pytest.approx(100 * np.expm1(-30 * 9.6e-5 * 22), abs=0.5)


def test_the_correction_factor_of_a_lighter_cylinder_and_of_its_worst_slab():
    grid = Grid((48, 64, 64), (5, 5, 5))
    disc = np.clip((100 - 5 * np.hypot(*(np.indices((64, 64)) - 31.5))) / 5 + 0.5, 0, 1).astype(np.float32)
    density = np.ones((48, 1, 1), np.float32)
    water = Volume(1000 * disc * density - 1000, grid, Unit.HU)
    density[7:31] = 0.9
    chords_cm = 2 * np.sqrt(10**2 - np.linspace(-10, 10, 999) ** 2)
    expected = np.average(np.exp(-0.1 * 0.096 * chords_cm), weights=chords_cm) - 1
    found = correction_factor_errors(water.with_array(1000 * disc * density - 1000), water)
    assert found == pytest.approx((expected / 2, expected), abs=0.003)


def test_bone_dice_counts_only_what_the_ct_saw():
    ours, truth = (changed(TOY.ct, TOY.body & (np.abs(X - middle) < 32), offset=1000) for middle in (16, -16))
    bones = [(ct.array > 150).ravel() for ct in (ours, truth)]
    assert bone_dice(ours, truth, None) == pytest.approx(1 - distance.dice(*bones))
    assert (bone_dice(ours, truth, np.abs(X) < 16), bone_dice(TOY.ct, TOY.ct, None)) == (1, None)


def test_every_hot_spot_counts_whatever_was_contoured():
    grid = Grid((40, 40, 40), (5, 5, 5))
    array = np.ones(grid.shape, np.float32)
    for number, corner in enumerate(itertools.product((6, 18, 30), repeat=3)):
        array[tuple(slice(first, first + 3) for first in corner)] = 40 - number
    truth, ct = Volume(array, grid, Unit.SUV_BW), Volume(0 * array, grid, Unit.HU)
    reference = Reference(grid, truth, ct, lesion_labels=(array == 40).astype(np.uint8))
    record = measure_scan(LABEL, None, truth.with_array(np.where(array == 14, 3.5, array)), reference)
    row = scan_row(record, absolute_gain(record, [record]))
    assert (len(record.pet.lesions), row["hot_spots"], row["hot_spot_worst_percent"]) == (1, 27, pytest.approx(-75))
    assert (record.pet.hot_spots[-1].position_mm, record.pet.hot_spots[-1].suv_max) == ((150, 150, 150), 14)


def test_shape_only_forgives_the_scale_and_unscaled_does_not():
    found = scores(None, changed(TOY.ac, True, 1.5))
    assert found.shape_only_nmse_percent == pytest.approx(0, abs=1e-4)
    assert (found.nmse_percent, found.lung_percent, found.hot_spot_worst_percent) == pytest.approx(
        (25, 50, 50), rel=1e-4
    )


def test_what_the_ct_did_not_see_is_not_scored_as_air():
    seen = X < 130
    cut = TOY.ct.with_array(np.where(seen, TOY.ct.array, -3024))
    reference = build_reference(GRID, TOY.ac, cut)
    record = measure_scan(LABEL, TOY.ct, None, reference)
    assert np.array_equal(reference.ct_seen, seen)
    assert (record.ct.mae_hu, record.ct.correction_factor_percent) == pytest.approx((0, 0), abs=0.3)
    assert measure_scan(LABEL, TOY.ct, None, replace(reference, ct_seen=None)).ct.correction_factor_percent > 3


def test_an_exams_own_table_is_the_one_in_its_ct_even_where_that_is_short():
    board = (Y > 130) & (Y < 146) & (np.abs(X) < 160)  # 2 by 40 voxels of 0.64 cm2
    short = resample(TOY.ct.with_array(np.where(board, -200, TOY.ct.array)), GRID.box((0, 0, 0), (8, 40, 48)))
    table = build_reference(GRID.centred((24, 40, 64), GRID.spacing_mm), None, short).measured_table().attenuation
    assert table.array.sum() * table.grid.spacing_mm[1] ** 2 / 100 == pytest.approx(80 * 0.64 * 0.8 * 0.096, rel=0.03)
    assert build_reference(GRID, TOY.ac, TOY.ct).table is None


def test_the_field_of_view_ends_at_a_circle_padded_with_air():
    circle = (X / 192) ** 2 + (Y / 160) ** 2 <= 1
    assert np.array_equal(field_of_view(TOY.ct.with_array(np.where(circle, TOY.ct.array, -1024))), circle)
    assert field_of_view(TOY.ct).all()


def test_the_reference_is_cut_to_what_the_corrected_pet_covers():
    short = resample(TOY.ac, GRID.box((4, 0, 0), (20, 40, 48)))
    reference = build_reference(GRID, short, resample(TOY.ct, GRID.box((0, 0, 0), (14, 40, 48))))
    assert reference.grid == short.grid
    assert reference.ct_seen.all(axis=(1, 2)).tolist() == [True] * 10 + [False] * 10
    with pytest.raises(Refusal, match="less than half"):
        build_reference(GRID, resample(TOY.ac, GRID.box((0, 0, 0), (5, 40, 48))), None)


def test_the_reference_is_decayed_to_the_time_of_the_nac():
    reference = build_reference(GRID, TOY.ac, None, suv_factor=4e-4, ac_suv_factor=3e-4)
    np.testing.assert_allclose(reference.ac.array * 4e-4, TOY.ac.array * 3e-4, rtol=1e-6)
    assert (reference.known_scale(Unit.SUV_BW), reference.known_scale(Unit.PROPORTIONAL)) == (pytest.approx(2500), None)
    assert (reference.body ^ TOY.body).mean() < 0.05
    assert reference.body_diameter_mm == pytest.approx(2 * (150 * 110) ** 0.5, rel=0.06)


def test_dongs_figures_match_independent_packages():
    rng = np.random.default_rng(0)
    truth = rng.uniform(1, 5, 500).astype(np.float32)
    ours = truth * rng.uniform(0.7, 1.1, 500).astype(np.float32)
    found = papers.reprojected_figures(ours, truth)
    assert found.me_percent == pytest.approx(100 * np.mean((truth - ours) / truth))
    assert found.nmse_percent == pytest.approx(100 * metrics.normalized_root_mse(truth, ours) ** 2)
    assert found.ncc == pytest.approx(stats.pearsonr(ours, truth).statistic)
    assert found.psnr_db == pytest.approx(metrics.peak_signal_noise_ratio(truth, ours, data_range=ours.max()))


def test_reprojection_has_dongs_sign():
    reference = build_reference(GRID, TOY.ac, TOY.ct)
    too_light = changed(TOY.ct, TOY.body, offset=-50)
    record = measure_scan(LABEL, too_light, None, reference, noisy=[(5, reference.ct)])
    assert 5 < record.reprojected["whole body"].me_percent < 15
    assert (record.noise[5].mae_hu, record.noise[5].me_percent) == (0, 0)
    assert ScanRecord.model_validate_json(record.model_dump_json()) == record


def test_the_noise_has_the_stated_size():
    ratio = papers.with_noise(TOY.nac, 20).array[TOY.body] / TOY.nac.array[TOY.body]
    assert (ratio.mean(), ratio.std()) == pytest.approx((1, 0.2), abs=0.005)


def test_ssim_matches_scikit_image():
    truth, ours = TOY.ac.array, 2 * TOY.nac.array
    theirs = [metrics.structural_similarity(truth, gain * ours, data_range=truth.max()) for gain in (0.5, 1.3)]
    assert papers.ssim(ours, truth, (0.5, 1.3)) == pytest.approx(theirs, abs=1e-5)
    assert papers.ssim(ours[:6], truth[:6], (1,)) == [None]


def test_lesions_and_the_liver_are_found_and_labelled_automatic():
    assert np.array_equal(automatic.find_hot_spots(TOY.ac, TOY.body), TOY.lesions)
    liver = automatic.find_regions(TOY.ac, TOY.ct, TOY.body)["liver"]
    assert liver.sum() > 10
    assert TOY.liver[liver].all()
    reference = build_reference(GRID, TOY.ac, TOY.ct, SUV_FACTOR)
    pet = measure_scan(LABEL, None, TOY.ac, reference).pet
    assert set(pet.region_ratios) == {"soft tissue (automatic)", "lung (automatic)", "liver (automatic)"}
    found = [(lesion.origin, lesion.suv_mean, lesion.hu_mean) for lesion in pet.lesions]
    assert found == [("automatic", pytest.approx(suv, abs=0.2), pytest.approx(42, abs=1)) for suv in (9, 8)]


def test_a_lesion_that_touches_a_hotter_one_is_found_too():
    first, second = ball((60, -20, -75), 13), ball((60, -20, -35), 17)
    bridge = ball((60, -20, -55), 12)
    ac = TOY.ac.with_array(np.select([first, second, bridge, TOY.body], [30, 20, 10, 1]))
    labels = automatic.find_hot_spots(ac, TOY.body)
    assert (labels.max(), set(labels[first]), set(labels[second])) == (2, {1}, {2})


def test_a_result_stored_feet_first_scores_the_same():
    flipped = Grid(GRID.shape, GRID.spacing_mm, (X.max(), Y.min(), Z.max()), ((0, 0, -1), (0, 1, 0), (-1, 0, 0)))
    ours = Volume(TOY.nac.array[::-1, :, ::-1], flipped, TOY.nac.unit)
    upright = measure_scan(LABEL, None, TOY.nac, build_reference(GRID, TOY.ac, TOY.ct))
    assert measure_scan(LABEL, None, ours, build_reference(flipped, TOY.ac, TOY.ct)) == upright


@pytest.mark.parametrize(
    ("ours", "true_ac", "true_ct", "code"),
    [
        (TOY.nac, None, TOY.ct, "no_reference"),
        (TOY.nac, changed(TOY.ac, True, 0), None, "empty_reference"),
        (changed(TOY.nac, True, 0), TOY.ac, TOY.ct, "empty_result"),
    ],
)
def test_nothing_to_compare_is_refused(ours, true_ac, true_ct, code):
    with pytest.raises(Refusal) as refused:
        measure_scan(LABEL, None, ours, build_reference(GRID, true_ac, true_ct))
    assert refused.value.code == code
