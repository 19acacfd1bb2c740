from playwright.sync_api import expect

from tests.support.browser import write_exam


def test_a_job_is_found_by_its_patient(page, gateway, tmp_path):
    patient = {"PatientName": "Quux^<b>Ada", "PatientID": "Q7", "AccessionNumber": "ACC9", "StudyDate": "20240105"}
    gateway.upload(write_exam(tmp_path / "found", "found", attributes=patient)["nac"])
    gateway.upload(write_exam(tmp_path / "not", "not found")["nac"])
    line, box = "Quux, <b>Ada · ID Q7 · 2024-01-05 · Accession ACC9", page.get_by_role("searchbox")
    for typed, expected in (("ada quu", [line]), ("nobody", []), ("acc9", [line])):
        box.fill(typed)
        expect(page.locator(".jobs .patient")).to_have_text(expected)
    page.locator(".jobs a").first.click()
    expect(page.locator(".job-head .patient")).to_have_text(line)
