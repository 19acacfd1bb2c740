"""How the patient lay. CT says it in PatientPosition; PET must say it in codes instead (PS3.3 C.7.3.1, C.8.4.6)."""

from typing import Any

from petac_imaging.dicom.files.header import Header

ENTRY = {"HF": ("102540008", "headfirst"), "FF": ("102541007", "feet-first")}
POSTURE = {
    "S": ("40199007", "supine"),
    "P": ("1240000", "prone"),
    "DR": ("102535000", "right lateral decubitus"),
    "DL": ("102536004", "left lateral decubitus"),
}
PATIENT_POSITIONS = tuple(entry + posture for posture in POSTURE for entry in ENTRY)


def patient_position(source: Header) -> str:
    """Return a position such as HFS from either form, or "" if the source has neither."""
    if stated := source.text("PatientPosition").upper():
        return stated[:16]
    orientation = source.item("PatientOrientationCodeSequence")
    modifier = "PatientOrientationModifierCodeSequence"  # which GE also writes at the top level
    entry = _term(source.item("PatientGantryRelationshipCodeSequence"), ENTRY)
    posture = _term(orientation.item(modifier) or source.item(modifier), POSTURE)
    return entry + posture if entry and posture else ""


def posture_facts(position: str) -> dict[str, Any]:
    """Return what a position such as HFP means for `ScanFacts`, by the names of its fields."""
    return {"prone": position.endswith("P"), "on_side": position.endswith(("DR", "DL"))}


def _term(coded: Header, terms: dict[str, tuple[str, str]]) -> str:
    meaning = coded.text("CodeMeaning").lower()[:4]
    return next((term for term, (_, name) in terms.items() if meaning == name[:4]), "")
