import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Empty

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from petac_imaging.refusal import Refusal
from petac_jobs import leases
from petac_jobs.queue.announcer import Announcer
from petac_jobs.receiving import Transfer
from petac_jobs.store.audit import Actor
from petac_jobs.store.tables import Base
from petac_service.uploads.pushed import examine, take_pushed
from petac_worker.runner import Attempt
from tests.support.servers import Postgres
from tests.support.tiny_scans import tiny_scan


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    if request.param == "sqlite":
        return {}
    url = request.getfixturevalue("postgres").url
    with psycopg.connect(url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return {"database_url": url}


def test_the_migrations_make_the_tables_that_the_code_expects(make_site, database):
    with make_site(**database).site.db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_tables_of_a_newer_version_stop_the_start(make_site):
    with make_site().site.db.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Refusal, match="a newer petac"):
        make_site()


def test_of_many_workers_one_gets_the_job(make_site, database, scan):
    sites = [make_site(**database) for _ in range(4)]
    job_id = sites[0].upload(scan).json()["id"]
    with ThreadPoolExecutor(4) as pool:
        claims = list(pool.map(lambda local: leases.claim(local.site, "any", job_id), sites))
    assert [job.id for job in claims if job] == [job_id]


def test_gateways_that_each_get_a_slice_make_one_job(make_site, database, scan):
    sites = [make_site(**database) for _ in scan]
    with ThreadPoolExecutor(len(scan)) as pool:
        assert set(pool.map(lambda local, file: local.stow([file]).status_code, sites, scan)) == {200}
    assert [(job["status"], job["instances"]["received"]) for job in sites[0].jobs()] == [("queued", len(scan))]


def test_a_worker_whose_lease_ran_out_cannot_publish(make_site, database, scan):
    local = make_site(**database)
    job_id = local.upload(scan).json()["id"]
    stale = leases.claim(local.site, "frozen")
    draft = local.site.folders.draft(job_id, stale.lease)
    draft.mkdir(parents=True)
    (draft / "half").touch()
    local.pass_time(job_id, 5)
    assert local.job(job_id)["status"] == "running"
    local.pass_time(job_id, 60)
    assert local.client.get(f"/v1/jobs/{job_id}/result").status_code == 409
    local.work()
    with pytest.raises(leases.LeaseLost):
        leases.publish(local.site, stale, {})
    assert local.job(job_id)["attempts"] == 2
    assert "half" not in local.result(job_id).namelist()


def test_the_heartbeat_renews_the_lease_shows_progress_and_learns_of_a_cancel(local, scan):
    job_id = local.upload(scan).json()["id"]
    local.runner.attempt = attempt = Attempt(leases.claim(local.site, "worker"))
    attempt.report("network", 3, 8)
    for _ in range(3):
        local.pass_time(job_id, 20)
        local.runner.heartbeat()
    job = local.job(job_id)
    assert (job["status"], job["stage"], job["progress"]) == ("running", "network", {"done": 3, "total": 8})
    local.client.post(f"/v1/jobs/{job_id}/cancel")
    local.runner.heartbeat()
    with pytest.raises(leases.LeaseLost):
        attempt.report("network", 4, 8)


def test_lost_attempts_go_to_the_back_and_end_at_the_cap(make_site, tmp_path):
    local = make_site(max_attempts=2)
    first, second = (local.upload(tiny_scan(tmp_path / name)).json()["id"] for name in "ab")
    order = []
    while job := leases.claim(local.site, "doomed"):
        order.append(job.id)
        leases.recover(local.site, dead_worker="doomed")
    assert order == [first, second, first, second]
    assert local.job(first)["error"]["code"] == "attempts_exhausted"
    local.client.post(f"/v1/jobs/{first}/retry")
    local.work()
    assert local.job(first)["status"] == "succeeded"


def test_a_worker_that_is_stopped_costs_its_job_no_attempt(local, scan):
    job_id = local.upload(scan).json()["id"]
    local.runner.attempt = Attempt(leases.claim(local.site, "worker"))
    local.runner.stop()
    local.work()
    assert (local.job(job_id)["status"], local.job(job_id)["attempts"]) == ("queued", 0)


def test_a_lost_or_empty_message_is_replaced_while_a_worker_is_idle(local, scan):
    job_id = local.upload(scan).json()["id"]
    announcer, folder = Announcer(local.site), local.site.folders.queue
    announcer()
    assert not list(folder.iterdir())  # nobody is there to wake
    local.runner.heartbeat()
    announcer()
    [message] = folder.iterdir()
    message.write_bytes(b"")
    announcer()
    with announcer.app.connection_for_read() as connection, connection.SimpleQueue("petac", no_ack=True) as queue:
        assert queue.get_nowait().decode()[0] == [job_id]
        with pytest.raises(Empty):
            queue.get_nowait()


def test_the_rest_of_a_transfer_goes_to_the_job_that_was_cancelled_meanwhile(make_site, database, tmp_path):
    local, scan = make_site(**database), tiny_scan(tmp_path / "scan")
    transfer = Transfer(local.site, Actor("SCANNER"), "c-store")

    def send(*files):
        for file in files:
            take_pushed(transfer, [examine(Path(shutil.copy(file, local.site.folders.incoming)))])
        return [(job["status"], job["instances"]["received"]) for job in local.jobs()]

    assert send(scan[0], scan[1], scan[1], scan[2]) == [("receiving", 3)]
    local.client.post(f"/v1/jobs/{local.jobs()[0]['id']}/cancel").raise_for_status()
    assert send(*scan[3:]) == [("cancelled", 6)]
    local.client.post(f"/v1/jobs/{local.jobs()[0]['id']}/retry").raise_for_status()
    local.wait(40)
    assert send() == [("queued", 6)]
