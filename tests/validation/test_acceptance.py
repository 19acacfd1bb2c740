"""The rules of acceptance, bridging and drift, on scores whose values are known."""

from dataclasses import replace

import numpy as np
import pytest

from petac_imaging.facts import Scanner
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit, Volume
from petac_models.calibration import TABLE_GRID, Setup, SiteTable, bridgeable
from petac_validation.acceptance import drifted_at, propose
from petac_validation.records import Alignment, UptakeLevel
from petac_validation.site_scores import Agreement, SiteScore

SETUP = Setup(Scanner("GE", "Discovery", "7", "1.0", "OSEM; 120 s a bed", "CNTS"), "abc", "FDG")
SPREAD = np.linspace(-0.04, 0.04, 10)  # which gives limits of about 6 %
MOVED = Alignment(shift_mm=(20, 0, 25), diaphragm_mm=None)


def agreement(scale, known_scale=None, hot_spots=(0.95, 1.05), table_cm2=None):
    units = (Unit.BQ_PER_ML if known_scale else Unit.PROPORTIONAL, Unit.BQ_PER_ML)
    level = UptakeLevel(shape_scale=scale, known_scale=known_scale, units=units)
    return Agreement(level=level, hot_spots=hot_spots, table_cm2=table_cm2)


def scores(scales, first=0, **options):
    return [
        SiteScore(name=str(n), patient=str(n), scored_at=n, diameter_mm=300 + n, agreements=[agreement(one, **options)])
        for n, one in enumerate(scales, first)
    ]


def changed(some, **fields):
    return [one.model_copy(update=fields) for one in some]


TEN = scores(40 * np.exp(SPREAD))
ACCEPTED = propose(SETUP, TEN).calibration(0).model_copy(update={"accepted_at": 9.5})


def test_the_limits_leave_each_patient_out():
    logs = np.random.default_rng(0).normal(0, 0.05, 10)
    calibration = propose(SETUP, scores(40 * np.exp(logs))).calibration(0)
    # Leaving one of n out moves the mean away from it, by 1 / (n - 1) of its distance.
    reach = 1.96 * logs.std(ddof=1) * 10 / 9
    assert calibration.limits_of_agreement_percent == pytest.approx(100 * np.expm1([-reach, reach]))
    assert calibration.scale == pytest.approx(40 * np.exp(logs.mean()))
    assert (calibration.tracer, calibration.diameters_mm) == ("FDG", (270, 340))


def test_calibrated_input_gets_no_factor_and_its_bias_counts():
    spread = np.linspace(0.98, 1.02, 10)
    assert propose(SETUP, scores(spread, known_scale=1)).calibration(0).scale is None
    with pytest.raises(Refusal, match=r"-25\.\d to -21\.\d %"):
        propose(SETUP, scores(1.3 * spread, known_scale=1)).calibration(0)


@pytest.mark.parametrize(("hot_spots", "said"), [((0.4, 1.0), "limits for hot spots"), ((), "these exams show 0")])
def test_a_right_mean_is_not_enough(hot_spots, said):
    with pytest.raises(Refusal, match=said):
        propose(SETUP, scores(40 * np.exp(SPREAD), hot_spots=hot_spots)).calibration(0)


def test_mismatched_exams_stay_out_unless_most_are():
    proposal = propose(SETUP, TEN + changed(scores([80], 10), alignment=MOVED))
    assert proposal.calibration(0).scale == ACCEPTED.scale
    assert "by 32 mm as a whole" in proposal.left_out["10"]
    with pytest.raises(Refusal, match="in 11 of 21 exams"):
        propose(SETUP, TEN + changed(scores([40] * 11, 10), alignment=MOVED)).calibration(0)


def test_the_scale_is_the_one_fitted_with_the_table_and_an_odd_board_does_not_count():
    def table(mu_per_cm):
        array = np.zeros(TABLE_GRID.shape, np.float32)
        array[0, 55:65, 50:200] = mu_per_cm
        return SiteTable.of(Volume(array, TABLE_GRID, Unit.MU_PER_CM))

    heavy = table(0.125)
    both = [agreement(40), agreement(36, table_cm2=heavy.water_cm2)]
    exams = changed(TEN[:9], agreements=both, own_table=heavy) + changed(TEN[9:], agreements=both, own_table=table(0.2))
    calibration = propose(SETUP, exams).calibration(0)
    assert (calibration.scale, calibration.table) == (pytest.approx(36), heavy)
    without_cts = propose(SETUP, changed(exams, own_table=None)).calibration(0)
    assert (without_cts.scale, without_cts.table) == (pytest.approx(40), None)
    assert without_cts.model_copy(update={"table": heavy}).fingerprint != without_cts.fingerprint


@pytest.mark.parametrize(
    ("ratios", "began"),
    [([1.2], 10), ([1, 1 / 1.2], 11), ([1.08], None), ([1.08, 1, 0.92], None), ([1.05, 1.08, 1.08], 11), ([], None)],
)
def test_a_drift_is_one_gross_exam_or_a_run_of_three(ratios, began):
    later = scores(40 * np.array(ratios), 10)
    assert drifted_at(ACCEPTED, TEN + later) == began
    assert drifted_at(ACCEPTED, TEN + changed(later, alignment=MOVED)) is None
    assert drifted_at(ACCEPTED, TEN + changed(later, diameter_mm=400)) is None


def test_a_suspension_ends_only_with_three_exams_within_the_limits():
    suspended = ACCEPTED.model_copy(update={"drifted_at": 10})
    for later, expected in [([], 10), ([48, 40, 40], 10), ([48, 40, 44, 40], 10), ([48, 40, 41, 39], None)]:
        assert drifted_at(suspended, TEN + scores(later, 10)) == expected


@pytest.mark.parametrize(
    ("change", "scales", "expected"),
    [
        ({"software": "2"}, [40, 41, 39], 40),
        ({"software": "2"}, [40, 41], "exams of 3 patients"),
        ({"software": "2"}, [40, 41, 46], "disagree with the calibration for another software version"),
        ({"protocol": "OSEM; 60 s a bed"}, [80, 82, 78], 80),
        ({"protocol": "OSEM; 60 s a bed"}, [40, 41, 39], 40),
        ({"protocol": "OSEM; 60 s a bed"}, [60, 60, 60], "disagree"),
        ({"protocol": "PSF; 120 s a bed"}, [40, 41, 39], "exams of 10 patients"),
        ({"serial": "8"}, [40, 41, 39], "exams of 10 patients"),
    ],
)
def test_three_exams_that_agree_bridge_only_software_and_time_per_bed(change, scales, expected):
    setup = replace(SETUP, scanner=replace(SETUP.scanner, **change))
    proposal = propose(setup, scores(scales), bridgeable(setup, [ACCEPTED]))
    if isinstance(expected, str):
        with pytest.raises(Refusal, match=expected):
            proposal.calibration(0)
    else:
        bridged = proposal.calibration(0)
        assert (bridged.setup, bridged.scale) == (setup, pytest.approx(expected))
        assert bridged.limits_of_agreement_percent == ACCEPTED.limits_of_agreement_percent
    assert bridgeable(setup, [ACCEPTED.model_copy(update={"drifted_at": 1})]) is None
