"""Training runs and the shipped card of version 0.3.0.

runs-0.3.0.tar.xz holds a cohort of two made-up exams, and two steps of each method at the least width.
"""

import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from petac_models.bundles.card import Card
from petac_training.cohort import read_cohort
from petac_training.export.bundle import export
from petac_training.export.graph import read_weights
from petac_training.loop import train
from petac_training.runs import folder

STORED = Path(__file__).parent


def test_the_shipped_card_keeps_the_hash_that_its_calibrations_name():
    card = Card.model_validate_json((STORED / "card-0.3.0.json").read_bytes())
    assert card.sha256 == "ed6491d96d87b65d0bc314cb7f3814f8e8e1e4a897d1cf015de88cdebeee746c"


@pytest.mark.parametrize("name", ["default", "dong2019", "ma2024-nyul"])
def test_a_run_is_exported_and_resumed(tmp_path, name):
    with tarfile.open(STORED / "runs-0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run = tmp_path / name
    stored = torch.load(run / "checkpoint.pt")["method"]

    bundle, _ = export(run, tmp_path / "model")
    assert bundle.card.trained_on == "2 steps on 1 simulated exam."
    exported = read_weights(bundle.weights())
    first = next(key for key in stored if key.startswith("network."))
    assert torch.equal(exported[first.removeprefix("network.")], stored[first])

    recipe = folder.read_record(run).recipe
    train(replace(recipe, training=replace(recipe.training, steps=3)), read_cohort(tmp_path / "cohort"), run)
    resumed = torch.load(run / "checkpoint.pt")
    # Adam's counts go on, but for the layer that the default network has gained, which starts with this step.
    counts = [one for optimiser in resumed["optimisers"] for one in optimiser["state"].values() if "step" in one]
    assert {int(one["step"]) for one in counts} == ({1, 3} if name == "default" else {3})
    assert [one["exp_avg"].shape[1] for one in counts if one["step"] == 1] == [2] * (name == "default")
    for key, before in stored.items():
        after = resumed["method"][key.replace("judge", "discriminator")]
        if key.endswith("weight"):  # one step of Adam moves a weight by about the learning rate
            torch.testing.assert_close(after, before, rtol=0, atol=5e-4)
