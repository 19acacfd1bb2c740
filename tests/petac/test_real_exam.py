"""The shipped model on real scans, through the commands. docs/models.md has the figures themselves."""

import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.wrong_results import one_side_dark
from petac import read_series
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_models.correction import correct
from petac_models.model import load_model
from tests.support.command_line import petac


def test_the_real_exam_passes_every_check_and_scores_what_the_card_says(shared_data, tmp_path):
    done = petac("evaluate", shared_data / "acrin-042", "-o", tmp_path, "--no-noise-test")
    assert done.returncode == 0, done.stderr
    overall = json.loads((tmp_path / "report.json").read_text())["overall"]
    assert overall["refused"] == 0
    found = {name: figure["mean"] for name, figure in overall["figures"].items()}
    assert found["mae_hu"] < 150
    assert found["shape_only_nmse_percent"] < 12
    stated = {figure.name: figure.value for figure in load_model().card.figures if figure.evidence == "measured"}
    assert found["mae_hu"] == pytest.approx(stated["Synthetic CT, MAE in the body"], abs=2)
    assert found["shape_only_nmse_percent"] == pytest.approx(stated["Corrected PET, NMSE"], abs=0.3)
    assert found["shape_only_lung_percent"] == pytest.approx(stated["Lung uptake"], abs=2)
    assert found["shape_only_hot_spot_worst_percent"] > -40
    assert overall["insertions"]["all"]["lowest"] > 0.55


@pytest.mark.parametrize(
    "folder", ["acrin-042/ac", "corrected-pet/sts-001-whole-body", "corrected-pet/qin-breast-0001-prone"]
)
def test_real_corrected_pet_is_stopped_by_its_pixels(shared_data, folder):
    series = read_series(shared_data / folder)
    with pytest.raises(Refusal) as refusal:
        correct(load_model(), series.volume(), series.facts, override=True)
    assert refusal.value.code == "already_corrected"


def test_the_real_scan_is_stopped_when_one_side_of_its_chest_is_dark(shared_data):
    series = read_series(shared_data / "acrin-042" / "nac")
    with pytest.raises(Refusal) as refusal:
        correct(load_model(), one_side_dark(series.volume()), series.facts)
    assert refusal.value.code == "counts_missing"


def test_the_real_scan_gives_the_same_result_in_every_patient_position(shared_data):
    series, model = read_series(shared_data / "acrin-042" / "nac"), load_model(exact=True)
    nac = series.volume()
    as_stored = {prone: correct(model, nac, replace(series.facts, prone=prone)) for prone in (False, True)}
    for flips in ((-1, 1, -1), (1, -1, -1), (-1, -1, 1)):  # feet first; prone; both
        axes = tuple(map(tuple, np.array(nac.grid.axes) * np.array(flips)[:, None]))
        corner = nac.grid.position_mm(np.where(np.array(flips) < 0, np.array(nac.grid.shape) - 1, 0))
        turned = resample(nac, replace(nac.grid, origin_mm=tuple(corner), axes=axes))
        facts = replace(series.facts, prone=flips[1] < 0)  # which puts the table in front
        found, expected = correct(model, turned, facts), as_stored[facts.prone]
        for ours, theirs in ((found.sct, expected.sct), (found.ac, expected.ac)):
            assert np.abs(resample(ours, nac.grid).array - theirs.array).max() < 1e-3 * np.ptp(theirs.array)
