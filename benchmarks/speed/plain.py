"""Reading and writing a series as a short pydicom script does."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import generate_uid


def read(folder: Path) -> tuple[list[pydicom.Dataset], np.ndarray]:
    """Return a series' slices in order, and their rescaled values."""
    slices = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda one: float(one.ImagePositionPatient[2]))
    return slices, np.stack([one.pixel_array * np.float32(one.RescaleSlope) for one in slices])


def write(slices: list[pydicom.Dataset], array: np.ndarray, folder: Path) -> None:
    """Write `array` as a new series with the headers of `slices`."""
    folder.mkdir(parents=True)
    series_uid = generate_uid()
    for index, (dataset, plane) in enumerate(zip(slices, array, strict=True)):
        slope = max(float(np.abs(plane).max()), 1e-9) / 32767
        dataset.SeriesInstanceUID, dataset.SOPInstanceUID = series_uid, generate_uid()
        dataset.RescaleSlope, dataset.PixelRepresentation = f"{slope:.6g}", 1
        dataset.PixelData = np.rint(plane / slope).astype(np.int16).tobytes()
        dataset.save_as(folder / f"{index}.dcm")


def copy(source: Path, target: Path) -> None:
    """Read a series once and write it twice, which is the least that any pipeline does."""
    slices, values = read(source)
    for name in ("sct", "ac"):
        write(slices, values, target / name)
