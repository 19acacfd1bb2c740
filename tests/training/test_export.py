import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from petac_imaging.facts import Scanner
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit
from petac_models.bundles.objections import objections
from petac_training.export.bundle import export
from petac_training.export.graph import read_weights, to_onnx
from petac_training.export.transposed import SubpixelConvolution, without_transposed_convolutions
from petac_training.loop import train
from petac_training.runs import folder
from tests.support.small_training import FACTS, GRID, SUV_FACTOR, UNITS, small_cohort, small_recipe


@pytest.fixture
def run(tmp_path):
    exams = small_cohort(tmp_path / "cohort", credit="Made-up data, CC0")
    train(small_recipe("ma2024-suv", 3), exams, tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("kind", [nn.ConvTranspose2d, nn.ConvTranspose3d])
@pytest.mark.parametrize(("kernel", "stride", "padding"), [(2, 2, 0), (4, 2, 1), (6, 3, 2), (3, 2, 1), (6, 2, 2)])
@pytest.mark.parametrize("maps_out", [2, 16])
def test_a_rewritten_transposed_convolution_gives_the_same(kind, kernel, stride, padding, maps_out):
    torch.manual_seed(0)
    network = nn.Sequential(kind(3, maps_out, kernel, stride, padding))
    maps = torch.randn(2, 3, *(3, 4, 5)[: len(network[0].stride)])
    rewritten = without_transposed_convolutions(network)
    assert isinstance(rewritten[0], SubpixelConvolution) == (kernel % stride == 0)
    torch.testing.assert_close(rewritten(maps), network(maps))


def test_the_file_keeps_every_weight_by_name_even_equal_ones():
    network = nn.Sequential(nn.ConvTranspose2d(1, 16, 4, 2, 1), nn.BatchNorm2d(16), nn.BatchNorm2d(16))
    model = to_onnx(network, torch.zeros(1, 1, 4, 4))
    assert "ConvTranspose" not in {node.op_type for node in onnx.load_model_from_string(model).graph.node}
    weights = read_weights(model)
    for name, weight in network.state_dict().items():
        assert not weight.is_floating_point() or torch.equal(weights[name], weight), name


def test_a_bundle_can_be_fine_tuned_and_its_card_tells_the_whole_history(tmp_path, run):
    first, _ = export(run, tmp_path / "first")
    site = small_cohort(tmp_path / "site", simulated=False)
    lines = ("settings.learning_rate=0", "training.seed=1", f"training.start_from='{first.folder}'")
    train(small_recipe("ma2024-suv", 1, *lines), site, tmp_path / "tuned")
    second, _ = export(tmp_path / "tuned", tmp_path / "second")
    before, after = read_weights(first.weights()), read_weights(second.weights())
    assert all(torch.equal(before[name], after[name]) for name in before if "running" not in name)
    assert second.card.trained_on == "3 steps on 2 simulated exams. Then 1 step on 2 real exams."
    assert second.card.credits == ("Made-up data, CC0",)
    assert [(entry.name, entry.evidence) for entry in first.card.scope.scanners] == [("any scanner", "simulated")]
    assert [(entry.name, entry.evidence) for entry in second.card.scope.scanners] == [
        ("Acme Ring 1 in BQML", "measured")
    ]


def test_a_run_can_start_from_another_but_not_from_another_network(tmp_path, run):
    exams, origin = small_cohort(tmp_path / "cohort"), f"training.start_from='{run}'"
    train(
        small_recipe("ma2024-suv", 1, origin, "settings.learning_rate=0", "training.seed=1"), exams, tmp_path / "next"
    )
    before, after = (folder.kept_weights(path)["method"] for path in (run, tmp_path / "next"))
    assert all(torch.equal(before[name], after[name]) for name in before if name.endswith("weight"))
    with pytest.raises(Refusal, match="another network"):
        train(small_recipe("ma2024-suv", 1, origin, "settings.width=5"), exams, tmp_path / "wider")


def test_suv_from_proportional_units_ties_the_model_to_its_scanner(tmp_path):
    facts = replace(FACTS, scanner=Scanner("Acme", "Ring 1", "serial 4711", units="PROPCNTS"))
    exams = small_cohort(tmp_path / "cohort", simulated=False, facts=facts, units=UNITS | {"nac": Unit.PROPORTIONAL})
    train(small_recipe("ma2024-nyul", 1), exams, tmp_path / "run")
    card = export(tmp_path / "run", tmp_path / "model")[0].card
    assert card.input_scale == "scanner-suv" and "4711" not in card.model_dump_json()
    assert objections(card, Unit.PROPORTIONAL, GRID, facts) == []
    other = replace(facts, scanner=replace(facts.scanner, model="Ring 2"), tracer="PSMA", age_years=9)
    codes = [refusal.code for refusal in objections(card, Unit.PROPORTIONAL, GRID, other)]
    assert codes == ["scanner_outside_card", "tracer_outside_card", "age_outside_card"]
    # The landmarks are the two training exams', without the validation exam.
    landmarks = [np.percentile(exam.array("nac") * SUV_FACTOR, range(80, 100)) for exam in exams[:2]]
    assert card.normalisation.standard == pytest.approx(np.mean(landmarks, axis=0), rel=1e-5)


def test_limits_and_figures_pass_into_the_card(tmp_path, run):
    (tmp_path / "card.toml").write_text(
        '[card]\nchecks.lung_litres = ["none", 9]\nlimits = ["Adults only."]\n'
        'figures = [{name = "NMSE", value = 9.5, evidence = "simulated", scans = 3}]'
    )
    export(run, tmp_path / "site-a", tmp_path / "card.toml", ["card.version='2'"])
    card = json.loads((tmp_path / "site-a" / "card.json").read_text())
    assert (card["name"], card["version"], card["limits"]) == ("site-a", "2", ["Adults only."])
    assert (card["checks"], card["figures"][0]["value"]) == ({"lung_litres": [None, 9]}, 9.5)
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in (tmp_path / "site-a").iterdir())


@pytest.mark.parametrize("line", ["card.nmae='a'", "card.name='a b'", "card.input_scale='suv'", "training=1"])
def test_a_mistake_in_the_card_is_named_by_its_key(tmp_path, run, line):
    with pytest.raises(Refusal, match=f"`{line.partition('=')[0]}`"):
        export(run, tmp_path / "model", overrides=[line])
    assert not (tmp_path / "model").exists()


def test_a_model_is_never_overwritten(tmp_path, run):
    export(run, tmp_path / "model")
    with pytest.raises(Refusal, match="holds a model"):
        export(run, tmp_path / "model")


def test_a_network_that_does_not_match_torch_is_not_written(tmp_path, run, monkeypatch):
    forward = SubpixelConvolution.forward
    monkeypatch.setattr(SubpixelConvolution, "forward", lambda self, maps: forward(self, maps) + 0.1)
    with pytest.raises(FloatingPointError, match="differs from torch"):
        export(run, tmp_path / "model")
    assert not (tmp_path / "model").exists()
