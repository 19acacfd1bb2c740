from dataclasses import fields, replace
from datetime import date

import pytest

from petac_imaging.facts import Scanner
from petac_imaging.refusal import Refusal
from petac_models.calibration import Calibration, calibration_path, find_calibration, save_calibration

SCANNER = Scanner("GE", "../Discovery", "7", "1.0", "OSEM", "PROPCNTS")
ACCEPTED = Calibration(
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
    assert find_calibration(tmp_path, SCANNER, "abc") == ACCEPTED
    assert find_calibration(tmp_path, SCANNER, "abd") is None
    for field in fields(Scanner):
        assert find_calibration(tmp_path, replace(SCANNER, **{field.name: ""}), "abc") is None


def test_one_that_is_not_accepted_or_was_renamed_is_not_applied(tmp_path):
    save_calibration(tmp_path, ACCEPTED.model_copy(update={"accepted": False}))
    assert find_calibration(tmp_path, SCANNER, "abc") is None
    save_calibration(tmp_path, ACCEPTED).rename(calibration_path(tmp_path, SCANNER, "other"))
    assert find_calibration(tmp_path, SCANNER, "other") is None


@pytest.mark.parametrize(("old", "new"), [("12.5", "-1"), ("12.5", "NaN"), ('_version": 1', '_version": 2'), ("}", "")])
def test_a_damaged_or_newer_file_is_refused(tmp_path, old, new):
    path = save_calibration(tmp_path, ACCEPTED)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(Refusal, match="Run `petac calibrate` again"):
        find_calibration(tmp_path, SCANNER, "abc")


def test_the_fingerprint_follows_the_scale_and_not_the_date():
    assert ACCEPTED.model_copy(update={"measured_on": date(2026, 1, 1)}).fingerprint == ACCEPTED.fingerprint
    assert ACCEPTED.model_copy(update={"scale": 12.6}).fingerprint != ACCEPTED.fingerprint
