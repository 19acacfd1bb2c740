"""Finding hot spots and tissue regions without contours. They come from the reference, never from our result."""

import numpy as np
from scipy import ndimage

from petac_imaging.body import BONE_ABOVE_HU
from petac_imaging.resample import smooth
from petac_imaging.volume import Mask, Volume
from petac_validation.scores import SOFT_TISSUE_ABOVE_HU, lung_mask

PEAK_OVER_BODY_MEDIAN = 4.0  # about SUV 2.5 to 3 for FDG, and it needs no SUV
PEAK_OVER_SURROUNDINGS = 5.0  # so that the 40 % outline lies at twice the background, clear of its noise
OUTLINE_SHARE_OF_PEAK = 0.4
NEAR_MM = 20.0
REACH_MM = 70.0
HOT_SPOT_ML = (0.5, 300.0)
MOST_HOT_SPOTS = 255  # as many as a volume of labels holds
MOST_PEAKS = 10_000
TISSUE_HU = {
    "fat": (-150, SOFT_TISSUE_ABOVE_HU),
    "soft tissue": (SOFT_TISSUE_ABOVE_HU, BONE_ABOVE_HU),
    "bone": (BONE_ABOVE_HU, np.inf),
}
LEAST_LUNG_ML = 500.0


def find_hot_spots(ac: Volume, body: Mask) -> np.ndarray:
    """Label, hottest first, the peaks that stand clear of their surroundings, each outlined at 40 % of its height.

    Normal uptake may be among them.
    """
    array = ac.array
    blurred = smooth(array, 6.0, ac.grid.spacing_mm)
    high = body & (blurred > PEAK_OVER_BODY_MEDIAN * np.median(array[body]))
    peaks = np.argwhere(high)
    for offset in np.ndindex(3, 3, 3):  # few voxels are high, so this is far cheaper than a filter of them all
        beside = np.clip(peaks + offset - 1, 0, np.subtract(array.shape, 1))
        peaks = peaks[blurred[tuple(peaks.T)] >= blurred[tuple(beside.T)]]
    peaks = peaks[np.argsort(-blurred[tuple(peaks.T)], kind="stable")][:MOST_PEAKS]
    near, far = (np.ceil(mm / np.asarray(ac.grid.spacing_mm)).astype(int) for mm in (NEAR_MM, REACH_MM))
    labels = np.zeros(array.shape, np.uint8)
    found = 0
    for peak in peaks:
        # Most peaks are noise in an organ, which a small box shows at a fraction of the cost.
        if _outline(array, labels, peak, near) is None or (outline := _outline(array, labels, peak, far)) is None:
            continue
        box, spot = outline
        if HOT_SPOT_ML[0] <= spot.sum() * ac.grid.voxel_ml <= HOT_SPOT_ML[1] and _stands_clear(array[box], spot):
            found += 1
            labels[box][spot] = found
        if found == MOST_HOT_SPOTS:
            break
    return labels


def _outline(
    array: np.ndarray, labels: np.ndarray, peak: np.ndarray, reach: np.ndarray
) -> tuple[tuple[slice, ...], Mask] | None:
    """Return a box around a peak and the peak's outline in it, or None if the peak is the flank of a hotter one.

    The outline keeps clear of the hot spots in `labels`, so a peak may touch one of those.
    """
    start = np.maximum(peak - reach, 0)
    box = tuple(map(slice, start, peak + reach + 1))
    highest = array[tuple(map(slice, np.maximum(peak - 1, 0), peak + 2))].max()
    parts, _ = ndimage.label((array[box] > OUTLINE_SHARE_OF_PEAK * highest) & ~ndimage.binary_dilation(labels[box]))
    spot = (parts == parts[tuple(peak - start)]) & (parts > 0)
    return (box, spot) if spot.any() and array[box][spot].max() == highest else None


def _stands_clear(array: np.ndarray, spot: Mask) -> bool:
    """Return whether an outline closes within its box, and its peak is far above what surrounds it."""
    if spot.sum() > spot[1:-1, 1:-1, 1:-1].sum():
        return False
    near = ndimage.binary_dilation(spot, iterations=2)
    surroundings = array[ndimage.binary_dilation(near) & ~near]
    return bool(surroundings.size and array[spot].max() > PEAK_OVER_SURROUNDINGS * np.median(surroundings))


def find_regions(ac: Volume, ct: Volume, body: Mask) -> dict[str, Mask]:
    """Return masks of fat, soft tissue, bone, lung and liver, as far as the exam shows them."""
    lung = lung_mask(ct, body)
    regions = {name: body & (ct.array >= low) & (ct.array < high) for name, (low, high) in TISSUE_HU.items()}
    if lung.sum() * ct.grid.voxel_ml >= LEAST_LUNG_ML:  # less is gas in the gut or the sinuses
        regions |= {"lung": lung, "liver": _liver(ac, regions["soft tissue"], lung)}
    return {name: mask for name, mask in regions.items() if mask.any()}


def _liver(ac: Volume, soft_tissue: Mask, lung: Mask) -> Mask:
    """Return a 30 mm sphere in the highest even uptake of the soft tissue under the right lung."""
    spacing_mm = np.asarray(ac.grid.spacing_mm)
    z, y, x = np.ogrid[tuple(slice(count) for count in lung.shape)]
    lung_z, _, lung_x = np.nonzero(lung)
    under_mm = (np.median(lung_z) - z) * spacing_mm[0]
    on_the_right = (np.mean(lung_x) - x) * spacing_mm[2] > 30
    size = 2 * np.rint(20 / spacing_mm).astype(int) + 1
    reach_mm = size[0] * spacing_mm[0]  # of the filters
    near = ((under_mm > 40 - reach_mm) & (under_mm < 200 + reach_mm)).ravel()
    uptake = ac.array[near]
    mean = ndimage.uniform_filter(uptake, size)
    spread = np.sqrt(np.maximum(ndimage.uniform_filter(np.square(uptake), size) - np.square(mean), 0))
    solid = ndimage.uniform_filter(soft_tissue[near].astype(np.float32), size, mode="constant") > 0.95
    candidates = solid & on_the_right & (under_mm[near] > 40) & (under_mm[near] < 200) & (spread < mean / 3)
    if not candidates.any():
        return np.zeros_like(lung)
    best = np.unravel_index(np.where(candidates, mean - 2 * spread, -np.inf).argmax(), uptake.shape)
    centre = np.add(best, (near.argmax(), 0, 0))
    offsets_mm = [(axis - at) * step for axis, at, step in zip((z, y, x), centre, spacing_mm, strict=True)]
    return np.square(offsets_mm[0]) + np.square(offsets_mm[1]) + np.square(offsets_mm[2]) <= 15**2
