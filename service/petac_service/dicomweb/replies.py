"""Data sets in the DICOM JSON model (PS3.18 F) or the Native DICOM Model in XML (PS3.19 A)."""

import json
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from fastapi import Request, Response
from pydicom import Dataset

JSON, XML = "application/dicom+json", "application/dicom+xml"


def wants_xml(request: Request) -> bool:
    def weight(kind: str) -> float:
        offers = [offer for offer in request.headers.get("accept", "").lower().split(",") if kind in offer]
        qualities = (re.search(r";\s*q=([01](?:\.\d*)?)", offer) for offer in offers)
        return max((float(quality[1]) if quality else 1 for quality in qualities), default=0)

    return weight("xml") > weight("json")


def json_reply(content: Dataset | Sequence[Dataset], status: int = 200) -> Response:
    body = content.to_json_dict() if isinstance(content, Dataset) else [each.to_json_dict() for each in content]
    # No charset parameter: dicomweb-client ignores a reply that has one.
    return Response(json.dumps(body), status, headers={"Content-Type": JSON})


def xml_reply(dataset: Dataset, status: int) -> Response:
    root = Element("NativeDicomModel", xmlns="http://dicom.nema.org/PS3.19/models/NativeDICOM")
    _add_attributes(root, dataset)
    return Response(tostring(root, "utf-8", xml_declaration=True), status, headers={"Content-Type": XML})


def _add_attributes(parent: Element, dataset: Dataset) -> None:
    """Enough for a STOW-RS reply: sequences and single values."""
    for element in dataset:
        node = SubElement(
            parent, "DicomAttribute", {"tag": f"{element.tag:08X}"}, vr=element.VR, keyword=element.keyword
        )
        if element.VR == "SQ":
            for number, item in enumerate(element.value, 1):
                _add_attributes(SubElement(node, "Item", number=str(number)), item)
        elif not element.is_empty:
            SubElement(node, "Value", number="1").text = re.sub(r"[^ -~]", "?", str(element.value))
