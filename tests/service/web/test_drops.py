"""What becomes of each file and series of an upload, by REST and by the page's own route."""

import io
import tarfile

import pydicom
import pytest

from petac_jobs.store.audit import PETAC
from petac_service.access.tokens import add_token
from petac_service.web.job_files import latest_reference
from tests.support.gateway import zipped
from tests.support.tiny_scans import tiny_scan, variant

ROUTES = ("/v1/jobs", "/v1/batches")


def exam(folder, patient, kinds=("nac", "ac", "ct"), **attributes):
    return {kind: tiny_scan(folder / patient / kind, patient, kind, PatientID=patient, **attributes) for kind in kinds}


def send(local, *series, route="/v1/batches", name=lambda file: file.name, **options):
    form = [("files", (name(file), file.read_bytes())) for files in series for file in files]
    return local.client.post(route, files=form, **options)


def kept(local, job_id):
    """The UIDs of the job's references, by kind."""
    folder = latest_reference(local.site.folders, job_id)
    return {part.name: uid(list(part.iterdir())) for part in (folder.iterdir() if folder else ())}


def uid(files):
    return pydicom.dcmread(files[0]).SeriesInstanceUID


@pytest.mark.parametrize("route", ROUTES)
def test_each_archive_that_cannot_be_read_is_named(local, scan, route):
    good, packed = zipped(scan), io.BytesIO()
    locked = bytearray(good)
    locked[locked.index(b"PK\1\2") + 8] |= 1
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(scan[0].parent, "scan")
    files = {
        "good.zip": good,
        "Müller/short.zip": good[:-200],
        "locked.ZIP": bytes(locked),
        "c.tar.gz": packed.getvalue(),
        "d.7z": b"7z\xbc\xaf\x27\x1c",
        "mask.nii.gz": packed.getvalue(),
        "notes.txt": b"nothing",
    }
    reply = local.client.post(route, files=[("files", item) for item in files.items()]).raise_for_status().json()
    assert [series["job_id"] for series in reply["series"]] == [local.jobs()[0]["id"]]
    causes = {"Müller/short.zip": "cut short", "locked.ZIP": "password", "c.tar.gz": "not a zip", "d.7z": "not a zip"}
    assert [one["file"] for one in reply["unread"]] == list(causes)
    assert all(causes[one["file"]] in one["detail"] for one in reply["unread"])


def test_what_is_unread_inside_a_bare_zip_is_named_also_where_nothing_is_accepted(local, tmp_path):
    (tmp_path / "cut").write_bytes(bytes(128) + b"DICM")
    reply = local.upload([tmp_path / "cut"])
    assert (reply.status_code, [one["file"] for one in reply.json()["unread"]]) == (422, ["scan/0"])


@pytest.mark.parametrize(
    ("cut_at", "in_folders"),
    [(lambda data: 140, True), (lambda data: data.index(b"\x20\0\x0e\0"), False), (lambda data: -20, False)],
    ids=["before anything, in folders", "after the patient, in a heap", "in the pixels, in a heap"],
)
def test_a_truncated_file_is_named_and_refuses_only_its_own_series(local, tmp_path, cut_at, in_folders):
    one, other = exam(tmp_path, "one"), exam(tmp_path, "other", NumberOfSlices=None)
    broken = one["nac"][-1]
    broken.write_bytes((data := broken.read_bytes())[: cut_at(data)])

    def name(file):
        return ("/" if in_folders else "-").join(file.parts[-3:])

    drop = send(local, *one.values(), *other.values(), name=name).json()
    outcomes = {(series["patient_id"], series["kind"]): series for series in drop["series"]}
    assert [key for key, series in outcomes.items() if series["code"] == "truncated_file"] == [("one", "NAC PET")]
    assert outcomes["one", "NAC PET"]["damaged"] + [file["file"] for file in drop["unread"]] == [name(broken)]
    assert kept(local, outcomes["other", "NAC PET"]["job_id"]) == {"ac": uid(other["ac"]), "ct": uid(other["ct"])}


def test_references_add_up_and_may_come_alone(local, tmp_path):
    first, second = exam(tmp_path, "first"), exam(tmp_path, "second")
    [job] = send(local, first["nac"], first["ac"]).json()["compared"]
    send(local, first["nac"], first["ct"])
    assert kept(local, job) == {"ac": uid(first["ac"]), "ct": uid(first["ct"])}
    send(local, variant(first["ac"], tmp_path / "again", SeriesInstanceUID="1.2.3"))
    assert kept(local, job) == {"ac": "1.2.3", "ct": uid(first["ct"])}

    job = local.upload(second["nac"]).json()["id"]
    stranger = {"Authorization": f"Bearer {add_token(local.site, PETAC, 'stranger')}"}
    assert send(local, second["ac"], headers=stranger).json()["series"][0]["code"] == "already_corrected"
    wrong = send(local, variant(second["ct"], tmp_path / "wrong", PatientID="another")).json()
    assert "another patient" in wrong["series"][0]["detail"]
    assert kept(local, job) == {}
    drop = send(local, second["ac"], second["ct"]).json()
    assert (drop["compared"], drop["refusal"], set(drop["references"].values())) == ([job], None, {job})
    assert kept(local, job) == {"ac": uid(second["ac"]), "ct": uid(second["ct"])}


def test_an_exam_without_a_nac_is_refused_beside_one_that_is_accepted(local, tmp_path):
    drop = send(local, *exam(tmp_path, "good", ["nac"]).values(), *exam(tmp_path, "bad", ["ct", "ac"]).values()).json()
    assert {series["kind"]: series["code"] for series in drop["series"]} == {
        "NAC PET": None,
        "CT": "passed_over",
        "corrected PET": "already_corrected",
    }


@pytest.mark.parametrize(("route", "status"), [("/v1/jobs", 503), ("/v1/batches", 200)])
def test_a_queue_that_fills_during_an_upload_hides_no_job(make_site, tmp_path, route, status):
    local, scans = make_site(max_queue=1), [tiny_scan(tmp_path / name) for name in "ab"]
    reply = send(local, *scans, route=route)
    [job] = local.jobs()
    outcomes = [(series["job_id"], series["code"]) for series in reply.json()["series"]]
    assert (reply.status_code, outcomes) == (status, [(job["id"], None), (None, "queue_full")])
    local.work()
    again = send(local, *scans, route=route).raise_for_status().json()
    assert [series["earlier"] for series in again["series"]] == ["succeeded", None]
