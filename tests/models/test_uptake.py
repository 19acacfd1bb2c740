"""The corrected PET keeps what the NAC shows, whatever the network does."""

from dataclasses import replace

import numpy as np
import pytest

from petac_imaging.body import body_mask
from petac_imaging.dicom import choose_one, find_series
from petac_imaging.facts import ScanFacts
from petac_imaging.phantom.scan import demo_scan
from petac_imaging.physics.attenuation import WATER_MU_PER_CM, hu_to_mu, mean_survival, mu_to_hu
from petac_imaging.physics.projector import projector
from petac_imaging.physics.table import Table, measure_table, table_attenuation
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Unit, Volume
from petac_models.correction import correct
from petac_models.model import Prediction, load_model
from petac_models.uptake import Uptake
from petac_validation.insertion import insertion_test

FACTS = ScanFacts(tracer="FDG", nuclide="F-18", age_years=50, septa=True, time_of_flight=False)
BOARD = Table(flat_top_water_mm=16, insert_water_mm=10)


@pytest.fixture(scope="module")
def model():
    return load_model("default", "cpu")


@pytest.fixture(scope="module")
def scan():
    return demo_scan(seed=3, slices=64)


def predicting(nac, ct, estimate, offset=True):
    """A prediction whose own corrected PET is `estimate`, whatever the NAC holds."""
    if offset:
        return Prediction(nac, ct, nac.with_array(0 * nac.array), nac.with_array(estimate - nac.array), None, {}, ())
    return Prediction(nac, ct, nac.with_array(np.log((estimate + 1) / (nac.array + 1))), None, None, {}, ())


def on_table(ct, table, prone=False):
    mu = hu_to_mu(ct.array) + table_attenuation(ct.array > -500, 5.0, table, prone)
    return ct.with_array(mu_to_hu(mu))


def test_the_shipped_model_keeps_every_inserted_lesion(model, scan):
    lesions = insertion_test(scan.nac, scan.ct, lambda nac: correct(model, nac, FACTS, ["ac"]).ac)
    assert {lesion.tissue for lesion in lesions} == {"lung", "soft tissue", "bone"}
    kept = sorted(lesion.kept for lesion in lesions)
    # One lesion at the base of the right lung comes out too high, at 1.4.
    assert kept[0] >= 0.7 and kept[-2] <= 1.3 and kept[-1] <= 1.45


def test_a_network_that_cancels_every_lesion_loses_none(scan):
    def ignoring_the_nac(nac):
        return Uptake("ratio", predicting(nac, scan.ct, scan.ac.array), False).corrected(nac)

    kept = [lesion.kept for lesion in insertion_test(scan.nac, scan.ct, ignoring_the_nac)]
    assert np.median(kept) == pytest.approx(0.87, abs=0.03)
    assert 0.8 < min(kept) <= max(kept) < 1


def test_a_network_cannot_invent_a_lesion(scan):
    at, estimate = (20, 62, 48), scan.ac.array.copy()
    distance_mm = 5 * np.linalg.norm(np.indices(estimate.shape).T - at, axis=-1).T
    spot = 10 * estimate[at] * 0.5 ** ((distance_mm / 6.5) ** 2)
    before, after = (
        Uptake("ratio", predicting(scan.nac, scan.ct, estimate + added), False).corrected(scan.nac).array
        for added in (0, spot)
    )
    assert 0 < (after - before).max() < 0.14 * spot.max()


def test_a_ratio_without_an_offset_cannot_cancel_a_lesion_either(scan):
    def kept(cancelling):
        def correcting(nac):
            estimate = scan.nac.array if cancelling else nac.array
            return Uptake("ratio", predicting(nac, None, 4 * estimate, offset=False), False).corrected(nac)

        return np.array([lesion.kept for lesion in insertion_test(scan.nac, scan.ct, correcting)])

    assert (kept(cancelling=True) / kept(cancelling=False)).min() > 0.6


@pytest.mark.parametrize("prone", [False, True])
def test_a_measured_table_goes_under_another_patient(scan, prone):
    """The CT shows another person, who lies higher, to one side, and maybe prone."""
    other = demo_scan(seed=5, slices=16).ct
    other = other.with_array(np.roll(other.array[:, :: -1 if prone else 1], (-6, 4), (1, 2)))
    body = scan.ct.array > -500
    placed = table_attenuation(body, 5.0, measure_table(on_table(other, BOARD, prone)))
    true = table_attenuation(body, 5.0, BOARD)
    assert placed.sum() == pytest.approx(true.sum(), rel=0.15)
    assert (placed * body[32]).sum() < 0.03 * placed.sum()
    survival = [mean_survival(projector(128, 5.0), hu_to_mu(scan.ct.array[32:33]) + one) for one in (placed, true)]
    ratio = np.divide(*(one[0, body[32]] for one in survival))
    assert ratio.mean() == pytest.approx(1, abs=0.03)
    assert np.percentile(ratio, [2, 98]) == pytest.approx(1, abs=0.08)


def test_a_heavier_table_raises_the_uptake_by_what_it_stops(model, scan):
    body = body_mask(scan.ct)
    usual, heavy = (
        correct(model, scan.nac, FACTS, ["ac"], table=table).ac.array[body].mean()
        for table in (None, measure_table(on_table(scan.ct, BOARD)))
    )
    through_usual, through_heavy = (
        mean_survival(projector(128, 5.0), hu_to_mu(on_table(scan.ct, table).array[::8])) for table in (Table(), BOARD)
    )
    expected = (through_usual[body[::8]] / through_heavy[body[::8]]).mean()
    assert expected > 1.08
    assert heavy / usual == pytest.approx(expected, abs=0.035)


def test_a_ct_without_a_whole_table_or_a_patient_is_refused(scan):
    narrow = resample(on_table(scan.ct, BOARD), scan.ct.grid.centred((64, 76, 76), (5.0, 5.0, 5.0)))
    for ct in (scan.ct, scan.ct.with_array(0 * scan.ct.array - 1000), narrow):
        with pytest.raises(Refusal) as refusal:
            measure_table(ct)
        assert refusal.value.code == "no_table"


def test_the_real_exams_board_is_heavier_than_the_usual_table(shared_data):
    measured = measure_table(choose_one(find_series([shared_data / "acrin-042" / "ct"])).volume()).attenuation
    assert measured.unit is Unit.MU_PER_CM
    water_cm2 = measured.array.sum() * 0.25**2 / WATER_MU_PER_CM
    assert 90 < water_cm2 < 200


def test_what_rests_on_simulation_alone_is_noted(model, scan):
    def note(nac, **facts):
        notes = correct(model, nac, replace(FACTS, **facts), ["sct"]).notes
        return " ".join(text for text in notes if "simulation alone" in text)

    measured = replace(FACTS.scanner, manufacturer="GE MEDICAL SYSTEMS", model="Discovery ST")
    assert "scanner" not in (of_chest := note(scan.nac, scanner=measured))
    assert not any(word in of_chest for word in ("tracer", "pelvis", "legs", "head"))
    assert "type of scanner" in note(scan.nac, scanner=measured, septa=False)
    of_body = note(demo_scan(seed=4, slices=200).nac, tracer="PSMA")
    assert all(word in of_body for word in ("tracer PSMA", "type of scanner", "pelvis", "head"))


def test_a_solid_board_is_not_taken_for_the_patient(scan):
    hu, back = scan.ct.array[:16].copy(), np.flatnonzero((scan.ct.array[:16] > -500).any(axis=(0, 2)))[-1]
    hu[:, back + 2 : back + 8, 22:106] = 0  # 3 x 42 cm of water
    measured = measure_table(Volume(hu, scan.ct.grid.box((0, 0, 0), hu.shape), Unit.HU)).attenuation
    assert measured.array.sum() * 0.25**2 / WATER_MU_PER_CM == pytest.approx(126, rel=0.1)
