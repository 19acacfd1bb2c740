"""Series that are as small as the whole pipeline allows, for tests of the service."""

import numpy as np
import pydicom

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.volume import Grid, Unit, Volume
from tests.support.scans import set_attributes


def tiny_scan(folder, exam=None, kind="nac", slices=6, width=16, seed=0, **attributes):
    """The files of one series. Each `exam`, by default each folder, is a study of its own."""
    array = np.zeros((slices, width, width), np.float32)
    body = array[:, 3:-3, 3:-3]
    body[...] = np.random.default_rng(seed).uniform(800, 1200, body.shape)
    volume = Volume(array, Grid(array.shape, (5.0, 5.0, 5.0)), Unit.HU if kind == "ct" else Unit.BQ_PER_ML)
    exam = exam or f"{folder.parent.name}-{folder.name}"[-40:]
    return write_phantom_series(volume, folder, kind, exam=exam, attributes=attributes)


def voxels(datasets):
    """In physical units and in order along z, read with pydicom alone."""
    ordered = sorted(datasets, key=lambda one: float(one.ImagePositionPatient[2]))
    return np.stack([one.pixel_array * float(one.RescaleSlope) + float(one.RescaleIntercept) for one in ordered])


def datasets_in(archive, output):
    return [pydicom.dcmread(archive.open(name)) for name in archive.namelist() if name.startswith(f"{output}/")]


def variant(files, folder, gain=1, syntax=None, new_uids=False, **attributes):
    """The same series under the same UIDs, as pydicom rewrites it with these changes."""
    folder.mkdir(parents=True)
    for file in files:
        dataset = pydicom.dcmread(file)
        if gain != 1:
            dataset.RescaleSlope = f"{float(dataset.RescaleSlope) * gain:.8g}"
        if new_uids:
            dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = f"{dataset.SOPInstanceUID}.1"
        set_attributes(dataset, attributes)
        if syntax and syntax.is_compressed:
            dataset.compress(syntax, generate_instance_uid=False)
        elif syntax:
            dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(folder / file.name)
    return [folder / file.name for file in files]
