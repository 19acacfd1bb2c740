import json
from datetime import date
from importlib.metadata import version

import pytest
from typer.main import get_command

import petac
from petac.cli import build_app
from petac.options import data_folder
from petac_models.calibration import Calibration, save_calibration
from tests.support.bundles import tiny_bundle
from tests.support.command_line import run_petac
from tests.support.tiny_scans import tiny_scan


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.delenv("PETAC_DATA_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    (tmp_path / "petac.toml").write_text('data_dir = "site"\n')
    return tmp_path / "petac.toml"


def test_the_version():
    assert run_petac("--version") == (0, f"petac {version('petac')}\n")


def test_every_command_that_uses_the_data_folder_takes_the_settings_file():
    def options(name, command):
        if not hasattr(command, "commands"):
            return {name: {option for one in command.params for option in one.opts}}
        return {k: v for part, one in command.commands.items() for k, v in options(name or part, one).items()}

    without = {
        name for name, one in options("", get_command(build_app())).items() if not {"--config", "--data-dir"} <= one
    }
    assert without == {"convert", "demo", "export", "prepare", "simulate"}


def test_the_option_wins_over_the_variable_and_that_over_the_file(config, tmp_path, monkeypatch):
    assert data_folder(config, None) == tmp_path / "site"
    monkeypatch.setenv("PETAC_DATA_DIR", str(tmp_path / "variable"))
    assert data_folder(config, None) == data_folder(None, None) == tmp_path / "variable"
    assert data_folder(config, tmp_path / "given") == data_folder(None, tmp_path / "given") == tmp_path / "given"


def test_models_and_calibrations_are_those_of_the_service(config, tmp_path, monkeypatch):
    assert run_petac("models", "add", tiny_bundle(tmp_path / "own", "own"), "--config", config)[0] == 0
    scan = petac.read_series(tiny_scan(tmp_path / "scan")[0].parent)
    calibration = Calibration(
        scanner=scan.facts.scanner,
        model_sha256=petac.load_model("own", data_dir=tmp_path / "site").card.sha256,
        scale=1.25,
        limits_of_agreement_percent=(-5, 5),
        exams=10,
        measured_on=date(2025, 1, 1),
        accepted=True,
    )
    save_calibration(tmp_path / "site", calibration)
    monkeypatch.setenv("PETAC_CONFIG", str(config))
    assert "own" in run_petac("models", "list")[1].split()
    assert "own" in run_petac("inspect", tmp_path / "scan")[1]
    assert run_petac("run", tmp_path / "scan", "-o", tmp_path / "out", "--model", "own")[0] == 0
    assert json.loads((tmp_path / "out" / "report.json").read_text())["calibration"]["scale"] == 1.25
    assert not (tmp_path / "home").exists()
