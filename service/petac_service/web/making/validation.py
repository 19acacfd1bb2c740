"""The validation report of a batch of jobs: the one that `petac evaluate` writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from petac_service.web.kept import RECORD, Sources
from petac_service.web.making.exam import read_exam
from petac_validation.measuring.scan import measure_scan
from petac_validation.records import ScanLabel, ScanRecord, groups_of
from petac_validation.report.page import render_html
from petac_validation.report.summary import build_report


def write_record(sources: Sources, name: str, report: Mapping[str, Any]) -> None:
    """`report` is the job's own."""
    assert sources.reference, "only a job with a reference is measured"
    exam = read_exam(sources)
    facts = exam.nac.facts
    label = ScanLabel(name=name, patient=exam.nac.patient_key, scanner=facts.scanner, groups=groups_of(facts))
    reference = exam.reference(sources.reference)
    record = measure_scan(label, exam.sct, exam.ac, reference, checks=report["checks"], overridden=report["overridden"])
    draft = sources.reference / f"draft-{RECORD}"
    draft.write_text(record.model_dump_json(), encoding="utf-8")
    draft.replace(sources.reference / RECORD)


def report_page(records: list[Path], model: str, model_sha256: str, left_out: Mapping[str, str]) -> str:
    scans = [ScanRecord.model_validate_json(path.read_bytes()) for path in records]
    return render_html(build_report(scans, model, model_sha256, left_out))
