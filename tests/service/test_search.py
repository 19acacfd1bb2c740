import json
import time
from contextlib import nullcontext
from datetime import datetime

import pytest
from sqlalchemy import event

from tests.support.servers import Postgres
from tests.support.tiny_scans import tiny_scan, variant

ANNA = {"PatientName": "Müller^Anna", "PatientID": "MRN-1", "AccessionNumber": "A100", "StudyDate": "20240105"}
SEAN = {"PatientName": "O'Brien^Seán", "PatientID": "MRN-12", "AccessionNumber": "A1", "StudyDate": "20240301"}


@pytest.mark.parametrize("postgres", [False, True])
def test_jobs_are_found_by_patient_accession_and_date_until_they_are_erased(make_site, tmp_path, postgres):
    with Postgres(tmp_path) if postgres else nullcontext() as server:
        local = make_site(database_url=server and server.url)
        anna = local.upload(tiny_scan(tmp_path / "anna", **ANNA)).json()["id"]
        local.work()
        local.stow(tiny_scan(tmp_path / "sean", **SEAN)[:3])
        local.wait(4000)
        [sean] = [job["id"] for job in local.jobs(status="failed")]
        for filters, expected in [
            ({"patient": "mrn-1"}, [anna]),
            ({"patient": "MRN"}, []),
            ({"patient": " an MULL "}, [anna]),
            ({"patient": "Müller^Anna"}, [anna]),
            ({"patient": "obrien, sean"}, [sean]),
            ({"patient": "Anna O'Brien"}, []),
            ({"patient": "%"}, []),
            ({"accession": "A1"}, [sean]),
            ({"accession": "NOPE"}, []),
            ({"search": "a100"}, [anna]),
            ({"search": "2024-03-01"}, [sean]),
            ({"erased": False}, [sean, anna]),
            ({"erased": True}, []),
            ({"date_from": "2024-01-05", "date_to": "2024-03-01"}, [sean, anna]),
            ({"date_from": "2024-01-06"}, [sean]),
            ({"date_to": "2024-02-29", "status": "failed"}, []),
            ({"delivery": "held"}, []),
        ]:
            assert [job["id"] for job in local.jobs(**filters)] == expected, filters
        fields = ("patient_name", "patient_id", "accession", "study_date")
        assert [local.job(anna)[name] for name in fields] == ["Müller^Anna", "MRN-1", "A100", "2024-01-05"]
        longest = "".join(chr(0x20000 + 163 * number) for number in range(256))  # more than PostgreSQL indexes
        unusual = dict.fromkeys(("PatientName", "PatientID", "AccessionNumber"), longest)
        local.upload(tiny_scan(tmp_path / "long", SpecificCharacterSet="ISO_IR 192", **unusual)).raise_for_status()
        local.work()
        local.client.delete(f"/v1/jobs/{anna}")
        local.wait(8 * 86_400)
        assert {job[name] for job in local.jobs() for name in fields} == {None}
        assert local.jobs(patient="anna") == local.jobs(patient="sean") == []
        assert not any(b"MRN-1" in path.read_bytes() for path in local.site.folders.root.glob("petac.db*"))
        local.close()


def test_a_search_reads_an_index_and_no_row_that_it_does_not_show(local):
    asked = []
    event.listen(local.site.db.engine, "before_cursor_execute", lambda *given: asked.append(given[2:4]))
    for filters in ({"search": "anna", "status": "succeeded"}, {"date_from": "2024-01-05"}):
        asked.clear()
        local.jobs(**filters)
        [(query, values)] = [one for one in asked if "ORDER BY jobs.number DESC" in one[0]]
        with local.site.db.engine.connect() as connection:
            plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}", values).all()
        assert any("USING COVERING INDEX jobs_by_patient" in step.detail for step in plan), filters


def test_a_job_is_kept_until_the_time_that_it_states(make_site, scan):
    local = make_site(retention_days=2)
    job_id = local.upload(scan).json()["id"]
    assert local.job(job_id)["kept_until"] is None
    local.work()
    left_s = datetime.fromisoformat(local.job(job_id)["kept_until"]).timestamp() - time.time()
    local.wait(left_s - 600)
    assert not local.job(job_id)["erased"]
    local.wait(600)
    assert (local.job(job_id)["erased"], local.job(job_id)["kept_until"]) == (True, None)


def test_a_filter_that_is_unknown_or_wrong_is_refused(local):
    wrong = ["acession=A1", "patient=", "patient=%00", "delivery=x", "date_to=1.2.2024"]
    for query in [*wrong, "date_from=2024-02-01&date_to=2024-01-01"]:
        for reply in (local.client.get(f"/v1/jobs?{query}"), local.client.post(f"/v1/jobs/retry-held?{query}")):
            assert reply.status_code == 400 and query.partition("=")[0] in reply.json()["detail"], query


def test_a_series_that_is_corrected_while_it_arrives_is_found_under_the_right_patient(local, tmp_path):
    scan = tiny_scan(tmp_path / "scan", **ANNA)
    local.stow(scan[:3])
    local.stow(variant(scan, tmp_path / "right", PatientName="Right", PatientID="R"))
    assert (local.jobs(patient="anna"), len(local.jobs(patient="right"))) == ([], 1)


def test_searches_and_views_are_audited_once_and_without_their_values(local, tmp_path):
    job_id = local.upload(tiny_scan(tmp_path / "anna", **ANNA)).json()["id"]
    local.work()
    for _ in range(2):
        local.jobs(patient="Anna", accession="A100")
        local.job(job_id)
        local.client.get("/dicomweb/studies?PatientID=MRN-1")
        local.client.get("/dicomweb/series?PatientID=MRN-2")
    entries = local.client.get("/v1/audit").json()["entries"][::-1]
    assert [(entry["action"], entry["job_id"], entry["detail"]) for entry in entries[1:]] == [
        ("searched", None, f"rest, by accession patient, found {job_id}"),
        ("viewed", job_id, ""),
        ("searched", None, f"dicomweb, by PatientID, found {job_id}"),
        ("searched", None, "dicomweb, by PatientID, found nothing"),
    ]
    assert "MRN" not in json.dumps(entries) + local.client.get("/metrics").text
