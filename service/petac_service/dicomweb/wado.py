"""WADO-RS (PS3.18 10.4) for results, in the transfer syntax that they are stored in."""

import re
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.responses import StreamingResponse
from pydicom.uid import ExplicitVRLittleEndian

from petac_imaging.refusal import Refusal
from petac_jobs.delivery.stow import multipart_related
from petac_service.dependencies import ActorDep, SiteDep, VisibleJobs, note_fetch
from petac_service.dicomweb.metadata import json_array
from petac_service.dicomweb.replies import JSON
from petac_service.dicomweb.results import is_gone, result_series

router = APIRouter(prefix="/dicomweb/studies/{study}", tags=["dicomweb"])


def _addressed_files(request: Request, site: SiteDep, actor: ActorDep, visible: VisibleJobs, study: str) -> list[Path]:
    instance, found = request.path_params.get("instance"), []
    for series in result_series(site, visible, study, request.path_params.get("series")):
        if files := series.files_of(instance) if instance else series.files:
            note_fetch(site, actor, series.job)
            found += files
    if not found and is_gone(site, visible, study, request.path_params.get("series")):
        raise Refusal("job_erased", "This result is erased or superseded. Search the study for a newer one.")
    if not found:
        raise Refusal("not_found", "petac has no result with these UIDs. What was sent to it cannot be fetched.")
    return found


Files = Annotated[list[Path], Depends(_addressed_files)]


@router.get("", response_class=StreamingResponse)
@router.get("/series/{series}", response_class=StreamingResponse)
@router.get("/series/{series}/instances/{instance}", response_class=StreamingResponse)
def retrieve_instances(request: Request, files: Files) -> StreamingResponse:
    """Returns the instances of a result as multipart/related."""
    if not any(map(_acceptable, request.headers.get("accept", "*/*").lower().split(","))):
        offer = f'multipart/related; type="application/dicom"; transfer-syntax={ExplicitVRLittleEndian}'
        raise Refusal("not_acceptable", f"Results are served only as {offer}.")
    content_type, body = multipart_related(files, f"application/dicom; transfer-syntax={ExplicitVRLittleEndian}")
    return StreamingResponse(body, media_type=content_type)


@router.get("/metadata")
@router.get("/series/{series}/metadata")
@router.get("/series/{series}/instances/{instance}/metadata")
def retrieve_metadata(files: Files) -> StreamingResponse:
    """Returns the headers of a result's instances as DICOM JSON."""
    return StreamingResponse(json_array(files), headers={"Content-Type": JSON})


def _acceptable(offer: str) -> bool:
    kind, *parameters = (re.sub(r'[\s"]', "", piece) for piece in offer.split(";"))
    options = dict(parameter.partition("=")[::2] for parameter in parameters)
    return (
        kind in ("*/*", "multipart/*", "multipart/related")
        and options.get("type", "*/*") in ("*/*", "application/*", "application/dicom")
        and options.get("transfer-syntax", "*") in ("*", ExplicitVRLittleEndian)
    )
