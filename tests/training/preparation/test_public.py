"""The real index and the real downloader. The only server is a stand-in, which holds made-up images."""

import socket
from dataclasses import replace

import numpy as np
import pytest

from petac_imaging.refusal import Refusal
from petac_training.preparation.public import HELD_OUT_PATIENT, open_archive, prepare_public, select_studies
from tests.support.bucket import serve_buckets
from tests.support.command_line import run_petac
from tests.support.paired_exams import GRID, toy_exam, write_exam_files


@pytest.fixture(scope="module")
def stand_in():
    def no_connection(*arguments, **options):
        pytest.fail("idc-index tried to use the network")

    with serve_buckets() as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", no_connection)
        patch.setattr(socket, "getaddrinfo", no_connection)
        patch.setattr("idc_index.index.aws_endpoint_url", server.url)
        # s5cmd is a program of its own, which the patches above do not reach.
        for name in ("HTTPS_PROXY", "HTTP_PROXY"):
            patch.setenv(name, server.url)
        for name in ("NO_PROXY", "no_proxy"):
            patch.delenv(name, raising=False)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server
        assert not server.escaped


@pytest.fixture(scope="module")
def archive(stand_in):
    return open_archive()


@pytest.fixture(scope="module")
def studies(archive):
    return select_studies(archive)


def test_the_selection_on_the_real_index(archive, studies):
    chosen = archive.index[archive.index.SeriesInstanceUID.isin([uid for study in studies for uid in study.files])]
    makers = " ".join(chosen[chosen.Modality == "PT"].Manufacturer.dropna().unique()).upper()
    assert 700 < len(studies) < 1500
    assert 480 < len({study.patient for study in studies}) < 1000
    assert all(maker in makers for maker in ("GE MEDICAL", "SIEMENS", "PHILIPS"))
    assert set(chosen.license_short_name) == {"CC BY 3.0", "CC BY 4.0"}
    assert (chosen.groupby("StudyInstanceUID").Modality.nunique() == 2).all()
    assert HELD_OUT_PATIENT in set(archive.index.PatientID[archive.index.Modality == "PT"]) - set(chosen.PatientID)
    with pytest.raises(Refusal, match=r"Choose from .*acrin_nsclc_fdg_pet"):
        select_studies(archive, ["no_such"])


def test_a_dry_run_downloads_nothing(archive, stand_in, monkeypatch, tmp_path):
    monkeypatch.setattr("petac_training.preparation.public.open_archive", lambda: archive)
    fetched = len(stand_in.fetched)
    arguments = ("--public", "--dry-run", "--collection", "tcga_luad", "--limit", 3, "-o", tmp_path / "out")
    status, printed = run_petac("prepare", *arguments)
    assert (status, len(stand_in.fetched), (tmp_path / "out").exists()) == (0, fetched, False)
    assert "3  tcga_luad, NCI Imaging Data Commons, doi:10.7937/" in printed


def test_the_download_notices_missing_files_and_resumes(archive, studies, stand_in, tmp_path):
    toy, cohort, told = toy_exam(), tmp_path / "cohort", []
    write_exam_files(toy, tmp_path / "files", "e")
    chosen = [study for study in studies if len(study.files) == 3][:2]
    chosen = [replace(study, files=dict.fromkeys(study.files, GRID.shape[0])) for study in chosen]
    with pytest.raises(ConnectionError, match="nothing came"):
        prepare_public(archive, chosen, cohort, told.append)

    for study in chosen:
        for uid, kind in zip(study.files, ("nac", "ac", "ct"), strict=True):
            url = archive.index.series_aws_url[archive.index.SeriesInstanceUID == uid].item()
            _, _, bucket, folder, _ = url.split("/")
            for path in (tmp_path / "files" / kind).iterdir():
                stand_in.objects[bucket, f"{folder}/{path.name}"] = path.read_bytes()
    withheld = dict([stand_in.objects.popitem()])
    (exam,) = prepare_public(archive, chosen, cohort, told.append)
    assert "71 of its 72 files arrived" in told[-1]
    assert exam.credit == chosen[0].credit
    np.testing.assert_allclose(exam.array("ac"), toy.ac.array, atol=1)

    stand_in.objects |= withheld
    stand_in.fetched.clear()
    assert len(prepare_public(archive, chosen, cohort, told.append)) == 2
    assert len(stand_in.fetched) == 72
    assert not any(chosen[0].patient in path.read_text() for path in cohort.glob("*/exam.json"))
