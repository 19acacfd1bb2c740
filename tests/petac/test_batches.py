"""Several scans in one `petac run`: folders of NIfTI files, index.csv, and resuming."""

import csv
import os
from pathlib import Path

import pytest

import petac as api
from petac_imaging.nifti import write_nifti
from tests.support.bundles import tiny_bundle
from tests.support.command_line import petac
from tests.support.repackaging import zipped
from tests.support.scans import small_series, small_volume


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return api.load_model(tiny_bundle(tmp_path_factory.mktemp("tiny"), checks={"body_area_cm2": (5, None)}), "cpu")


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans/007").mkdir(parents=True)
    for seed, name in enumerate(["007/nac.nii.gz", "=1+1, é.nii", "nac.NII"]):
        write_nifti(small_volume(seed=seed), Path("scans", name))


def index(folder="out", delimiter=","):
    with Path(folder, "index.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=delimiter))
    return {os.path.relpath(row["input"]): row for row in rows}


def stamps():
    return {path: path.stat().st_ino for path in Path("out").glob("*/report.json")}


def test_the_index_gives_every_input_its_folder_outcome_and_checks(model):
    write_nifti(small_volume(shape=(2, 2, 2)), Path("scans/speck.nii"))
    Path("scans/cut.nii.gz").write_bytes(Path("scans/007/nac.nii.gz").read_bytes()[:900])
    Path("scans/._nac.nii").write_bytes(b"macOS")
    Path("scans/more.zip").write_bytes(b"PK\3\4")
    write_nifti(small_volume(), small_series(Path("exam")) / "mask.nii")
    (small_series(Path("gap"), exam="gap") / "0003.dcm").unlink()
    done = petac("run", "scans", "exam", "gap", "-o", "out", "--model", model.folder)
    assert done.returncode == 3 and "4 done and 4 refused. out/index.csv" in done.stdout
    assert "the NIfTI files in exam" in done.stdout
    rows = index()
    assert {name: (row["outcome"], row["code"]) for name, row in rows.items()} == {
        **dict.fromkeys(["scans/007/nac.nii.gz", "scans/=1+1, é.nii", "scans/nac.NII", "exam"], ("done", "")),
        "scans/speck.nii": ("stopped", "no_body"),
        "scans/cut.nii.gz": ("refused", "truncated_file"),
        "scans/more.zip": ("refused", "bad_zip"),
        "gap": ("refused", "incomplete_series"),
    }
    assert rows["scans/=1+1, é.nii"]["folder"].startswith("'=1+1, é-")
    folders = {row["folder"].lstrip("'") for row in rows.values()} - {""}
    assert {path.name for path in Path("out").iterdir()} == {*folders, "index.csv"} and len(folders) == 5
    assert rows["scans/speck.nii"]["failed_checks"] == "body_area_cm2"
    assert float(rows["scans/speck.nii"]["check_body_area_cm2"]) < 5 < float(rows["exam"]["check_body_area_cm2"])
    assert rows["exam"]["series_uid"] == api.read_series("exam").uid
    assert float(rows["exam"]["suv_factor"]) == pytest.approx(api.read_series("exam").facts.suv_factor, rel=1e-5)

    zipped(Path("exam"), Path("scans/more.zip"))
    api.run(["scans/more.zip", "scans/nac.NII"], "out", model=model)
    assert index()["scans/more.zip"]["outcome"] == "done" and "bad_zip" not in Path("out/index.csv").read_text()


def test_a_batch_resumes_and_computes_only_what_is_not_there(model):
    def interrupt(stage, done, total):
        if (stage, done) == ("scans", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.run("scans", "out", model=model, progress=interrupt)
    assert [row["outcome"] for row in index().values()] == ["done", "done", "waiting"]
    kept, emptied = stamps().items()
    (kept[0].parent / "my-contours.nii").touch()
    (emptied[0].parent / "ac.nii.gz").write_bytes(b"")
    assert len(api.run("scans", "out", model=model).results) == 3
    assert stamps().items() & {kept, emptied} == {kept} and (emptied[0].parent / "ac.nii.gz").stat().st_size
    assert {row["outcome"] for row in index().values()} == {"done"}

    before = stamps()
    write_nifti(small_volume(seed=9), Path("scans/nac.NII"))
    assert [one.code for one in api.run("scans", "out", model=model).refused] == ["output_occupied"]
    assert len(api.run("scans", "out", model=model, position="HFP").refused) == 3 and stamps() == before


def test_results_inside_the_input_are_no_scans(model):
    for _ in range(2):
        outcome = api.run("scans", "scans/out", model=model)
        assert (len(outcome.results), outcome.refused) == (3, [])
    assert len(outcome.passed_over) == 6


def test_the_users_column_and_earlier_lines_stay_and_another_index_is_never_replaced(model):
    api.run("scans", "out", model=model)
    rows = [row | {"reader": "=fine"} for row in index().values()]
    with Path("out/index.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    api.run(["scans/nac.NII", small_series(Path("exam"))], "out", model=model)
    assert [row["reader"] for row in index().values()] == ["'=fine"] * 3 + [""]

    Path("mine").mkdir()
    Path("mine/index.csv").write_text("patient,age\n")
    with pytest.raises(api.Refusal, match="other files"):
        api.run("scans", "mine", model=model)
