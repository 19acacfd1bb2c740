"""A simulated PET acquisition, reconstructed without and with corrections."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac_imaging.physics.projector import Projector, osem, projector
from petac_imaging.resample import FWHM_PER_SIGMA, smooth
from petac_imaging.volume import Array, Volume

_TRUNK_SUV_CM2 = 80.0  # a trunk slice of 600 cm2 at SUV 1, of whose photon pairs 13 % survive
_TRUNK_PATH = 2.0  # its mean line integral of attenuation


@dataclass(frozen=True)
class Protocol:
    """How a simulated scan is acquired and reconstructed."""

    tof_fwhm_mm: float | None = None
    resolution_mm: float = 6.0
    counts: float = 1e6  # true coincidences in a trunk slice at SUV 1
    randoms_per_true: float = 0.0  # over the whole sinogram; both reconstructions model them
    scatter_fraction: float = 0.1  # in a trunk slice; thinner parts scatter less
    scatter_fwhm_mm: float = 140.0
    scatter_reach_mm: float = np.inf  # from the axis; the energy window cuts the tails off towards it
    scatter_shading: float = 0.6  # 0: scatter follows the activity's projection; 1: the attenuated projection
    scatter_subtracted: float = 0.0  # the share of the scatter that the NAC's reconstruction models
    sharpening_steps: int = 0  # of deconvolution, which stands in for resolution modelling
    oblique_fwhm_mm: float = 0.0  # how far the oblique lines of a 3D scanner mix attenuation between slices
    iterations: int = 2
    subsets: int = 10
    filter_mm: tuple[float, float] = (4.0, 5.0)  # axial, in plane
    field_radius_mm: float = 300.0


def acquire(
    suv: Volume,
    mu: Volume,
    protocol: Protocol,
    rng: np.random.Generator,
    sensitivity: Array | None = None,
    map_error: Array | None = None,
) -> tuple[Volume, Volume]:
    """Return the NAC and the fully corrected image from the same counts.

    `sensitivity` is relative, for each slice. `map_error` is one slice in 1/cm that the correction adds to every
    slice of the true attenuation.
    """
    spacing_mm = suv.grid.spacing_mm
    angles = 80 if protocol.tof_fwhm_mm is None else 48  # time of flight needs fewer
    system = projector(suv.grid.shape[2], spacing_mm[2], angles, protocol.subsets, protocol.tof_fwhm_mm)
    emitted = system.project(system.columns(smooth(suv.array, protocol.resolution_mm, spacing_mm)))
    path = system.line_integrals(system.columns(smooth(mu.array, protocol.resolution_mm / 2, spacing_mm)))
    survival = _blur(np.exp(-path), 3, protocol.oblique_fwhm_mm / spacing_mm[0])
    trues = emitted * survival
    scatter = scattered(emitted, trues, path, protocol, suv)

    counts_per_unit: np.float32 | np.ndarray = np.float32(
        protocol.counts * spacing_mm[2] / 10 / (_TRUNK_SUV_CM2 * angles)
    )
    if sensitivity is not None:
        counts_per_unit = counts_per_unit * sensitivity
    randoms = np.full((len(trues), 1, 1, 1), protocol.randoms_per_true * trues.mean(), np.float32)
    measured = (rng.poisson((trues + scatter + randoms) * counts_per_unit) / counts_per_unit).astype(np.float32)

    radius_mm = protocol.field_radius_mm
    modelled = randoms + protocol.scatter_subtracted * scatter if protocol.scatter_subtracted else randoms
    nac = osem(system, measured, protocol.iterations, background=modelled, field_radius_mm=radius_mm)
    if map_error is not None:
        survival = survival * np.exp(-system.line_integrals(system.columns(map_error[None])))
    ac = osem(
        system,
        measured,
        protocol.iterations,
        survival=survival,
        background=scatter + randoms,
        field_radius_mm=radius_mm,
    )
    return _filtered(system, nac, protocol, suv), _filtered(system, ac, protocol, suv)


def _filtered(system: Projector, columns: Array, protocol: Protocol, like: Volume) -> Volume:
    axial_mm, in_plane_mm = protocol.filter_mm
    spacing_mm, blur_mm = like.grid.spacing_mm, protocol.resolution_mm + 2
    image = blurred = system.image(columns)
    for _ in range(protocol.sharpening_steps):  # Richardson and Lucy's steps give the same overshoot at edges
        ratio = blurred / (smooth(image, blur_mm, spacing_mm) + 1e-12)
        image = image * smooth(ratio, blur_mm, spacing_mm)
    return like.with_array(smooth(image, (axial_mm, in_plane_mm, in_plane_mm), spacing_mm))


def scattered(emitted: Array, trues: Array, path: Array, protocol: Protocol, suv: Volume) -> Array:
    """Return the sinogram of the scattered counts. Of `suv`, only the voxel size is used."""
    slice_mm, _, pixel_mm = suv.grid.spacing_mm
    lines = (0, 1, 2)
    true_lines = trues.sum(axis=2, keepdims=True)
    totals = true_lines.sum(axis=lines) + 1e-12
    thickness = (true_lines * path).sum(axis=lines) / totals / _TRUNK_PATH
    per_true = protocol.scatter_fraction / (1 - protocol.scatter_fraction) * thickness**0.8
    source = emitted * np.exp(-protocol.scatter_shading * path)
    source = _blur(source, 1, protocol.scatter_fwhm_mm / pixel_mm)
    from_axis_mm = pixel_mm * (np.arange(source.shape[1], dtype=np.float32) - (source.shape[1] - 1) / 2)
    source *= (1 - (from_axis_mm / protocol.scatter_reach_mm) ** 2).clip(min=0)[:, None, None]
    source *= totals * per_true / (source.sum(axis=lines) + 1e-12)
    source = _blur(source, 2, protocol.scatter_fwhm_mm / (protocol.tof_fwhm_mm or np.inf))
    return _blur(source, 3, (10 + 8 * protocol.oblique_fwhm_mm) / slice_mm)


def _blur(sinogram: Array, axis: int, fwhm_bins: float) -> Array:
    """Blur along one axis by a matrix product, which is much faster than a filter for kernels this wide."""
    if fwhm_bins < 0.3:
        return sinogram
    identity = np.eye(sinogram.shape[axis], dtype=np.float32)
    kernel = ndimage.gaussian_filter1d(identity, fwhm_bins / FWHM_PER_SIGMA, mode="reflect")
    if axis == 3:
        return sinogram @ kernel
    stacked = sinogram.reshape(int(np.prod(sinogram.shape[:axis])), len(kernel), -1)
    return (kernel @ stacked).reshape(sinogram.shape)
