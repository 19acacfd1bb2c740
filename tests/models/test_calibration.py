from dataclasses import fields, replace
from datetime import date

import pytest

from petac_imaging.facts import Scanner
from petac_imaging.refusal import Refusal
from petac_models.calibration import (
    Calibration,
    Setup,
    calibration_path,
    find_calibration,
    save_calibration,
    why_no_calibration,
)

SCANNER = Scanner("GE", "../Discovery", "7", "1.0", "OSEM; F-18; 120 s a bed", "PROPCNTS")
SETUP = Setup(SCANNER, "abc", "FDG")
ACCEPTED = Calibration(
    tracer="FDG",
    diameters_mm=(250, 350),
    scanner=SCANNER,
    model_sha256="abc",
    scale=12.5,
    limits_of_agreement_percent=(-5, 6),
    exams=10,
    measured_on=date(2025, 1, 1),
    accepted=True,
)


def test_only_exactly_that_scanner_protocol_and_model_get_the_factor(tmp_path):
    save_calibration(tmp_path, ACCEPTED)
    assert find_calibration(tmp_path, SETUP) == ACCEPTED
    assert find_calibration(tmp_path, replace(SETUP, model_sha256="abd")) is None
    for field in fields(Scanner):
        assert find_calibration(tmp_path, replace(SETUP, scanner=replace(SCANNER, **{field.name: ""}))) is None


def test_one_that_is_not_accepted_or_was_renamed_is_not_applied(tmp_path):
    save_calibration(tmp_path, ACCEPTED.model_copy(update={"accepted": False}))
    assert find_calibration(tmp_path, SETUP) is None
    save_calibration(tmp_path, ACCEPTED).rename(calibration_path(tmp_path, replace(SETUP, model_sha256="other")))
    assert find_calibration(tmp_path, replace(SETUP, model_sha256="other")) is None


@pytest.mark.parametrize(("old", "new"), [("12.5", "-1"), ("12.5", "NaN"), ('_version": 2', '_version": 3'), ("}", "")])
def test_a_damaged_or_newer_file_is_refused(tmp_path, old, new):
    path = save_calibration(tmp_path, ACCEPTED)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(Refusal, match="Run `petac calibrate` again"):
        find_calibration(tmp_path, SETUP)


def test_the_fingerprint_follows_the_scale_and_not_the_date():
    assert ACCEPTED.model_copy(update={"measured_on": date(2026, 1, 1)}).fingerprint == ACCEPTED.fingerprint
    assert ACCEPTED.model_copy(update={"scale": 12.6}).fingerprint != ACCEPTED.fingerprint


@pytest.mark.parametrize(
    ("tracer", "changes", "diameter_mm", "said"),
    [
        ("PSMA", {}, 300, 'the tracer is "PSMA" here and "FDG" there.'),
        ("FDG", {"software": "2.0"}, 300, 'the software version is "2.0" here and "1.0" there.'),
        ("FDG", {"protocol": "OSEM; F-18; 90 s a bed"}, 300, 'the time per bed is "90 s" here and "120 s" there.'),
        ("FDG", {"protocol": "PSF; F-18; 120 s a bed"}, 300, 'the protocol is "PSF" here and "OSEM" there.'),
        ("FDG", {}, 351, "covers 25 to 35 cm."),
        ("FDG", {}, 249, "covers 25 to 35 cm."),
    ],
)
def test_a_scan_that_none_fits_is_told_which_field_differs(tmp_path, tracer, changes, diameter_mm, said):
    setup = Setup(replace(SCANNER, **changes), "abc", tracer)
    assert why_no_calibration(tmp_path, setup, diameter_mm) is None
    save_calibration(tmp_path, ACCEPTED)
    save_calibration(tmp_path, ACCEPTED.model_copy(update={"scanner": replace(setup.scanner, serial="8")}))
    assert find_calibration(tmp_path, setup, diameter_mm) is None
    assert why_no_calibration(tmp_path, setup, diameter_mm).endswith(said)
    assert why_no_calibration(tmp_path, SETUP, 300) is None


def test_a_tracers_own_calibration_overrules_one_for_every_tracer_even_when_withdrawn(tmp_path):
    save_calibration(tmp_path, ACCEPTED.model_copy(update={"tracer": None}))
    save_calibration(tmp_path, ACCEPTED.model_copy(update={"accepted": False}))
    assert find_calibration(tmp_path, SETUP) is None
    assert find_calibration(tmp_path, replace(SETUP, tracer="PSMA")).scale == 12.5
