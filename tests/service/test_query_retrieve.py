import pydicom
import pytest
from dicomweb_client import DICOMwebClient
from requests import HTTPError

from tests.support.tiny_scans import datasets_in, tiny_scan


@pytest.fixture(scope="module")
def client(embedded):
    return DICOMwebClient(f"{embedded.url}/dicomweb", headers={"Authorization": f"Bearer {embedded.token}"})


@pytest.fixture(scope="module")
def job(embedded, client, tmp_path_factory):
    files = tiny_scan(tmp_path_factory.mktemp("scan"), PatientName="Müller^Jörg", PatientID="QIDO-1")
    answer = client.store_instances(list(map(pydicom.dcmread, files)))
    assert len(answer.ReferencedSOPSequence) == len(files)
    return embedded.finished(embedded.jobs_for(files)[0]["id"])


def datasets(found):
    return [pydicom.Dataset.from_json(one) for one in found]


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        ({}, 1),
        ({"PatientName": "müller*"}, 1),
        ({"PatientName": "Miller*"}, 0),
        ({"StudyDate": "20240101-20250101"}, 1),
        ({"StudyDate": "20250102-"}, 0),
        ({"ModalitiesInStudy": "CT"}, 1),
        ({"00080061": "MR"}, 0),
    ],
)
def test_studies_are_found_by_their_attributes(client, job, keys, count):
    found = datasets(client.search_for_studies(search_filters={"PatientID": "QIDO-1"} | keys))
    described = [(one.StudyInstanceUID, one.PatientName, one.NumberOfStudyRelatedInstances) for one in found]
    assert described == [(job["study_uid"], "Müller^Jörg", 12)] * count


def test_results_are_found_and_fetched_at_each_level(embedded, client, job):
    study, uid = job["study_uid"], job["outputs"]["ac"]["series_uid"]
    expected = datasets_in(embedded.result(job["id"]), "ac")
    [series] = datasets(client.search_for_series(study, search_filters={"Modality": "PT"}, fields=["Units"]))
    assert (series.SeriesInstanceUID, series.Units) == (uid, "BQML")
    page = datasets(client.search_for_instances(study, uid, limit=2, offset=3))
    assert [one.SOPInstanceUID for one in page] == [one.SOPInstanceUID for one in expected[3:5]]
    assert client.retrieve_series(study, uid) == expected
    assert client.retrieve_instance(study, uid, expected[4].SOPInstanceUID) == expected[4]
    assert len(client.retrieve_study(study)) == len(client.retrieve_study_metadata(study)) == 12


def test_metadata_is_what_pydicom_makes_of_each_file(embedded, client, job):
    for name, output in job["outputs"].items():
        expected = [one.to_json_dict() for one in datasets_in(embedded.result(job["id"]), name)]
        metadata = client.retrieve_series_metadata(job["study_uid"], output["series_uid"])
        assert metadata == [{tag: value for tag, value in one.items() if tag != "7FE00010"} for one in expected]


def test_the_source_and_other_encodings_are_not_served(client, job):
    with pytest.raises(HTTPError, match="404"):
        client.retrieve_series(job["study_uid"], job["series_uid"])
    jpeg = (("application/dicom", pydicom.uid.JPEGBaseline8Bit),)
    with pytest.raises(HTTPError, match="406"):
        client.retrieve_series(job["study_uid"], job["outputs"]["ac"]["series_uid"], media_types=jpeg)
