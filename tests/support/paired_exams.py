"""Small exams with NAC, corrected PET and CT, whose every region is known."""

import re
from dataclasses import dataclass
from html import unescape

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset
from scipy import ndimage

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.volume import Grid, Unit, Volume

SUV_FACTOR = 3e-4
GRID = Grid((24, 40, 48), (10.0, 8.0, 8.0), (-188.0, -156.0, -115.0))
X, Y, Z = np.moveaxis(GRID.position_mm(np.moveaxis(np.indices(GRID.shape), 0, -1)), -1, 0)
LESION_CENTRES_MM = ((68, -20, -55), (-60, 4, 65))


def ball(centre_mm, radius_mm):
    return (X - centre_mm[0]) ** 2 + (Y - centre_mm[1]) ** 2 + (Z - centre_mm[2]) ** 2 <= radius_mm**2


@dataclass
class ToyExam:
    nac: Volume
    ac: Volume
    ct: Volume
    body: np.ndarray
    lung: np.ndarray
    liver: np.ndarray
    lesions: np.ndarray


def toy_exam(seed=0, size=1.0, hidden_scale=1.0):
    """A trunk with lungs above, a liver below on the right, and two lesions. The NAC fades with depth."""
    rng = np.random.default_rng(seed)
    body = size**2 >= (X / 150) ** 2 + (Y / 110) ** 2
    lung = (Z > 20) & (((np.abs(X) - 60) / 45) ** 2 + (Y / 60) ** 2 <= 1)
    liver = ball((-55, 0, -45), 58) & body
    lesions = (ball(LESION_CENTRES_MM[0], 13) + 2 * ball(LESION_CENTRES_MM[1], 18)).astype(np.uint8)
    lung &= lesions == 0
    suv = np.select([lesions == 1, lesions == 2, lung, liver, body], [9 + seed % 5, 8, 0.4, 2.2, 0.8])
    ac = suv * rng.uniform(0.95, 1.05, GRID.shape) / SUV_FACTOR
    hu = np.select([lung, body], [-750, 40], -1000) + rng.uniform(0, 4, GRID.shape)
    depth_mm = 8 * ndimage.distance_transform_edt(body[0])
    nac = ac * 0.5 * np.exp(-depth_mm / 250) / hidden_scale
    units = (Unit.PROPORTIONAL, Unit.BQ_PER_ML, Unit.HU)
    volumes = (Volume(array.astype(np.float32), GRID, unit) for array, unit in zip((nac, ac, hu), units, strict=True))
    return ToyExam(*volumes, body, lung, liver, lesions)


def write_exam_files(toy, folder, exam, kinds=("nac", "ac", "ct"), patient=None, **attributes):
    for kind in kinds:
        volume = getattr(toy, kind)
        write_phantom_series(
            volume, folder / kind, kind, exam=exam, patient=patient, suv_factor=SUV_FACTOR, attributes=attributes
        )
    return folder


def text_of(report_page):
    """The words and figures of a report, without the explanations in small print."""
    return unescape(re.sub(r"(<style.*?</style>|<small.*?</small>|<[^>]*>|\s)+", " ", report_page, flags=re.S))


def square_mm(centre_mm, half_mm):
    x, y, z = centre_mm
    return np.array([(x + dx * half_mm, y + dy * half_mm, z) for dx, dy in ((-1, -1), (1, -1), (1, 1), (-1, 1))])


def write_structure_set(exam_folder, rois):
    """`rois` gives each name its RTROIInterpretedType and its contours."""
    image = dcmread(next((exam_folder / "nac").iterdir()))
    dataset = _item(SOPClassUID=uid.RTStructureSetStorage, Modality="RTSTRUCT")
    for keyword in ("PatientID", "PatientName", "StudyInstanceUID"):
        dataset[keyword] = image[keyword]
    dataset.SOPInstanceUID, dataset.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    dataset.StructureSetROISequence, dataset.RTROIObservationsSequence, dataset.ROIContourSequence = [], [], []
    for number, (name, (kind, contours)) in enumerate(rois.items(), start=1):
        frame = image.FrameOfReferenceUID
        drawn = [
            _item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(c), ContourData=c.ravel().tolist())
            for c in contours
        ]
        dataset.StructureSetROISequence += [_item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)]
        dataset.RTROIObservationsSequence += [_item(ReferencedROINumber=number, RTROIInterpretedType=kind)]
        dataset.ROIContourSequence += [_item(ReferencedROINumber=number, ContourSequence=drawn)]
    dataset.file_meta = FileMetaDataset(_item(TransferSyntaxUID=uid.ImplicitVRLittleEndian))
    dataset.save_as(exam_folder / "contours.dcm", enforce_file_format=True)
    return exam_folder / "contours.dcm"


def _item(**attributes):
    item = Dataset()
    item.update(attributes)
    return item
