"""The manual's way from a MONAI U-Net to a result, and the simulated DICOM that it starts from."""

import json
import re
import shlex
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx import helper

import petac as api
from petac_imaging.facts import Scanner
from petac_training.preparation.simulated_dicom import write_studies
from tests.support.bundles import onnx_network
from tests.support.command_line import petac

MANUAL = (Path(__file__).parents[2] / "docs" / "own-model.md").read_text()
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", MANUAL, re.S)
CARD = dict(BLOCKS)["toml"]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The folder in which the manual's blocks have run, and the names that its script left."""
    folder, names = tmp_path_factory.mktemp("example"), {}
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PETAC_DATA_DIR", str(folder / "data"))
        for language, text in BLOCKS:
            if language == "toml":
                Path("card.toml").write_text(text)
            elif language == "python":
                exec(text, names)
            else:
                for line in text.splitlines():
                    done = petac(*shlex.split(line)[1:])
                    assert done.returncode == 0, done.stderr
    return folder, names


def test_the_result_is_what_the_network_gives_in_pytorch(example):
    folder, names = example
    nac = api.network_input(folder / "exams" / "sim-0-00002", folder / "card.toml")
    with torch.no_grad():
        expected = 550 * names["network"](torch.from_numpy(nac.array)[:, None])[:, 0].numpy() - 450
    served = api.resample(api.read_series(folder / "result" / "sct").volume(), nac.grid).array
    assert (expected > -500).mean() > 0.02 and np.abs(served - expected.clip(-1000, 100))[expected > -500].mean() < 50
    checks = {check["name"] for check in json.loads((folder / "result" / "report.json").read_text())["checks"]}
    assert {"cut_edge", "tissue_density", "silent_tissue"} <= checks


@pytest.mark.parametrize(
    "other", [{}, {"prone": True, "septa": True}, {"time_of_flight": True, "scatter_corrected": True}]
)
def test_a_simulated_study_reads_back_as_its_exam(example, tmp_path, other):
    exam = api.read_cohort(example[0] / "cohort", "train")[0]
    exam = replace(exam, facts=replace(exam.facts, **other))
    write_studies([exam], tmp_path)
    ct, nac, ac = api.list_series(tmp_path / exam.name)
    assert [one.kind for one in (ct, nac, ac)] == ["CT", "NAC PET", "corrected PET"]
    assert {one.header.text("SyntheticData") for one in (ct, nac, ac)} == {"YES"}
    unstated = {"scanner": Scanner(), "weight_kg": None, "age_years": None, "suv_factor": None}
    assert replace(nac.facts, **unstated) == replace(exam.facts, **unstated)
    truth = exam.array("ac") * exam.facts.suv_factor
    np.testing.assert_allclose(ac.suv().array, truth, atol=1e-4 * truth.max())
    table = ct.volume().array - exam.array("ct").clip(min=-1000)
    behind = np.average(np.arange(table.shape[1]), weights=table.clip(min=0).sum(axis=(0, 2)))
    assert (behind > (exam.array("ct") > -500).nonzero()[1].mean()) != exam.facts.prone


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[1, 64, 64]", "[1, 48, 64]", "fails on the card's [1, 1, 48, 64]"),
        ("100 }]", '100 }, { kind = "log-ratio" }]', "the card says [1, 2, 64, 64]"),
        ("correction =", "corection =", "`card.corection`"),
        ("[card]", "", "one table, [card]"),
        ("tiling =", 'checks = { corrected_already = ["none", 1] }\ntiling =', "gives corrected_logit"),
        ("my-unet", "default", "shipped with petac"),
        ("", "", "onnxruntime cannot load it"),
    ],
)
def test_a_card_that_does_not_fit_its_network_adds_nothing(tmp_path, old, new, words):
    network = onnx_network([helper.make_node("Tanh", ["x"], ["y"])], (64, 64), 1)
    (tmp_path / "model.onnx").write_bytes(network if old else b"a checkpoint")
    (tmp_path / "card.toml").write_text(CARD.replace(old, new), "utf-8-sig", newline="\r\n")
    done = petac("models", "add", tmp_path / "model.onnx", "--card", tmp_path / "card.toml", "--data-dir", tmp_path)
    assert done.returncode == 3 and words in done.stderr and not list(tmp_path.glob("models/*"))
