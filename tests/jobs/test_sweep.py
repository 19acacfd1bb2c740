import os

from petac_jobs import leases, retention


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
