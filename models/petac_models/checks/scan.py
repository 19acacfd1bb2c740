"""Checks of the image alone, made before the network runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from petac_imaging.resample import resample, smooth
from petac_imaging.volume import Array, Volume
from petac_models.checks.check import Definition

PIXEL_MM = 12.0
FAR_MM = 60.0
END_MM = 15.0  # the outermost slices of a scan see few counts
ALL_ALIKE = 0.002  # slices that differ less than this, as a cylinder's do, have no order to get wrong


@dataclass(frozen=True)
class CoarseScan:
    """What the checks of the image look at."""

    nac: Volume

    @cached_property
    def coarse(self) -> Volume:
        """The scan's own slices with large pixels. The square root keeps hot organs from deciding everything."""
        upright = self.nac.grid.upright()
        coarse = resample(self.nac, upright.with_spacing((upright.spacing_mm[0], PIXEL_MM, PIXEL_MM)))
        return coarse.with_array(np.sqrt(np.maximum(coarse.array, 0)))

    @cached_property
    def shapes(self) -> Array:
        """Each slice that is not empty, smoothed and brought to unit length."""
        slices = smooth(self.coarse.array, (0, 25, 25), self.coarse.grid.spacing_mm).reshape(len(self.coarse.array), -1)
        lengths = np.linalg.norm(slices, axis=1)
        keep = lengths > 0.1 * lengths.max()
        return slices[keep] / lengths[keep, None]


def body_contrast(scan: CoarseScan) -> float:
    """Return how far the brightest part of the scan's footprint stands above its usual value, from 0 to 1.

    Empty pixels do not count, so noise that fills a round field of view does not look like a body.
    """
    footprint = scan.coarse.array.mean(axis=0)
    lit = footprint > 0
    if not lit.any():
        return 0.0
    dark, bright = np.percentile(footprint[lit], [25, 97])
    return float(1 - dark / bright)


def slice_disorder(scan: CoarseScan) -> float | None:
    """Return the difference between neighbouring slices over that between distant ones: about 1 if shuffled."""
    shapes = scan.shapes
    far = min(round(FAR_MM / scan.coarse.grid.spacing_mm[0]), len(shapes) // 2)
    if far < 4:
        return None
    near, distant = (np.square(shapes[step:] - shapes[:-step]).sum(axis=1).mean() for step in (1, far))
    return float(near / distant) if distant > ALL_ALIKE else None


def sudden_change(scan: CoarseScan) -> float | None:
    """Return the largest factor by which one half of a slice differs from the same half of the next.

    No body changes as fast as lost counts or a wrong slope do. The ends of the scan and parts as thin as the top of the
    head do not count.
    """
    image = scan.coarse.array
    totals = image.sum(axis=(1, 2))
    lit, margin = np.flatnonzero(totals > 0.05 * totals.max()), round(END_MM / scan.coarse.grid.spacing_mm[0])
    if len(lit) < 2 * margin + 3:
        return None
    image = image[lit[0] + margin : lit[-1] + 1 - margin]
    row, column = (round(index) for index in ndimage.center_of_mass(image.sum(axis=0)))
    halves = image[:, :row], image[:, row:], image[..., :column], image[..., column:]
    sums = np.stack([half.sum(axis=(1, 2)) for half in halves])
    larger, smaller = np.maximum(sums[:, 1:], sums[:, :-1]), np.minimum(sums[:, 1:], sums[:, :-1])
    # The image holds square roots, so the factor is squared.
    return float((larger / (smaller + 0.01 * sums.max()))[larger > 0.3 * np.median(sums)].max(initial=1) ** 2)


def cut_edge(scan: CoarseScan) -> float:
    """Return the activity in the outermost row or column that has any, over that in the fullest one.

    A field of view is round and ends in the halo, which gives next to 0. A straight cut through the body gives about 1.
    """
    along = int(np.abs(np.asarray(scan.nac.grid.axes)[:, 2]).argmax())
    footprint = scan.nac.array.sum(axis=along).clip(min=0)
    profiles = [lit for axis in (0, 1) if (lit := np.trim_zeros(footprint.sum(axis=axis))).size]
    return max((float(max(profile[0], profile[-1]) / profile.max()) for profile in profiles), default=0.0)


SCAN_CHECKS: tuple[Definition[CoarseScan], ...] = (
    Definition(body_contrast, "no_body", "The image shows no body", "Send the patient's NAC series."),
    Definition(
        slice_disorder,
        "slices_out_of_order",
        "Neighbouring slices do not continue each other: they are out of order, or mostly noise",
        "Check ImagePositionPatient (0020,0032), and export the series from the scanner again.",
    ),
    Definition(
        sudden_change,
        "counts_missing",
        "Part of the image is suddenly far darker than the slices next to it, as when counts are missing",
        "Look at the NAC, and reconstruct or export it again.",
    ),
    Definition(
        cut_edge,
        "counts_missing",
        "The image ends along a straight line through the body",
        "Send the NAC with its whole field of view, neither cropped nor masked.",
    ),
)
