import json
import shutil
from contextlib import nullcontext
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
from petac_models.model import load_model
from petac_models.patching.channels import Hounsfield, Offset
from petac_training.export.bundle import checked_difference, export
from petac_training.export.graph import SubpixelConvolution, read_weights, to_onnx, without_transposed_convolutions
from petac_training.loop import train
from petac_training.runs import folder
from tests.support.small_training import FACTS, GRID, SUV_FACTOR, UNITS, small_cohort, small_recipe


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    work = tmp_path_factory.mktemp("trained")
    exams = small_cohort(work / "cohort", credit="Made-up data, CC0")
    train(small_recipe("ma2024-suv", 3, "settings.learning_rate=0.05"), exams, work / "run")
    return work / "run"


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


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
        '[card]\nchecks.cut_edge = ["none", 9]\nlimits = ["Adults only."]\n'
        'figures = [{name = "NMSE", value = 9.5, evidence = "simulated", scans = 3}]'
    )
    (tmp_path / "first.toml").write_text('[card]\nlimits = ["Replaced."]\ncredits = ["Our patients"]')
    export(run, tmp_path / "site-a", [tmp_path / "first.toml", tmp_path / "card.toml"], ["card.version='2'"])
    card = json.loads((tmp_path / "site-a" / "card.json").read_text())
    assert (card["name"], card["version"], card["limits"]) == ("site-a", "2", ["Adults only."])
    assert card["credits"] == ["Our patients", "Made-up data, CC0"]
    assert (card["checks"], card["figures"][0]["value"]) == ({"cut_edge": [None, 9]}, 9.5)
    assert not any(str(tmp_path.parent).encode() in path.read_bytes() for path in (tmp_path / "site-a").iterdir())


def test_a_wrong_value_in_the_card_is_quoted(tmp_path, run):
    with pytest.raises(Refusal, match=r"`card\.limits` cannot be 'Adults only'"):
        export(run, tmp_path / "model", overrides=["card.limits='Adults only'"])


@pytest.mark.parametrize("line", ["card.nmae='a'", "card.name='a b'", "card.input_scale='suv'", "training=1"])
def test_a_mistake_in_the_card_is_named_by_its_key(tmp_path, run, line):
    with pytest.raises(Refusal, match=f"`{line.partition('=')[0]}`"):
        export(run, tmp_path / "model", overrides=[line])
    assert not (tmp_path / "model").exists()


def test_a_model_is_never_overwritten(tmp_path, run):
    export(run, tmp_path / "model")
    with pytest.raises(Refusal, match="holds a model"):
        export(run, tmp_path / "model")


@pytest.mark.parametrize(
    "fault",
    [lambda maps: maps + 0.1, lambda maps: maps * 1.05, lambda maps: maps.flip(-1), lambda maps: maps.flip(0)],
    ids=["shifted", "scaled", "mirrored", "batch reversed"],
)
def test_a_network_that_does_not_match_torch_is_not_written(tmp_path, run, monkeypatch, fault):
    forward = SubpixelConvolution.forward
    monkeypatch.setattr(SubpixelConvolution, "forward", lambda self, maps: fault(forward(self, maps)))
    with pytest.raises(FloatingPointError, match="differs from torch"):
        export(run, tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_rounding_does_not_refuse_dongs_network_on_its_full_patch(tmp_path):
    """Its instance normalisation sums over 262,144 voxels, where onnxruntime rounds more coarsely than torch."""
    exams = small_cohort(tmp_path / "cohort", ["train"])
    run = tmp_path / "run"
    train(small_recipe("dong2019", 2, "settings={width=16,growth=32,dense_blocks=3,norm='instance'}"), exams, run)
    record = folder.read_record(run)
    folder.write_record(run, replace(record, tiling=replace(record.tiling, patch=(64, 64, 64))))
    bundle, _ = export(run, tmp_path / "model")
    assert load_model(bundle.folder, "cpu", exact=True).self_test()[0].error < 0.2  # HU


@pytest.mark.parametrize(
    ("everywhere", "in_one_voxel", "passes"),
    [(1e-5, 5e-4, True), (1e-3, 0, False), (0, 1e-2, False), (0, np.nan, False), (0, np.inf, False)],
)
@pytest.mark.parametrize("size", [0.01, 1, 100])
def test_each_channel_is_held_to_its_own_size(size, everywhere, in_one_voxel, passes):
    expected = np.random.default_rng(0).random((2, 2, 32, 32)) * np.reshape([1000, size], (2, 1, 1))
    found = expected.copy()
    found[:, 1] += everywhere * size
    found[1, 1, 0, 0] += in_one_voxel * size
    with nullcontext() if passes else pytest.raises(FloatingPointError, match="`offset`"):
        assert checked_difference(found, expected, [Hounsfield(), Offset()]) == pytest.approx(5.1e-4 * size)


def test_an_adapted_model_inherits_the_limits_of_the_card_that_it_started_from(tmp_path, run):
    lines = ["card={limits=['Adults only.'],checks.cut_edge=['none',9],scope={max_voxel_mm=7,min_length_mm=130}}"]
    export(run, tmp_path / "first", overrides=lines)
    exams = small_cohort(tmp_path / "site", simulated=False)
    train(small_recipe("ma2024-suv", 1, f"training.start_from='{tmp_path / 'first'}'"), exams, tmp_path / "a")
    through_a_run = [f"training.start_from='{tmp_path / 'a'}'", "card.limits=['No implants.']"]
    train(small_recipe("ma2024-suv", 1, *through_a_run), exams, tmp_path / "b")

    card = export(tmp_path / "a", tmp_path / "second")[0].card
    assert (card.limits, card.checks) == (("Inherited from first 1: Adults only.",), {"cut_edge": (None, 9)})
    assert (card.scope.max_voxel_mm, card.scope.min_length_mm) == (7, 130)
    assert [entry.evidence for entry in card.scope.tracers] == ["measured"]
    card = export(tmp_path / "b", tmp_path / "third", overrides=["card.scope.max_voxel_mm=6"])[0].card
    assert card.limits == ("Inherited from first 1: Adults only.", "No implants.")
    assert (card.scope.max_voxel_mm, card.scope.min_length_mm) == (6, 130)
    card = export(tmp_path / "b", tmp_path / "fourth", inherit_limits=False)[0].card
    assert (card.limits, card.checks["cut_edge"], card.scope.max_voxel_mm) == (("No implants.",), (None, 0.3), None)


def test_a_card_without_checks_gets_those_that_its_channels_allow(tmp_path, run):
    checks = export(run, tmp_path / "usual")[0].card.checks
    assert sorted(checks) == ["body_contrast", "cut_edge", "slice_disorder", "sudden_change"]
    assert export(run, tmp_path / "none", overrides=["card.checks={}"])[0].card.checks == {}
    with pytest.raises(Refusal, match="needs a channel that gives sct"):
        export(run, tmp_path / "wrong", overrides=["card.checks.lung_litres=[0,9]"])


def test_a_checkpoint_of_another_network_is_refused(tmp_path, run):
    record = run / folder.RECORD
    record.write_text(record.read_text().replace('"width": 4', '"width": 5'))
    with pytest.raises(Refusal, match="does not fit the network"):
        export(run, tmp_path / "model")
    record.write_text(record.read_text()[:100])
    with pytest.raises(Refusal, match=r"run\.json is damaged"):
        export(run, tmp_path / "model")
