import os
import shutil
from pathlib import Path

from petac_jobs import leases, retention
from petac_jobs.receiving import Transfer
from petac_jobs.store.audit import Actor
from petac_service.uploads.pushed import examine, take_pushed
from tests.support.tiny_scans import tiny_scan, variant

PATIENT = {"PatientName": "Zzyzx", "PatientID": "Zzyzx", "SeriesDescription": "NAC Zzyzx", "PatientWeight": 73.125}


def test_the_sweep_removes_what_crashes_leave_and_nothing_in_use(local, scan):
    folders = local.site.folders
    job_id = local.upload(scan).json()["id"]
    running = leases.claim(local.site, "worker")
    in_use = [folders.work(job_id, running.lease), folders.incoming / "new", folders.job("unknown-but-recent")]
    left = [folders.work(job_id, "dead"), folders.incoming / "old", folders.job("unknown")]
    for folder in in_use + left:
        folder.mkdir()
    (half_an_instance := folders.incoming / "old.dcm").touch()
    for path in [*left, half_an_instance]:
        os.utime(path, (0, 0))
    retention.sweep(local.site)
    assert [path for path in [*in_use, *left, half_an_instance] if path.exists()] == in_use
    assert len(list(folders.input(job_id).iterdir())) == len(scan)


def traces(local):
    """The files of the data folder, the job table's among them, that hold the patient's name or weight."""
    contents = {path.name: path.read_bytes() for path in local.site.folders.root.rglob("*") if path.is_file()}
    return [name for name, content in contents.items() if b"Zzyzx" in content or b"73.125" in content]


def test_after_a_deletion_no_byte_of_the_patient_is_left_and_other_uploads_go_on(local, tmp_path):
    scan, folders = tiny_scan(tmp_path / "scan", **PATIENT), local.site.folders
    local.stow(scan)
    local.work()
    local.stow(variant(scan, tmp_path / "corrected", gain=2)[:4])
    local.wait(4000)
    failed, superseded = local.jobs()
    assert "Zzyzx" in failed["error"]["detail"] and "petac.db-wal" in traces(local)
    killed = [shutil.copytree(scan[0].parent, folders.incoming / "request"), shutil.copy(scan[0], folders.incoming)]
    with folders.spool() as in_use:
        for path in (*killed, in_use):
            os.utime(path, (0, 0))
        assert local.client.delete(f"/v1/jobs/{failed['id']}").status_code == 204
        assert list(folders.incoming.iterdir()) == [in_use]
    assert traces(local) == []
    assert [(job["id"], job["erased"]) for job in local.jobs()] == [(failed["id"], True), (superseded["id"], True)]


def test_the_rest_of_an_association_is_not_kept_once_its_job_is_deleted(local, tmp_path):
    with Transfer(local.site, Actor("SCANNER"), "c-store") as transfer:
        for number, file in enumerate(tiny_scan(tmp_path / "scan", **PATIENT)):
            take_pushed(transfer, [examine(Path(shutil.copy(file, tmp_path / "spooled")))])
            if number == 2:
                local.client.delete(f"/v1/jobs/{local.jobs()[0]['id']}")
    assert (len(local.jobs()), traces(local)) == (1, [])


def test_a_series_whose_files_a_restore_left_out_is_computed_again_when_it_is_sent_again(local, scan):
    local.stow(scan)
    local.work()
    shutil.rmtree(local.site.folders.job(local.jobs()[0]["id"]))
    local.stow(scan)
    local.work()
    assert len(local.result(local.jobs()[0]["id"]).namelist()) == 14
