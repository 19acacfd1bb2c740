"""QIDO-RS (PS3.18 10.6) for results."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydicom import Dataset
from pydicom.datadict import keyword_for_tag, tag_for_keyword
from sqlalchemy import ColumnElement, and_, true

from petac_imaging.refusal import Refusal
from petac_jobs import patients
from petac_jobs.store.tables import Job
from petac_service.dependencies import ActorDep, SiteDep, VisibleJobs, note_search
from petac_service.dicomweb.replies import json_reply
from petac_service.dicomweb.results import ResultSeries, header, result_series

router = APIRouter(prefix="/dicomweb", tags=["dicomweb"])

STUDY = [
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription"),
]
SERIES = [*STUDY, "SeriesInstanceUID", "Modality", "SeriesNumber", "SeriesDescription", "SeriesDate", "SeriesTime"]
INSTANCE = [*SERIES, "SOPClassUID", "SOPInstanceUID", "InstanceNumber", "Rows", "Columns", "BitsAllocated"]
MODALITIES = {"sct": "CT", "ac": "PT", "qc": "OT"}
CONTROLS = ("limit", "offset", "includefield", "fuzzymatching")


class Search:
    """A request's search keys and paging, with the series that its path allows."""

    def __init__(
        self,
        request: Request,
        site: SiteDep,
        actor: ActorDep,
        visible: VisibleJobs,
        limit: Annotated[int, Query(ge=0, lt=2**31)] = 2**31 - 1,
        offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    ) -> None:
        query, path = request.query_params, request.path_params
        self.keys = {_keyword(key): value for key, value in query.items() if key not in CONTROLS}
        included = [key for keys in query.getlist("includefield") for key in keys.split(",") if key != "all"]
        self.keywords = [*self.keys, *map(_keyword, included)]
        self.series = list(result_series(site, visible & _narrowed(self.keys), path.get("study"), path.get("series")))
        self.site, self.actor, self.asked = site, actor, [*path, *(key for key, value in self.keys.items() if value)]
        self.window = offset, offset + limit
        self.root = f"{request.base_url}dicomweb"

    def reply(self, candidates: Iterable[Dataset]) -> Response:
        """Answer with the requested page of the candidates that match every key."""
        found = (each for each in candidates if all(_matches(each, *key) for key in self.keys.items()))
        shown = list(islice(found, *self.window))
        uids = {each.get("SeriesInstanceUID") or each.StudyInstanceUID for each in shown}
        job_ids = [series.job.id for series in self.series if {series.uid, series.job.study_uid} & uids]
        note_search(self.site, self.actor, "dicomweb", self.asked, job_ids)
        return json_reply(shown)


SearchDep = Annotated[Search, Depends()]


@router.get("/studies")
def search_studies(search: SearchDep) -> Response:
    """Searches the studies of petac's results."""
    studies: dict[str, list[ResultSeries]] = {}
    for series in search.series:
        studies.setdefault(series.job.study_uid, []).append(series)
    return search.reply(found for members in studies.values() for found in _study(search, members))


@router.get("/series")
@router.get("/studies/{study}/series")
def search_series(search: SearchDep) -> Response:
    """Searches the series of petac's results."""

    def described(series: ResultSeries) -> Iterator[Dataset]:
        for file in series.files[:1]:
            found = header(file, SERIES + search.keywords)
            found.NumberOfSeriesRelatedInstances = series.count
            found.RetrieveURL = f"{search.root}/studies/{found.StudyInstanceUID}/series/{series.uid}"
            yield found

    return search.reply(found for series in search.series for found in described(series))


@router.get("/instances")
@router.get("/studies/{study}/instances")
@router.get("/studies/{study}/series/{series}/instances")
def search_instances(search: SearchDep) -> Response:
    """Searches the instances of petac's results."""

    def described(series: ResultSeries) -> Iterator[Dataset]:
        for file in series.files:
            found = header(file, INSTANCE + search.keywords)
            parents = f"{search.root}/studies/{found.StudyInstanceUID}/series/{series.uid}"
            found.RetrieveURL = f"{parents}/instances/{found.SOPInstanceUID}"
            yield found

    return search.reply(found for series in search.series for found in described(series))


def _study(search: Search, members: list[ResultSeries]) -> Iterator[Dataset]:
    for file in members[0].files[:1]:
        found = header(file, STUDY + search.keywords)
        found.ModalitiesInStudy = sorted({MODALITIES[series.output] for series in members})
        found.NumberOfStudyRelatedSeries = len(members)
        found.NumberOfStudyRelatedInstances = sum(series.count for series in members)
        found.RetrieveURL = f"{search.root}/studies/{found.StudyInstanceUID}"
        yield found


def _narrowed(keys: dict[str, str]) -> ColumnElement[bool]:
    """Return a condition by which the job table rules out most results, so that their files need not be read."""
    conditions = {
        "PatientID": lambda value: patients.found_by(Job.patient_id == value),
        "AccessionNumber": lambda value: patients.found_by(Job.accession == value),
        "StudyInstanceUID": lambda value: Job.study_uid == value,
    }
    plain = {key: value for key, value in keys.items() if key in conditions and re.fullmatch(r"[\w.-]+", value)}
    return and_(true(), *(conditions[key](value) for key, value in plain.items()))


def _keyword(key: str) -> str:
    keyword = keyword_for_tag(int(key, 16)) if re.fullmatch(r"[0-9A-Fa-f]{8}", key) else key
    if not keyword or tag_for_keyword(keyword) is None:
        raise Refusal("bad_request", "A search key is no attribute. Use a top-level keyword or tag, such as PatientID.")
    return keyword


def _matches(dataset: Dataset, keyword: str, wanted: str) -> bool:
    """Match one key as PS3.4 C.2.2.2 says: universal, list, range, wild card or single value."""
    if wanted in ("", "*"):
        return True
    if keyword not in dataset or dataset[keyword].is_empty:
        return False
    element = dataset[keyword]
    values = [str(value) for value in (element.value if element.VM > 1 else [element.value])]
    if element.VR in ("UI", "CS") and (choices := re.split(r"[,\\]", wanted))[1:]:
        return any(value in choices for value in values)
    if element.VR in ("DA", "TM") and "-" in wanted:
        low, _, high = wanted.partition("-")
        return any(low <= value and value[: len(high)] <= high for value in values)
    if element.VR == "PN":
        values, wanted = [value.casefold() for value in values], wanted.casefold()
    return any(fnmatchcase(value, wanted.replace("[", "[[]")) for value in values)
