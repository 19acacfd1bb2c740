"""STOW-RS (PS3.18 10.5)."""

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from pydicom import DataElement, Dataset, config

from petac_imaging.refusal import Refusal
from petac_service.dependencies import ActorDep, SiteDep
from petac_service.dicomweb.replies import json_reply, wants_xml, xml_reply
from petac_service.uploads.body import spool
from petac_service.uploads.multipart import media_type, receive_parts
from petac_service.uploads.pushed import Receipt, examine, take_pushed
from petac_worker.jobs.receiving import Sending

router = APIRouter(prefix="/dicomweb", tags=["dicomweb"])


@router.post("/studies")
@router.post("/studies/{study}")
async def store_instances(request: Request, site: SiteDep, actor: ActorDep) -> Response:
    """Takes NAC series. Any other well-formed instance is acknowledged and discarded."""
    kind, options = media_type(request)
    if kind != "multipart/related" or options.get(b"type", b"application/dicom").lower() != b"application/dicom":
        raise Refusal("unsupported_media_type", 'STOW-RS here takes multipart/related; type="application/dicom".')
    async with spool(site) as folder:
        files = [part.path for part in await receive_parts(request, site, folder)]
        if not files:
            raise Refusal("bad_request", "The body holds no instance.")
        study = request.path_params.get("study")
        examined = await to_thread.run_sync(lambda: [examine(file, study) for file in files])
        await to_thread.run_sync(take_pushed, Sending(site, actor, "stow"), examined)
    return await to_thread.run_sync(_reply, [one.receipt for one in examined], wants_xml(request))


def _reply(receipts: list[Receipt], as_xml: bool) -> Response:
    stored = [_item(receipt) for receipt in receipts if not receipt.failure]
    failed = [_item(receipt) for receipt in receipts if receipt.failure]
    answer = Dataset()
    answer.RetrieveURL = None  # what is sent here cannot be fetched again; only results can
    if failed:
        answer.FailedSOPSequence = failed
    answer.ReferencedSOPSequence = stored
    status = 200 if not failed else 202 if stored else 409
    return xml_reply(answer, status) if as_xml else json_reply(answer, status)


def _item(receipt: Receipt) -> Dataset:
    item = Dataset()
    # The sender's own UIDs go back as they came, valid or not.
    item.add(DataElement("ReferencedSOPClassUID", "UI", receipt.sop_class_uid, validation_mode=config.IGNORE))
    item.add(DataElement("ReferencedSOPInstanceUID", "UI", receipt.sop_instance_uid, validation_mode=config.IGNORE))
    if receipt.failure:
        item.FailureReason = receipt.failure
    return item
