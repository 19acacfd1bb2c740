"""The insertion test: how much of a small, faint lesion does a correction keep?

A small source shows in the NAC dimmed by the mean survival of its photon pairs, which the true CT gives. So lesions of
a known height can be added to a real NAC, and a right correction gives that height back. This holds to first order.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from petac_imaging.body import BONE_ABOVE_HU
from petac_imaging.physics.attenuation import hu_to_mu, mean_survival, projection_grid
from petac_imaging.physics.projector import projector
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.resample import FWHM_PER_SIGMA, resample
from petac_imaging.volume import Array, Grid, Mask, Unit, Volume, triple
from petac_validation.records import InsertedLesion, Tissue
from petac_validation.reference import Reference, build_reference
from petac_validation.scores import PROJECTION_MM, SOFT_TISSUE_ABOVE_HU, lung_mask

FWHM_MM = 13.0
HEIGHT_OVER_BODY_MEDIAN = 2.0
LESIONS = 30
APART_MM = 50.0  # so that what a correction smears out of one lesion does not reach the next
FROM_ENDS_MM = 20.0
LEAST_LUNG_ML = 200.0  # of one connected part; a smaller one is gas in the gut or the sinuses

Correct = Callable[[Volume], Volume]
"""Takes a NAC, and returns its corrected PET on any grid and on the NAC's own scale."""


def insertion_test(
    nac: Volume, ct: Volume, correct: Correct, *, table: Array | None = None, prone: bool = False, seed: int = 0
) -> list[InsertedLesion]:
    """Insert about 30 lesions into a NAC, correct it with and without them, and return the share kept of each.

    `ct` is the true CT, on any grid. The patient lies on `table` (1/cm, one slice of the NAC's upright grid) if that
    is given, otherwise on the table that the CT shows, and otherwise on the usual one.
    """
    reference = build_reference(nac.grid, None, ct)
    if table is not None:
        reference = replace(reference, table=table)
    return measure_insertions(nac, correct(nac), reference, correct, prone=prone, seed=seed)


def measure_insertions(
    nac: Volume, corrected: Volume, reference: Reference, correct: Correct, *, prone: bool = False, seed: int = 0
) -> list[InsertedLesion]:
    """Run the insertion test where `corrected`, which is `correct(nac)`, is at hand. Without a CT it inserts none."""
    if reference.ct is None:
        return []
    before = resample(corrected, reference.grid).array
    height = HEIGHT_OVER_BODY_MEDIAN * float(np.median(before[reference.body]))
    sites = _choose_sites(reference.ct, reference.body, seed)
    if not (sites and height > 0):
        return []
    survival = _survival(reference.ct, reference, prone)
    array = nac.array.copy()
    for _, index in sites:
        _add_gaussian(array, nac.grid, reference.grid.position_mm(index), height * float(survival[index]))
    after = resample(correct(nac.with_array(array)), reference.grid).array
    return [
        InsertedLesion(
            tissue=tissue,
            position_mm=triple(reference.grid.position_mm(index)),
            kept=(after[index] - before[index]) / height,
        )
        for tissue, index in sites
    ]


def _choose_sites(ct: Volume, body: Mask, seed: int) -> list[tuple[Tissue, tuple[int, ...]]]:
    """Draw a voxel of each tissue in turn, until there are enough or no room is left between them."""
    spacing_mm = np.asarray(ct.grid.spacing_mm)
    margin = int(np.ceil(FROM_ENDS_MM / spacing_mm[0]))
    inner = ndimage.binary_erosion(body) & ndimage.binary_erosion(body.any(axis=(1, 2)), None, margin)[:, None, None]
    # Each voxel has its own lot, so that a small change of the masks moves few sites.
    lots = np.random.default_rng(seed).random(body.shape, np.float32)
    left = {tissue: np.where(mask & inner, lots, -1) for tissue, mask in _tissues(ct, body).items()}
    reach = np.ceil(APART_MM / spacing_mm).astype(int)
    sites: list[tuple[Tissue, tuple[int, ...]]] = []
    while len(sites) < LESIONS and left:
        for tissue in list(left):
            index = np.array(np.unravel_index(left[tissue].argmax(), body.shape))
            if len(sites) == LESIONS or left[tissue][tuple(index)] < 0:
                del left[tissue]
                continue
            sites.append((tissue, tuple(index.tolist())))
            box = tuple(map(slice, np.maximum(index - reach, 0), np.minimum(index + reach + 1, body.shape)))
            near = np.linalg.norm((np.moveaxis(np.mgrid[box], 0, -1) - index) * spacing_mm, axis=-1) < APART_MM
            for its_lots in left.values():
                its_lots[box][near] = -1
    return sites


def _tissues(ct: Volume, body: Mask) -> dict[Tissue, Mask]:
    """Lung and soft tissue lose their outermost voxels, which are mixed with their neighbours. Bone is too thin."""
    parts, _ = ndimage.label(lung_mask(ct, body))
    large = np.bincount(parts.ravel()) * ct.grid.voxel_ml >= LEAST_LUNG_ML
    return {
        "lung": ndimage.binary_erosion(large[parts] & (parts > 0)),
        "soft tissue": ndimage.binary_erosion((ct.array >= SOFT_TISSUE_ABOVE_HU) & (ct.array <= BONE_ABOVE_HU)),
        "bone": ct.array > BONE_ABOVE_HU,
    }


def _survival(ct: Volume, reference: Reference, prone: bool) -> Array:
    """Return the mean survival of each voxel's photon pairs, through the patient and the table."""
    grid = projection_grid(ct.grid, PROJECTION_MM)
    own_table = 0 if reference.table is None else reference.table
    mu = resample(ct.with_array(hu_to_mu(ct.array) + own_table, Unit.MU_PER_CM), grid).array
    if reference.table is None:
        body = resample(ct.with_array(reference.body, Unit.LABEL), grid).array > 0
        mu = mu + table_attenuation(body, PROJECTION_MM, Table(), prone)
    survival = mean_survival(projector(grid.shape[2], PROJECTION_MM), mu)
    return resample(Volume(survival, grid, Unit.PROPORTIONAL), ct.grid).array


def _add_gaussian(array: Array, grid: Grid, centre_mm: np.ndarray, height: float) -> None:
    centre, sigmas = np.rint(grid.index(centre_mm)).astype(int), FWHM_MM / FWHM_PER_SIGMA / np.asarray(grid.spacing_mm)
    reach = np.ceil(4 * sigmas).astype(int)
    box = tuple(map(slice, np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, grid.shape)))
    squares = (np.square((axis - at) / sigma) for axis, at, sigma in zip(np.ogrid[box], centre, sigmas, strict=True))
    array[box] += height * np.exp(-sum(squares) / 2)
