"""The output `qc`: the picture of a result or of a stopped scan, as a secondary capture in the patient's study."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from petac_imaging.dicom import Series
from petac_imaging.dicom.kind import MANUFACTURER, WARNING
from petac_imaging.dicom.writing.files import derived_uid
from petac_imaging.dicom.writing.template import inherit, put
from petac_worker.pipeline.output_folder import PREVIEW, write_report


def add_qc(source: Series, report: dict[str, Any], folder: Path, key: str) -> dict[str, Any]:
    """Write the picture in `folder` as qc/0001.dcm, add it to the report, and return the report.

    Its UIDs follow from `key` and from the outputs that the picture shows.
    """
    from highdicom.sc import SCImage  # slow to import

    stopped, shown = report.get("stopped"), " ".join(report["outputs"])
    series_uid = derived_uid(key, "qc", shown)
    with Image.open(folder / PREVIEW) as picture:
        pixels = np.asarray(picture.convert("RGB"))
    image = SCImage(
        pixels,
        "RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        study_instance_uid=series_uid,
        series_instance_uid=series_uid,
        series_number=abs(source.number or 0) % 10**9 + 3000,
        series_description=f"{WARNING}: {'STOPPED, no result' if stopped else 'checks'}",
        sop_instance_uid=derived_uid(key, "qc", shown, 1),
        instance_number=1,
        manufacturer=MANUFACTURER,
        manufacturer_model_name=MANUFACTURER,
        software_versions=version("petac"),
        specific_character_set="ISO_IR 192",
    )
    # highdicom would refuse, or quote in a warning, a name or a date that breaks the standard.
    inherit(source.header, image)
    image.pop("PositionReferenceIndicator", None)  # the picture has no frame of reference
    verdicts = [f"{one['name']} {'passed' if one['passed'] else 'FAILED'}." for one in report["checks"]]
    account = " ".join([f"{WARNING}.", *([stopped["message"]] if stopped else []), *verdicts])
    # The picture holds several planes, so it has no one orientation. No patient is named in its pixels.
    put(image, ImageComments=account[:10240], PatientOrientation="", ConversionType="SYN", BurnedInAnnotation="NO")
    (folder / "qc").mkdir()
    image.save_as(folder / "qc" / "0001.dcm", enforce_file_format=True)
    entry = {"path": "qc", "unit": "picture", "files": 1, "series_uid": series_uid, "sop_class_uid": image.SOPClassUID}
    return write_report(folder, report | {"outputs": report["outputs"] | {"qc": entry}})
