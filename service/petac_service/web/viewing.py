"""What the viewer loads."""

from typing import Literal

from fastapi import APIRouter
from fastapi.responses import FileResponse

from petac_imaging.refusal import Refusal
from petac_service.dependencies import FinishedJob, SiteDep
from petac_service.web.kept import LISTING, sources_of
from petac_service.web.making import in_child

LayerName = Literal["nac", "sct", "ac", "reference_ac", "reference_ct", "difference_ac", "difference_ct"]

router = APIRouter(prefix="/v1/jobs/{job_id}/layers")


@router.get("")
async def list_layers(site: SiteDep, job: FinishedJob) -> FileResponse:
    sources = sources_of(site.folders, job.id)
    if not sources.view.is_dir():
        await in_child("layers.write_layers", sources)
    return FileResponse(sources.view / LISTING)


@router.get("/{name}.nii")
def download_layer(site: SiteDep, job: FinishedJob, name: LayerName) -> FileResponse:
    path = sources_of(site.folders, job.id).view / f"{name}.nii"
    if not path.is_file():
        raise Refusal("not_found", "The job has no such image, or a new reference has replaced it. Reload the page.")
    return FileResponse(path, media_type="application/octet-stream")
