"""What an earlier release wrote."""

import json
from pathlib import Path

import pytest

from petac_models.bundles.card import Card
from petac_training.cohort import read_exam
from tests.support.small_training import small_arrays, small_exam


def test_a_card_keeps_the_hash_that_its_calibrations_name():
    card = Card.model_validate_json((Path(__file__).parent / "card-1.json").read_bytes())
    assert card.sha256 == "6afdbb9dbee530ac0063e2bb6ebf7d03dce6acac19efb5c0f985b6d61a933d5c"
    assert card.input_shape == (1, 32, 80, 112)


@pytest.mark.parametrize(("protocol", "septa"), [("OSEM; RING; DECY", True), ("3D IR; NONE; DECY", False), ("", False)])
def test_an_exam_of_cohort_format_1_gets_its_septa_from_the_protocol(tmp_path, protocol, septa):
    path = small_exam(tmp_path, small_arrays(0)).folder / "exam.json"
    record = json.loads(path.read_bytes()) | {"format_version": 1}
    del record["facts"]["septa"]
    record["facts"]["scanner"]["protocol"] = protocol
    path.write_text(json.dumps(record))
    assert read_exam(path.parent).facts.septa is septa
