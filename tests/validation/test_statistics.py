"""The fixed values are those of R's lme4 2.0-6 and clusrank 1.0-4 on the made-up lesions below."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from petac_validation.report.lesions import analyse, repeatability
from petac_validation.statistics import (
    clustered_signed_rank_p,
    fit_mixed_model,
    limits_of_agreement,
    summarise,
    trend,
)

PATIENTS = list("aaaaabbcddddeeefgghhhh")
SITES = [{"n": "node", "b": "bone", "p": "prostate"}[letter] for letter in "nnbnbnnpnbnbbnpnnbbnnp"]
TRUTH = np.array([41, 98, 63, 152, 33, 225, 181, 56, 77, 29, 114, 82, 136, 304, 91, 48, 69, 123, 37, 52, 178, 106]) / 10
OURS = np.array([32, 81, 50, 139, 24, 236, 199, 47, 77, 26, 119, 74, 110, 272, 73, 55, 76, 129, 31, 49, 171, 92]) / 10
RELATIVE = 100 * (TRUTH - OURS) / TRUTH


def lesion_rows(**changed):
    empty = dict.fromkeys(("hu_mean", "hu_max", "volume_ml", "psma_rads", "suv_mean"))
    return [
        empty
        | {"origin": "contoured", "patient": patient, "site": site, "suv_max": truth}
        | {"suv_max_percent": -relative, "suv_mean_percent": -relative}
        | changed
        for patient, site, truth, relative in zip(PATIENTS, SITES, TRUTH, RELATIVE, strict=True)
    ]


def test_variances_match_lme4():
    fit = fit_mixed_model(RELATIVE, PATIENTS)
    found = fit.between_variance, fit.within_variance, fit.coefficients[0], fit.errors[0]
    assert found == pytest.approx((139.683603, 38.667372, 4.832885, 4.449054), rel=1e-5)


def test_lesion_analysis_matches_lme4():
    found = analyse(lesion_rows(), "")["contoured"]["SUVmax"]
    assert found.icc == pytest.approx(0.9824679, rel=1e-6)
    assert found.repeatability.bias_percent == pytest.approx(RELATIVE.mean())
    assert found.repeatability.sd_percent == pytest.approx((139.683603 + 38.667372) ** 0.5, rel=1e-5)
    assert {(effect.feature, effect.level): (effect.beta, effect.error, effect.p) for effect in found.effects} == {
        ("Original SUVmax", ""): pytest.approx((-0.6170755, 0.2073331, 0.0081262), rel=1e-4),
        ("Site", "bone"): pytest.approx((9.6074185, 1.8625480, 6.775484e-05), rel=1e-4),
        ("Site", "prostate"): pytest.approx((9.5448834, 3.0880388, 6.775484e-05), rel=1e-4),
    }


@pytest.mark.parametrize("restricted", [True, False])
def test_mixed_model_matches_statsmodels(restricted):
    theirs = sm.MixedLM(RELATIVE, sm.add_constant(TRUTH), PATIENTS).fit(reml=restricted)
    ours = fit_mixed_model(RELATIVE, PATIENTS, TRUTH, restricted=restricted)
    assert ours.deviance == pytest.approx(-2 * theirs.llf, rel=1e-6)
    assert ours.coefficients == pytest.approx(theirs.fe_params, rel=1e-3)


@pytest.mark.parametrize("patients", ["aabbcc", "abcdef", "aaaaaa"])
def test_without_variance_between_patients_it_is_the_sample_variance(patients):
    values = [1.0, -1.0, 2.0, -2.0, 3.0, -3.0]
    assert fit_mixed_model(values, list(patients)).variance == pytest.approx(np.var(values, ddof=1), rel=1e-6)


def test_repeatability_coefficient_follows_table_4_of_ma():
    differences = 13.15 + 22.02 * stats.zscore([1, 4, 2, 8], ddof=1)
    found = repeatability(differences, list("abcd"))
    assert (found.bias_percent, found.sd_percent, found.rc_percent) == pytest.approx((13.15, 22.02, 61.04), abs=0.005)


def test_signed_rank_matches_clusrank():
    differences = np.round(TRUTH - OURS, 6)
    assert clustered_signed_rank_p(differences, PATIENTS) == pytest.approx(0.4253129369)
    assert clustered_signed_rank_p(differences[9:21], list("aaabbbcccddd")) == pytest.approx(0.3898175618)


def test_signed_rank_of_single_lesions_is_wilcoxons():
    differences = np.round(TRUTH - OURS, 6)
    ours = clustered_signed_rank_p(differences, list(map(str, range(len(differences)))))
    assert ours == pytest.approx(stats.wilcoxon(differences, method="approx").pvalue)


def test_too_few_give_no_statistic():
    assert clustered_signed_rank_p([1, 2, 3, 0], list("aabc")) is None
    assert repeatability([1.0, 2.0], list("ab")).rc_percent is None
    assert trend([1, 1, 1], [1, 2, 3]) is None
    assert summarise([None]) is None
    assert summarise([None, 2.0]).sd is None


def test_a_perfect_result_has_no_spread():
    found = analyse(lesion_rows(suv_max_percent=0.0), "")["contoured"]["SUVmax"]
    assert (found.icc, found.repeatability.rc_percent) == pytest.approx((1, 0), abs=1e-9)


def test_only_psma_rads_4_and_5_count_and_origins_are_not_pooled():
    rows = lesion_rows(psma_rads="3A") + lesion_rows(psma_rads="4")[:5] + lesion_rows(origin="automatic")
    counts = {origin: found["SUVmax"].repeatability.lesions for origin, found in analyse(rows, "").items()}
    assert counts == {"contoured": 5, "automatic": 22}


def test_limits_of_agreement_match_statsmodels_plot():
    from matplotlib.figure import Figure

    axes = Figure().subplots()
    sm.graphics.mean_diff_plot(OURS, TRUTH, ax=axes)
    mean, low, high = (line.get_ydata()[0] for line in axes.lines)
    bessel = (len(OURS) / (len(OURS) - 1)) ** 0.5  # statsmodels divides by n, Bland and Altman by n - 1
    expected = [mean + bessel * (limit - mean) for limit in (low, high)]
    assert limits_of_agreement(OURS - TRUTH) == pytest.approx(expected)


def test_trend_matches_statsmodels():
    theirs, ours = sm.OLS(RELATIVE, sm.add_constant(TRUTH)).fit(), trend(TRUTH, RELATIVE)
    assert (ours.intercept, ours.slope, *ours.slope_interval) == pytest.approx([*theirs.params, *theirs.conf_int()[1]])
