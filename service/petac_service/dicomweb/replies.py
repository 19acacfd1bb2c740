"""Data sets in the DICOM JSON model (PS3.18 F) or the Native DICOM Model in XML (PS3.19 A)."""

import json
import re
from collections.abc import Sequence
from typing import Any
from xml.sax.saxutils import escape

from fastapi import Request, Response
from pydicom import Dataset
from pydicom.datadict import keyword_for_tag

JSON, XML = "application/dicom+json", "application/dicom+xml"
_NAMESPACE = "http://dicom.nema.org/PS3.19/models/NativeDICOM"
Model = dict[str, dict[str, Any]]  # one data set, as JSON has it


def wants_xml(request: Request) -> bool:
    """Return whether the Accept header prefers XML to JSON."""

    def weight(kind: str) -> float:
        offers = [offer for offer in request.headers.get("accept", "").lower().split(",") if kind in offer]
        qualities = (re.search(r";\s*q=([01](?:\.\d*)?)", offer) for offer in offers)
        return max((float(quality[1]) if quality else 1 for quality in qualities), default=0)

    return weight("xml") > weight("json")


def json_reply(content: Model | Sequence[Dataset], status: int = 200) -> Response:
    """Return one data set, or a list of them, as DICOM JSON."""
    body = content if isinstance(content, dict) else [each.to_json_dict() for each in content]
    # No charset parameter: dicomweb-client ignores a reply that has one.
    return Response(json.dumps(body), status, headers={"Content-Type": JSON})


def xml_reply(dataset: Model, status: int) -> Response:
    """Return one data set in the Native DICOM Model."""
    root = f'<NativeDicomModel xmlns="{_NAMESPACE}">{_attributes(dataset)}</NativeDicomModel>'
    return Response(f'<?xml version="1.0" encoding="utf-8"?>\n{root}', status, headers={"Content-Type": XML})


def _attributes(dataset: Model) -> str:
    """Write the sequences and plain values of a STOW-RS reply. A tree would take several times the memory."""
    parts = []
    for tag, element in dataset.items():
        parts.append(f'<DicomAttribute tag="{tag}" vr="{element["vr"]}" keyword="{keyword_for_tag(tag)}">')
        for number, value in enumerate(element.get("Value", ()), 1):
            if element["vr"] == "SQ":
                parts.append(f'<Item number="{number}">{_attributes(value)}</Item>')
            else:
                parts.append(f'<Value number="{number}">{escape(re.sub(r"[^ -~]", "?", str(value)))}</Value>')
        parts.append("</DicomAttribute>")
    return "".join(parts)
