"""What is kept of one file: enough to sort, judge and decode it, and small enough to hold for a whole export."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom.uid import UID

from petac_imaging.dicom.files.frames import Frame, Timing, declared_timing, frame_headers, read_frame
from petac_imaging.dicom.files.header import Header, named
from petac_imaging.dicom.files.part10 import TRANSFER_SYNTAXES, Body, Parsed, Span, parse, stored_length
from petac_imaging.dicom.files.pixels import Layout
from petac_imaging.dicom.files.walk import READ_ERRORS, File
from petac_imaging.dicom.kind import Kind, classify, modality_of
from petac_imaging.limits import MAX_HEADER_BYTES, check_shape
from petac_imaging.refusal import Refusal


@dataclass(frozen=True, slots=True)
class Instance:
    """One file's identity, kind and frames, and its `problem` if it cannot be used."""

    body: Body
    sop_class_uid: str
    sop_instance_uid: str
    study_uid: str
    series_uid: str
    frame_of_reference_uid: str
    series_number: int | None
    number: int | None
    description: str
    modality: str
    kind: Kind
    reason: str
    patient_key: str  # equal for one patient ID of one issuer
    person_key: str  # equal where the name and birth date agree too
    layout: Layout
    frames: tuple[Frame, ...] = ()
    expected_slices: int | None = None  # by NumberOfSlices, which is for one time frame
    timing: Timing = Timing.STATIC
    expected_time_frames: int | None = None
    expected_images: int | None = None  # in the whole series
    pixels: Span | None = None
    problem: Refusal | None = None

    @property
    def file(self) -> File:
        return self.body.file

    @property
    def name(self) -> str:
        return "an image" if self.number is None else f"image {self.number}"

    @property
    def series_label(self) -> str:
        number = "" if self.series_number is None else f" {self.series_number}"
        return f'Series{number} "{self.description}"' if self.description else f"Series{number or ' without a name'}"


def read_instance(file: Path | File) -> Instance:
    """Read the header. A fault in a file that names its series is not raised but kept, as the instance's `problem`."""
    file = File.at(file) if isinstance(file, Path) else file
    try:
        parsed = parse(file)
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or "its compressed data is damaged"
        raise Refusal("truncated_file", f"A file cannot be read ({cause}). Send it again.") from error
    header = parsed.header
    sop_class_uid = header.text("SOPClassUID") or parsed.meta.text("MediaStorageSOPClassUID")
    if not header.text("SeriesInstanceUID"):
        raise _without_series(parsed, sop_class_uid)
    try:
        headers = frame_headers(header) if modality_of(sop_class_uid) else iter([header])
        first = next(headers)
        frames = (read_frame(first), *map(read_frame, headers))
    except Refusal as too_large:
        first, frames, parsed = header, (Frame((), (), ()),), replace(parsed, too_large=too_large)
    instance = _identified(parsed, sop_class_uid, *classify(first, sop_class_uid, frames[0]))
    if instance.kind is Kind.OTHER:
        return instance
    try:
        return _with_frames(instance, parsed, first, frames)
    except Refusal as problem:
        return replace(instance, problem=problem.with_traceback(None))


def _identified(parsed: Parsed, sop_class_uid: str, kind: Kind, reason: str) -> Instance:
    header = parsed.header
    patient = header.text("PatientID"), header.text("IssuerOfPatientID")
    person = (
        header.text("PatientID"),
        header.text("PatientName").strip("^=").casefold(),
        header.text("PatientBirthDate"),
    )
    return Instance(
        body=parsed.body,
        sop_class_uid=sop_class_uid,
        sop_instance_uid=header.text("SOPInstanceUID") or parsed.meta.text("MediaStorageSOPInstanceUID"),
        study_uid=header.text("StudyInstanceUID"),
        series_uid=header.text("SeriesInstanceUID"),
        frame_of_reference_uid=header.text("FrameOfReferenceUID"),
        series_number=_whole(header.number("SeriesNumber")),
        number=_whole(header.number("InstanceNumber")),
        description="".join(filter(str.isprintable, header.text("SeriesDescription")[:128])),
        modality=modality_of(sop_class_uid) or "".join(filter(str.isalnum, header.text("Modality")[:16])),
        kind=kind,
        reason=reason,
        patient_key=_key(patient if patient[0] else person if person[1] else (header.text("StudyInstanceUID"),)),
        person_key=_key(person),
        layout=Layout.of(header),
    )


def _with_frames(instance: Instance, parsed: Parsed, header: Header, frames: tuple[Frame, ...]) -> Instance:
    layout, subject = instance.layout, instance.series_label
    if parsed.too_large:
        raise Refusal("too_large", f"{subject}: {parsed.too_large}")
    stated = int(header.positive("NumberOfSlices") or 0) or None
    in_file = layout.frames if layout.frames > 1 and not header.text("ConcatenationUID") else None
    check_shape((max(stated or 1, layout.frames), layout.rows, layout.columns), subject)
    pixels = _located_pixels(instance, parsed)
    if len(frames) != layout.frames:
        raise Refusal(
            "bad_geometry",
            f"{subject} has {layout.frames} frames in {instance.name}, and positions for {len(frames)} in "
            f"{named('PerFrameFunctionalGroupsSequence')}. Export it as one file a slice.",
        )
    timing, time_frames = declared_timing(header)
    return replace(
        instance,
        frames=frames,
        expected_slices=stated,
        timing=timing,
        expected_time_frames=time_frames,
        expected_images=stated * (time_frames or 1) if stated else in_file,
        pixels=pixels,
    )


def _located_pixels(instance: Instance, parsed: Parsed) -> Span:
    layout, subject, syntax, span = instance.layout, instance.series_label, parsed.body.syntax, parsed.pixels
    if syntax not in TRANSFER_SYNTAXES:
        raise Refusal(
            "unsupported_transfer_syntax",
            f"{subject} has a {named('TransferSyntaxUID')} that petac does not read: {UID(syntax[:64]).name}. "
            "Send it uncompressed or losslessly compressed.",
        )
    if span is not None and not (layout.frame_bytes and layout.bits_allocated in (8, 16, 32, 64)):
        span = None
    if span is not None and layout.holds(span, syntax):
        try:
            length = stored_length(parsed.body, span, at_most=2 * layout.frames * layout.frame_bytes + 2**20)
        except READ_ERRORS:
            length = None
        if length is not None:
            return replace(span, length=length)
    oversize = (
        f", or its header is over {MAX_HEADER_BYTES // 2**20} MiB" if instance.file.size > MAX_HEADER_BYTES else ""
    )
    raise Refusal(
        "truncated_file",
        f"{subject} has a truncated or damaged file: the {named('PixelData')} of {instance.name} does not hold the "
        f"image that its header describes{oversize}. Send the series again.",
    )


def _without_series(parsed: Parsed, sop_class_uid: str) -> Refusal:
    if modality_of(sop_class_uid) or (not sop_class_uid and parsed.body.start):
        message = f"A DICOM file is truncated or damaged: it has no {named('SeriesInstanceUID')}. Send it again."
        return parsed.too_large or Refusal("truncated_file", message)
    return Refusal("not_dicom", "The file is not a DICOM object of any series. Send the images themselves.")


def _whole(number: float | None) -> int | None:
    return int(number) if number is not None and abs(number) < 2**31 else None


def _key(texts: tuple[str, ...]) -> str:
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:24]
