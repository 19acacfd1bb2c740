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
    connect, resolve = socket.socket.connect, socket.getaddrinfo

    def only_the_stand_in(address):
        if address != server.server_address:
            pytest.fail("idc-index tried to use the network")
        return address

    with serve_buckets() as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda self, address: connect(self, only_the_stand_in(address)))
        patch.setattr(socket, "getaddrinfo", lambda host, port, *more: resolve(*only_the_stand_in((host, port)), *more))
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


def test_the_download_passes_over_lost_and_doubled_studies_and_resumes(archive, studies, stand_in, tmp_path):
    toy, cohort, told = toy_exam(), tmp_path / "cohort", []
    chosen = [study for study in studies if len(study.files) == 3][:4]
    lost, first, twin, other = chosen = [replace(one, files=dict.fromkeys(one.files, GRID.shape[0])) for one in chosen]
    brighter = replace(toy, nac=toy.nac.with_array(toy.nac.array * 1.01))
    for study, exam in ((first, toy), (twin, toy), (other, brighter)):
        write_exam_files(exam, files := tmp_path / study.uid, study.uid[-20:])
        for uid, kind in zip(study.files, ("nac", "ac", "ct"), strict=True):
            url = archive.index.series_aws_url[archive.index.SeriesInstanceUID == uid].item()
            _, _, bucket, folder, _ = url.split("/")
            stand_in.objects |= {(bucket, f"{folder}/{one.name}"): one.read_bytes() for one in (files / kind).iterdir()}
    withheld = dict([stand_in.objects.popitem()])
    (exam,) = prepare_public(archive, [lost, first, other], cohort, told.append)
    assert "0 of its 72 files arrived" in told[0] and "71 of its 72 files arrived" in told[-1]
    assert exam.credit == first.credit
    np.testing.assert_allclose(exam.array("ac"), toy.ac.array, atol=1)

    stand_in.objects |= withheld
    stand_in.fetched.clear()
    assert len(prepare_public(archive, chosen[1:], cohort, told.append)) == 2
    assert len(stand_in.fetched) == 2 * 72 and f"Its NAC is that of {exam.name}" in told[-2]
    assert not any(first.patient in path.read_text() for path in cohort.glob("*/exam.json"))


def test_a_lost_network_or_a_full_disk_stops_it_with_a_sentence(archive, studies, stand_in, monkeypatch, tmp_path):
    study = next(one for one in studies if len(one.files) > 3)
    monkeypatch.setattr(stand_in, "answers", False)
    with pytest.raises(ConnectionError, match="does not answer"):
        prepare_public(archive, [study], tmp_path, print)
    monkeypatch.setattr(archive, "index", archive.index.assign(series_size_MB=1e12))
    with pytest.raises(OSError, match=r"is full: it has [\d,]+ MB free.* set TMPDIR"):
        prepare_public(archive, [replace(study, size_mb=3e12)], tmp_path, print)
