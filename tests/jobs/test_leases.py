import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Empty

import psycopg
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, select, text

from petac_imaging.refusal import Refusal
from petac_jobs import leases
from petac_jobs.queue.broker import Announcer
from petac_jobs.receiving import Transfer
from petac_jobs.store.audit import Actor
from petac_jobs.store.tables import Base, Status
from petac_service.uploads.pushed import examine, take_pushed
from petac_worker.runner import Attempt
from tests.support.archives import StowArchive
from tests.support.bundles import tiny_bundle
from tests.support.servers import Postgres
from tests.support.tiny_scans import tiny_scan, variant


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


def test_a_table_of_the_first_version_is_upgraded_with_jobs_in_every_state(make_site, database, tmp_path):
    """Jobs are made by this version and then copied, with the columns of revision 0001 alone, into such a table."""
    with StowArchive() as archive:
        routing = {"destinations": {"pacs": archive.destination | {"research": True}}, "rules": [{"send_to": ["pacs"]}]}
        local = make_site(**routing)
        names = ("delivered", "pending", "failed", "cancelled", "erased", "running", "queued", "receiving")
        scans, ids = {name: tiny_scan(tmp_path / name) for name in names}, {}
        for name, files in scans.items():
            local.stow(files[:4] if name in ("failed", "receiving") else files)
            ids[name] = local.jobs()[0]["id"]
            {
                "delivered": lambda job_id: (local.work(), local.deliver()),
                "pending": lambda job_id: local.work(),
                "failed": lambda job_id: local.pass_time(job_id, 4000),
                "cancelled": lambda job_id: local.client.post(f"/v1/jobs/{job_id}/cancel"),
                "erased": lambda job_id: local.client.delete(f"/v1/jobs/{job_id}"),
                "running": lambda job_id: leases.claim(local.site, "gone", job_id),
            }.get(name, str)(ids[name])
        local.wait(40, senders_only=True)
        before, url = local.jobs(), database.get("database_url", f"sqlite:///{tmp_path}/first.db")
        assert {job["status"] for job in before} == set(Status)
        copy_to_first_version(local.site.db.engine, url.replace("postgresql:", "postgresql+psycopg:"))

        local = make_site(database_url=url, **routing)
        not_yet_stored = dict.fromkeys(("patient_id", "patient_name", "accession", "study_date"))
        assert local.jobs() == [job | not_yet_stored for job in before]
        local.stow(scans["receiving"][4:] + scans["failed"][4:] + scans["pending"])
        local.stow(variant(scans["delivered"], tmp_path / "corrected", PatientID="RIGHT"))
        local.wait(100)
        local.work()
        local.deliver()
    corrected, *others = local.jobs()
    assert [job["id"] for job in others] == [job["id"] for job in before]
    assert [(one["job_id"], one["images"]) for one in corrected["superseded_series"]] == [(ids["delivered"], 6)]
    ends = {name: local.job(job_id)["deliveries"][0]["status"] for name, job_id in ids.items()}
    assert ends == dict.fromkeys(names, "delivered") | {"cancelled": "cancelled", "erased": "cancelled"}


def copy_to_first_version(source, url):
    engine, config, tables = create_engine(url), Config(), MetaData()
    config.set_main_option("script_location", "petac_jobs.store:migrations")
    with source.connect() as reading, engine.begin() as writing:
        config.attributes["connection"] = writing
        command.upgrade(config, "0001")
        tables.reflect(writing)
        for table in (tables.tables[name] for name in ("jobs", "deliveries")):
            rows = reading.execute(select(*(Base.metadata.tables[table.name].c[name] for name in table.c.keys())))  # noqa: SIM118
            renumbered = {"jobs": "number", "deliveries": "id"}[table.name]  # so that PostgreSQL's sequences advance
            writing.execute(
                table.insert(), [{k: v for k, v in row.items() if k != renumbered} for row in rows.mappings()]
            )
    engine.dispose()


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


def test_a_scan_that_a_check_stops_keeps_its_report_and_picture_as_long_as_any_result(make_site, scan, tmp_path):
    local = make_site(model=tiny_bundle(tmp_path / "strict", checks={"body_area_cm2": (1000, None)}))
    job_id = local.upload(scan).json()["id"]
    local.work()
    job = local.job(job_id)
    assert (job["status"], job["outputs"], sorted(job["links"])) == ("failed", {}, ["preview", "report"])
    assert local.client.get(job["links"]["report"]).json()["stopped"]["message"] == job["error"]["detail"]
    assert local.client.get(job["links"]["preview"]).content.startswith(b"\x89PNG")
    assert local.client.get(f"/v1/jobs/{job_id}/result").status_code == 409
    local.pass_time(job_id, 8 * 86_400)
    assert (local.job(job_id)["links"], local.client.get(job["links"]["report"]).status_code) == ({}, 410)
    assert not list(local.site.folders.jobs.iterdir())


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
