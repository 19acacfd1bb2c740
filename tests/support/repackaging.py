"""The same series as other scanners and archives would have saved it, made with pydicom, highdicom and dcmtk alone."""

import copy
import shutil
import subprocess
import zipfile

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid

from tests.support.scans import edit_series, set_attributes

DCMTK = {
    "implicit": ["dcmconv", "+ti"],
    "big endian": ["dcmconv", "+tb"],
    "deflate": ["dcmconv", "+td"],
    "undefined lengths": ["dcmconv", "+ti", "-e", "+g"],
    "bare implicit": ["dcmconv", "+ti", "-F"],
    "bare explicit": ["dcmconv", "+te", "-F"],
    "padded": ["dcmconv", "+p", "256", "16"],
    "rle": ["dcmcrle"],
    "jpeg lossless": ["dcmcjpeg", "+e1"],
    "jpeg lossless 14": ["dcmcjpeg", "+el", "+sv", "6", "+fs", "1"],
    "jpeg-ls": ["dcmcjpls"],
}
ENCODINGS = [*DCMTK, "jpeg 2000"]
# Whether the image's columns, then its rows, run against the patient's axes.
POSITIONS = {"HFS": (False, False), "FFS": (True, False), "HFP": (True, True), "FFP": (False, True)}


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def transcode(folder, encoding):
    for path in sorted(folder.iterdir()):
        if encoding == "jpeg 2000":
            _jpeg_2000(path)
        else:
            name, *flags = DCMTK[encoding]
            subprocess.run([program(name), "-q", *flags, path, path.with_suffix(".new")], check=True)
            path.with_suffix(".new").replace(path)


def _jpeg_2000(path):
    import gdcm

    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.Writer()
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEG2000Lossless))
    change.SetInput(reader.GetImage())
    assert change.Change()
    # gdcm's image writer would rewrite the rescale slope, so only the pixel data is taken.
    reader.GetFile().GetDataSet().Replace(change.GetOutput().GetDataElement())
    reader.GetFile().GetHeader().SetDataSetTransferSyntax(change.GetOutput().GetTransferSyntax())
    writer.SetFile(reader.GetFile())
    writer.SetFileName(str(path))
    assert writer.Write()


def reposition(folder, position):
    """From head first, supine. Every voxel keeps its place in the patient."""

    def change(dataset, _):
        pixels, origin = dataset.pixel_array, np.array(dataset.ImagePositionPatient, float)
        directions = np.reshape(np.array(dataset.ImageOrientationPatient, float), (2, 3))
        for direction, axis, flip in zip(directions, (1, 0), POSITIONS[position], strict=True):
            if flip:
                origin += direction * (pixels.shape[axis] - 1) * float(dataset.PixelSpacing[axis])
                direction *= -1
                pixels = np.flip(pixels, axis)
        dataset.ImagePositionPatient = [f"{value:.6f}" for value in origin]
        dataset.ImageOrientationPatient = list(directions.ravel() + 0)
        dataset.PixelData = pixels.tobytes()

    edit_series(folder, change, PatientPosition=position)


def add_private(dataset, group, creator, offset, vr, value):
    dataset.private_block(group, creator, create=True).add_new(offset, vr, value)


def restyle(folder, vendor):
    """The header of a NAC series as that vendor writes it."""
    styles = {
        "Siemens": {
            "Manufacturer": "SIEMENS",
            "SeriesDescription": "PET WB-uncorrected",
            "Units": "PROPCPS",
            "CorrectedImage": ["NORM", "DTIM", "DECY", "RAN"],
            "SeriesType": ["WHOLE BODY", "IMAGE"],
            "NumberOfTimeSlices": None,
        },
        "Philips": {
            "Manufacturer": "Philips Medical Systems",
            "SeriesDescription": "[WB_NAC] Total Body",
            "Units": "CNTS",
            "CorrectedImage": ["DECY", "RADL", "DTIM", "RAN", "NORM"],
            "AttenuationCorrectionMethod": "NONE",
            "ScatterCorrectionMethod": "NONE",
        },
        "GE": {
            "Manufacturer": "GE MEDICAL SYSTEMS",
            "SeriesDescription": "WB 3D",
            "Units": "PROPCNTS",
            "CorrectedImage": ["DECY", "ATTN", "DTIM", "RANSNG", "DCAL", "SLSENS", "NORM"],
            "NumberOfTimeSlices": 2,
        },
    }

    def change(dataset, _):
        dataset.remove_private_tags()
        start = dataset.SeriesDate + dataset.SeriesTime
        if vendor == "Siemens":
            add_private(dataset, 0x71, "SIEMENS MED PT", 0x22, "DT", start)
        elif vendor == "GE":
            add_private(dataset, 0x09, "GEMS_PETD_01", 0x0D, "DT", start)
        else:
            add_private(dataset, 0x7053, "Philips PET Private Group", 0x00, "DS", "0")
            add_private(dataset, 0x7053, "Philips PET Private Group", 0x09, "DS", "0")

    edit_series(folder, change, **styles[vendor])


def _item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return [dataset]


def as_enhanced(folder, legacy=False):
    """One multi-frame file in place of the slices, its frames shuffled."""
    paths = sorted(folder.iterdir())
    slices = [pydicom.dcmread(paths[index]) for index in np.random.default_rng(0).permutation(len(paths))]
    enhanced = _legacy_converted(slices) if legacy else _enhanced(slices)
    for path in paths:
        path.unlink()
    enhanced.save_as(folder / "enhanced.dcm")


def _legacy_converted(slices):
    from highdicom.legacy import LegacyConvertedEnhancedPETImage

    return LegacyConvertedEnhancedPETImage(slices, slices[0].SeriesInstanceUID, 2, uid.generate_uid(), 1)


def _enhanced(slices):
    first = slices[0]
    image = copy.deepcopy(first)
    image.SOPClassUID = image.file_meta.MediaStorageSOPClassUID = uid.EnhancedPETImageStorage
    classic = "Units CorrectedImage DecayCorrection SeriesType NumberOfSlices ImageIndex ActualFrameDuration "
    classic += "FrameReferenceTime AcquisitionDate AcquisitionTime ImagePositionPatient ImageOrientationPatient "
    classic += "PixelSpacing SliceThickness RescaleSlope RescaleIntercept RadiopharmaceuticalStartTime"
    classic += " NumberOfTimeSlices NumberOfTimeSlots NumberOfRRIntervals TriggerTime FrameTime"
    drug = first.RadiopharmaceuticalInformationSequence[0]
    set_attributes(
        image,
        dict.fromkeys(classic.split())
        | {
            "ImageType": ["ORIGINAL", "PRIMARY", first.SeriesType[0].replace(" ", "_"), "NONE"],
            "AttenuationCorrected": "NO",
            "ScatterCorrected": "NO",
            "DecayCorrected": "YES",
            "DecayCorrectionDateTime": first.SeriesDate + first.SeriesTime,
            "RadionuclideTotalDose": f"{drug.RadionuclideTotalDose / 1e6:.6f}",
            "RadiopharmaceuticalStartDateTime": first.SeriesDate + drug.RadiopharmaceuticalStartTime,
            "NumberOfFrames": len(slices),
        },
    )
    image.SharedFunctionalGroupsSequence = _item(
        PixelMeasuresSequence=_item(PixelSpacing=first.PixelSpacing, SliceThickness=first.SliceThickness),
        PlaneOrientationSequence=_item(ImageOrientationPatient=first.ImageOrientationPatient),
    )
    image.PerFrameFunctionalGroupsSequence = list(map(_frame_groups, slices))
    image.PixelData = b"".join(one.PixelData for one in slices)
    return image


def _frame_groups(one):
    unit = {"BQML": "Bq/ml", "PROPCNTS": "{propcounts}"}[one.Units]
    gate = {"NominalCardiacTriggerDelayTime": float(one.TriggerTime)} if "TriggerTime" in one else None
    return _item(
        **({"CardiacSynchronizationSequence": _item(**gate)} if gate else {}),
        PlanePositionSequence=_item(ImagePositionPatient=one.ImagePositionPatient),
        PixelValueTransformationSequence=_item(RescaleSlope=one.RescaleSlope, RescaleIntercept=0, RescaleType="US"),
        RealWorldValueMappingSequence=_item(
            RealWorldValueSlope=float(one.RescaleSlope),
            RealWorldValueIntercept=0.0,
            MeasurementUnitsCodeSequence=_item(CodeValue=unit, CodingSchemeDesignator="UCUM", CodeMeaning=unit),
        ),
        FrameContentSequence=_item(
            FrameAcquisitionDateTime=one.AcquisitionDate + one.AcquisitionTime,
            FrameAcquisitionDuration=float(one.ActualFrameDuration),
            TemporalPositionIndex=(one.ImageIndex - 1) // one.NumberOfSlices + 1,
        ),
    )[0]


def zipped(folder, path, name_of=lambda file: file.name):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in sorted(folder.iterdir()):
            archive.writestr(name_of(file), file.read_bytes())
    return path
