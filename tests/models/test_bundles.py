import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from petac.commands.models import app
from petac_imaging.refusal import Refusal
from petac_models.bundles.bundle import read_bundle
from petac_models.bundles.card import Card
from petac_models.bundles.registry import find_bundle, find_installed, installed
from petac_models.model import load_model
from tests.support.bundles import linear_bundle, tiny_bundle, tiny_card


def edited(folder, **changes):
    path = folder / "card.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes), encoding="utf-8-sig")  # as Notepad saves
    return folder


def petac_models(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2}, "card format 2. Upgrade petac"),
        ({"name": "../up"}, "name: String should match"),
        ({"checks": {"lung_liters": [1, 8]}}, "no check lung_liters; the checks are .*lung_litres"),
        ({"scpoe": {}}, "scpoe: Extra inputs"),
        ({"normalisation": {"kind": "relative", "clip": 5}}, "normalisation.relative.clip: Unexpected"),
        ({"normalisation": {"kind": "nyul", "standard": [1, 2]}}, "20 rising landmarks"),
        ({"normalisation": {"kind": "clipped-suv"}}, "needs the input_scale suv"),
        ({"input_scale": "scanner-suv"}, "must name the scanner models and units"),
        ({"correction": "direct"}, "needs a channel that gives pet"),
        ({"channels": [{"kind": "log-ratio"}, {"kind": "extra", "name": "sct"}]}, "no extra may be named"),
        ({"tiling": {"spacing_mm": [5, 5, 5], "patch": [8, 8, 8], "overlap": [8, 0, 0]}}, "smaller than the patch"),
        ({"tiling": {"spacing_mm": [5, 5, 5], "patch": [8, 8, 8]}}, "does not fit the card's patch size"),
        ({"weights_sha256": "0" * 64}, "does not have the hash"),
    ],
)
def test_a_faulty_card_is_refused_with_the_cause(tmp_path, changes, cause):
    with pytest.raises(Refusal, match=cause):
        load_model(edited(tiny_bundle(tmp_path), **changes), "cpu")


@pytest.mark.parametrize("name", ["card.json", "model.onnx", "sample.npz"])
@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_a_missing_or_truncated_file_is_named(tmp_path, name, kept):
    path = tiny_bundle(tmp_path) / name
    content = path.read_bytes()
    path.unlink()
    if kept is not None:
        path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(Refusal, match=name):
        load_model(tmp_path, "cpu")


def test_a_pickle_is_never_loaded(tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    np.savez(tiny_bundle(tmp_path) / "sample.npz", input=np.array([Touches()]), output=np.zeros(1))
    with pytest.raises(Refusal, match="two plain arrays"):
        load_model(tmp_path, "cpu")
    assert not (tmp_path / "touched").exists()


def test_the_hash_follows_what_changes_the_result(tmp_path):
    original = read_bundle(tiny_bundle(tmp_path / "a")).card.sha256
    other_weights = linear_bundle(tmp_path / "b", tiny_card(), gains=[1, 0], offsets=[0, 0])
    assert read_bundle(other_weights).card.sha256 != original
    assert read_bundle(edited(tmp_path / "a", description="Reworded.")).card.sha256 == original
    assert read_bundle(edited(tmp_path / "a", correction="physics")).card.sha256 != original


def test_a_lookup_by_name_reaches_no_other_folder(tmp_path):
    folder = tiny_bundle(tmp_path / "elsewhere")
    (tmp_path / "models").mkdir()
    assert find_bundle(str(folder), tmp_path).folder == folder
    for name in (str(folder), "../elsewhere", ""):
        with pytest.raises(Refusal, match="No model is named"):
            find_installed(name, tmp_path)


def test_a_damaged_bundle_does_not_hide_the_others(tmp_path, caplog):
    tiny_bundle(tmp_path / "models" / "tiny")
    edited(tiny_bundle(tmp_path / "models" / "broken"), correction="magic")
    assert {"tiny", "broken"} & set(installed(tmp_path)) == {"tiny"}
    assert "broken is not a usable model" in caplog.text


def test_add_list_show_and_check(tmp_path, monkeypatch):
    monkeypatch.setenv("PETAC_DATA_DIR", str(tmp_path / "data"))
    figure = {"name": "CT error", "value": 91.5, "unit": "HU", "evidence": "measured", "scans": 3}
    scope = {"tracers": [{"name": "PSMA", "evidence": "simulated"}]}
    folder = tiny_bundle(tmp_path / "export", "site", figures=[figure], scope=scope, limits=["No metal."])

    petac_models("add", folder)

    row = ["site", "1", "relative", "sct,ac", read_bundle(folder).card.sha256[:12]]
    assert row in [line.split() for line in petac_models("list").splitlines()]
    shown = petac_models("show", "site")
    assert all(text in shown for text in ("CT error: 91.5 HU (real scans: 3)", "PSMA (simulated scans)", "No metal."))
    assert json.loads(petac_models("show", "site", "--json")) == json.loads((folder / "card.json").read_text())
    assert "site passes its self-test on openvino-cpu" in petac_models("check", "site", "--device", "cpu")


def test_add_replaces_only_when_asked_and_only_with_a_working_model(tmp_path, monkeypatch):
    monkeypatch.setenv("PETAC_DATA_DIR", str(tmp_path / "data"))
    petac_models("add", tiny_bundle(tmp_path / "first"))
    second = tiny_bundle(tmp_path / "second", version="2")
    with pytest.raises(Refusal, match="installed already"):
        petac_models("add", second)
    with pytest.raises(Refusal, match="hash"):
        petac_models("add", edited(tiny_bundle(tmp_path / "third"), weights_sha256=""), "--replace")
    assert find_installed("tiny").card.version == "1"

    petac_models("add", second, "--replace")
    assert find_installed("tiny").card.version == "2"
    assert [path.name for path in (tmp_path / "data" / "models").iterdir()] == ["tiny"]


def test_the_manuals_example_card_loads_with_the_hash_of_its_network(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "bundles.md").read_text(encoding="utf-8")
    text = re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1]
    folder = linear_bundle(tmp_path, Card.model_validate_json(text), gains=[1, 0], offsets=[0, 0])
    digest = hashlib.sha256((folder / "model.onnx").read_bytes()).hexdigest()
    (folder / "card.json").write_text(text.replace(json.loads(text)["weights_sha256"], digest))
    assert load_model(folder, "cpu").card.name == "our-scanner"
