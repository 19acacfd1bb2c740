"""STOW-RS (PS3.18 10.5)."""

from pathlib import Path

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from pydicom import DataElement, Dataset, config

from petac_imaging.refusal import Refusal
from petac_jobs.receiving import Transfer
from petac_service.dependencies import ActorDep, SiteDep
from petac_service.dicomweb.replies import Model, json_reply, wants_xml, xml_reply
from petac_service.uploads.body import FILES_SCHEMA, media_type, receive_parts, spool
from petac_service.uploads.pushed import Receipt, examine, take_pushed

router = APIRouter(prefix="/dicomweb", tags=["dicomweb"])

FILES_AT_ONCE = 4000  # more than any one series, and few enough that their headers take little memory
RELATED = 'multipart/related; type="application/dicom"'
_BODY_SCHEMA = {"requestBody": {"content": {RELATED: {"schema": {"type": "object", "properties": FILES_SCHEMA}}}}}


@router.post("/studies", openapi_extra=_BODY_SCHEMA)
@router.post("/studies/{study}", openapi_extra=_BODY_SCHEMA)
async def store_instances(request: Request, site: SiteDep, actor: ActorDep) -> Response:
    """Takes NAC series. Any other well-formed instance is acknowledged and discarded."""
    kind, options = media_type(request)
    if kind != "multipart/related" or options.get(b"type", b"application/dicom").lower() != b"application/dicom":
        raise Refusal("unsupported_media_type", f"STOW-RS here takes {RELATED}.")
    with Transfer(site, actor, "stow") as transfer:
        async with spool(site) as folder:
            files = [part.path for part in await receive_parts(request, site, folder)]
            if not files:
                raise Refusal("bad_request", "The body holds no instance.")
            receipts = await to_thread.run_sync(_take, transfer, files, request.path_params.get("study"))
    return await to_thread.run_sync(_reply, receipts, wants_xml(request))


def _take(transfer: Transfer, files: list[Path], study: str | None) -> list[Receipt]:
    receipts = []
    for first in range(0, len(files), FILES_AT_ONCE):
        examined = [examine(file, study) for file in files[first : first + FILES_AT_ONCE]]
        take_pushed(transfer, examined)
        receipts += [one.receipt for one in examined]
    return receipts


def _reply(receipts: list[Receipt], as_xml: bool) -> Response:
    stored = [_item(receipt) for receipt in receipts if not receipt.failure]
    failed = [_item(receipt) for receipt in receipts if receipt.failure]
    # The answer is built as JSON, since data sets would take 30 MB more for the largest upload.
    answer: Model = {"00081190": {"vr": "UR"}}  # no RetrieveURL: only results can be fetched again
    if failed:
        answer["00081198"] = {"vr": "SQ", "Value": failed}  # FailedSOPSequence
    answer["00081199"] = {"vr": "SQ", "Value": stored}  # ReferencedSOPSequence
    status = 200 if not failed else 202 if stored else 409
    return xml_reply(answer, status) if as_xml else json_reply(answer, status)


def _item(receipt: Receipt) -> Model:
    item = Dataset()
    # The sender's own UIDs go back as they came, valid or not.
    item.add(DataElement("ReferencedSOPClassUID", "UI", receipt.sop_class_uid, validation_mode=config.IGNORE))
    item.add(DataElement("ReferencedSOPInstanceUID", "UI", receipt.sop_instance_uid, validation_mode=config.IGNORE))
    if receipt.failure:
        item.FailureReason = receipt.failure
    return item.to_json_dict()
