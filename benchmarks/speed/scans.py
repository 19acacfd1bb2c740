"""The simulated scans that are timed."""

from functools import cache
from pathlib import Path

from scipy import ndimage

from petac_imaging.body import body_mask
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.phantom.scan import DEMO_SUV_FACTOR, PhantomScan, demo_scan
from petac_imaging.resample import resample
from petac_imaging.volume import Box, Grid
from petac_validation.measuring.automatic import find_hot_spots

# shape, and voxel size in mm
SCANS = {
    "small": ((135, 128, 128), (3.27, 4.69, 4.69)),
    "usual": ((400, 256, 256), (2.79, 2.73, 2.73)),
    "total-body": ((1000, 440, 440), (1.65, 1.65, 1.65)),
}
_TENTH = {"tenth": ((100, 440, 440), (1.65, 1.65, 1.65))}


@cache
def _phantom(size: str) -> PhantomScan:
    shape, spacing_mm = (SCANS | _TENTH)[size]
    return demo_scan(slices=round(shape[0] * spacing_mm[0] / 5))


def lesion_boxes(size: str, grid: Grid) -> list[Box]:
    """Return a box around each hot spot of the true corrected PET."""
    phantom = _phantom(size)
    return ndimage.find_objects(find_hot_spots(resample(phantom.ac, grid), body_mask(resample(phantom.ct, grid))))


def scan_folder(work: Path, size: str, exam: str = "demo", kind: str = "nac") -> Path:
    """Return the folder of a scan, which is written on first use. Another `exam` gives other UIDs."""
    folder = work / "scans" / f"{size}-{exam}" / kind
    if not folder.exists():
        shape, spacing_mm = (SCANS | _TENTH)[size]
        volume = getattr(_phantom(size), kind)
        volume = resample(volume, volume.grid.centred(shape, spacing_mm))
        write_phantom_series(volume, folder, kind, exam=exam, suv_factor=DEMO_SUV_FACTOR)
    return folder
