from dataclasses import replace

import pytest

from petac_imaging.facts import ScanFacts, Scanner
from petac_imaging.volume import Grid, Unit
from petac_models.bundles.objections import objections, unconfirmed
from tests.support.bundles import tiny_card

GRID = Grid((100, 128, 128), (3.27, 5.47, 5.47))
GE = Scanner("GE MEDICAL SYSTEMS", "Discovery MI", units="PROPCNTS")
FACTS = ScanFacts(GE, "FDG", "F-18", age_years=60, suv_factor=4e-4)
ADULT_FDG = tiny_card(
    scope={
        "tracers": [{"name": "FDG", "evidence": "measured"}, {"name": "PSMA", "evidence": "simulated"}],
        "nuclides": [{"name": "F-18", "evidence": "measured"}],
        "ages": [{"low_years": 18, "evidence": "simulated"}],
        "scanners": [{"evidence": "simulated"}],
        "max_voxel_mm": 8,
        "min_length_mm": 120,
    }
)
ONE_SCANNER = {"manufacturer": "GE Medical Systems", "model": "Discovery MI", "units": "PROPCNTS"}
SCANNER_SUV = tiny_card(
    correction="direct", input_scale="scanner-suv", scope={"scanners": [ONE_SCANNER | {"evidence": "measured"}]}
)


def codes(card, unit=Unit.PROPORTIONAL, grid=GRID, **changes):
    return [refusal.code for refusal in objections(card, unit, grid, replace(FACTS, **changes))]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"age_years": 18, "suv_factor": None}, []),
        ({"tracer": "DOTATATE", "nuclide": "Ga-68"}, ["tracer_outside_card", "nuclide_outside_card"]),
        ({"age_years": 0}, ["age_outside_card"]),
        ({"grid": replace(GRID, spacing_mm=(10, 4, 4))}, ["geometry_outside_card"]),
        ({"grid": replace(GRID, shape=(20, 128, 128))}, ["geometry_outside_card"]),
        ({"grid": replace(GRID, shape=(20, 128, 128), axes=((0, 1, 0), (0, 0, -1), (1, 0, 0)))}, []),
    ],
)
def test_a_scan_is_held_against_each_limit(changes, expected):
    assert codes(ADULT_FDG, **changes) == expected


def test_an_objection_names_what_was_found_and_what_is_taken():
    (refusal,) = objections(ADULT_FDG, Unit.BQ_PER_ML, GRID, replace(FACTS, tracer="Rubidium"))
    assert refusal.message.startswith('Model tiny is for FDG or PSMA, but the tracer is "Rubidium".')


def test_what_the_header_omits_is_noted_and_not_refused():
    assert codes(ADULT_FDG, age_years=None) == []
    assert unconfirmed(ADULT_FDG, FACTS) == []
    assert unconfirmed(ADULT_FDG, replace(FACTS, age_years=None)) == [
        "The header does not give the patient's age; this model is for 18 years or more."
    ]


def test_an_suv_model_takes_calibrated_series_only():
    card = tiny_card(correction="direct")
    assert codes(card, Unit.BQ_PER_ML) == codes(card, Unit.SUV_BW, suv_factor=None) == []
    assert codes(card, Unit.PROPORTIONAL) == ["not_calibrated"]
    assert codes(card, Unit.BQ_PER_ML, suv_factor=None) == ["no_suv"]


@pytest.mark.parametrize("scanner", [replace(GE, model="Discovery ST"), replace(GE, units="BQML"), Scanner()])
def test_a_scanner_suv_model_takes_its_own_scanner_and_units_only(scanner):
    assert codes(SCANNER_SUV) == []
    assert codes(SCANNER_SUV, scanner=scanner) == ["scanner_outside_card"]
