"""Series that are as small as the whole pipeline allows, for tests of the service."""

import numpy as np
import pydicom

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.volume import Grid, Unit, Volume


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
