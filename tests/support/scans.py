"""Small generated series, and ways to change their files."""

import numpy as np
import pydicom

from petac_imaging.dicom import choose_one, find_series
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume


def small_volume(shape=(6, 10, 12), unit=Unit.BQ_PER_ML, seed=0):
    """Random values on an off-centre grid with three different spacings, so that no flip or swap goes unseen."""
    low, high = (-1000, 1500) if unit is Unit.HU else (0, 8) if unit is Unit.SUV_BW else (0, 20000)
    array = np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)
    return Volume(array, Grid(shape, (3.0, 4.0, 5.0), (-31.0, -17.0, -100.0)), unit)


def ct_with_table(board_hu=-500):
    """A block of water, 1 cm above a board of 40 x 3 cm."""
    hu = np.full((6, 40, 48), -1000, np.float32)
    hu[:, 8:28, 10:38], hu[:, 29:32, 4:44] = 0, board_hu
    return Volume(hu, Grid(hu.shape, (10.0, 10.0, 10.0)), Unit.HU)


def edit_series(folder, change=None, **attributes):
    """Set attributes in every file (None deletes one), then call `change(dataset, index)`."""
    for index, path in enumerate(sorted(folder.iterdir())):
        dataset = pydicom.dcmread(path)
        set_attributes(dataset, attributes)
        if change:
            change(dataset, index)
        dataset.save_as(path)


def set_attributes(dataset, attributes):
    """Those of the injection go into its sequence. Values are not validated."""
    for keyword, value in attributes.items():
        of_injection = keyword.startswith("Radio") and keyword != "RadiopharmaceuticalInformationSequence"
        target = dataset.RadiopharmaceuticalInformationSequence[0] if of_injection else dataset
        if value is None:
            target.pop(keyword, None)
        else:
            vr = pydicom.datadict.dictionary_VR(keyword)
            target.add(pydicom.DataElement(keyword, vr, value, validation_mode=pydicom.config.IGNORE))


def read_one(*paths):
    return choose_one(find_series(paths))


def small_series(folder, kind="nac", unit=Unit.BQ_PER_ML, shape=(6, 10, 12), exam="demo", **attributes):
    """70 kg; 300 MBq of FDG at 10:00; scanned at 11:00 on 1 January 2025, for 120 s."""
    write_phantom_series(small_volume(shape, Unit.HU if kind == "ct" else unit), folder, kind, exam=exam)
    if attributes:
        edit_series(folder, **attributes)
    return folder


def upright(volume):
    """The values in patient space, and their grid."""
    grid = volume.grid.upright()
    return resample(volume, grid).array, np.array([grid.origin_mm, grid.spacing_mm, *grid.axes])


def assert_same_in_patient_space(one, other, rtol=0):
    (values, grid), (other_values, other_grid) = upright(one), upright(other)
    np.testing.assert_allclose(grid, other_grid, atol=1e-3)
    np.testing.assert_allclose(values, other_values, rtol=rtol)
    assert one.unit is other.unit
