"""Finding the activity that gives a NAC through a known attenuation map, for an image that need not look like a body.

Reconstruction without attenuation leaves an artefact that depends on the image's own activity, and so does scatter. So
a scanner is simulated on coarse voxels, and the activity is changed until the simulated NAC equals the measured one.
Every step is homogeneous: a NAC that is twice as bright gives twice the activity.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage

from petac_imaging.body import filled, in_plane
from petac_imaging.physics.attenuation import WATER_MU_PER_CM, attenuation, mean_survival, projection_grid
from petac_imaging.physics.projector import Projector, by_slices, osem, projector
from petac_imaging.physics.scanner import Protocol, scattered
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.resample import resample, smooth
from petac_imaging.volume import Array, Unit, Volume

VOXEL_MM = 7.0  # at 10 mm, blood leaks into the wall of the heart in early frames
ROUNDS = 4
_MATCHED_FWHM_MM = 6.0  # of the two NACs that a round compares; with more blur, organs leak into their neighbours
_USUAL = Protocol(scatter_fraction=0.3, scatter_fwhm_mm=200, scatter_shading=0.5, oblique_fwhm_mm=6, iterations=4)
_TOF_FWHM_MM = (35.0, 58.0, 90.0)
_SCATTER_FRACTIONS = (0.0, 0.1, 0.18, 0.25, 0.3, 0.35, 0.4, 0.45)


class Inversion:
    """A patient's attenuation in a simulated scanner, on the grid `grid`.

    The grid holds the whole field of view. Cut to the body, it is twice as fast, but bends curves by up to a quarter.
    """

    def __init__(self, ct: Volume, prone: bool = False) -> None:
        self.grid = grid = projection_grid(ct.grid, VOXEL_MM)
        patient = attenuation(ct, grid).array
        self.mu = Volume(
            patient + table_attenuation(patient > WATER_MU_PER_CM / 2, VOXEL_MM, Table(), prone), grid, Unit.MU_PER_CM
        )
        self._support = ndimage.binary_dilation(filled(patient > WATER_MU_PER_CM / 5, in_plane(grid)), in_plane(grid))
        self._survival = np.maximum(mean_survival(self._system(None), self.mu.array), 1e-3)
        self._paths: dict[float | None, Array] = {}

    def fit(self, nac: Volume, activity: Volume, time_of_flight: bool | None) -> Protocol:
        """Return the protocol by which `activity` best gives `nac`. No header states scatter or timing resolution."""
        measured, known = self._coarse(nac), self._coarse(activity)
        target = np.sqrt(self._blurred(measured, 20))

        @cache
        def misfit(protocol: Protocol) -> float:
            return float(np.square(np.sqrt(self._blurred(self._simulated(known, protocol), 20)) - target).sum())

        timings = {True: _TOF_FWHM_MM, False: (None,), None: (None, *_TOF_FWHM_MM)}[time_of_flight]
        best = _USUAL
        for _ in range(2):
            best = min((replace(best, tof_fwhm_mm=one) for one in timings), key=misfit)
            best = min((replace(best, scatter_fraction=one) for one in _SCATTER_FRACTIONS), key=misfit)
            # Randoms in the reconstruction's model slow its convergence, as fewer iterations do.
            rates = ((4, 0.0), (4, 1.0), (2, 1.0))
            best = min((replace(best, iterations=n, randoms_per_true=share) for n, share in rates), key=misfit)
        return best

    def activity(self, nac: Volume, protocol: Protocol) -> Volume:
        """Return the activity in the patient that gives this NAC, on `grid`."""
        measured = self._coarse(nac)
        if not (level := measured.mean()) > 0:
            return Volume(measured, self.grid, nac.unit)
        measured = measured / level  # so that no floor, here or in the reconstruction, depends on the image's scale
        target = self._blurred(measured, _MATCHED_FWHM_MM) + 0.01
        found = measured * self._support / self._survival * (1 - protocol.scatter_fraction)
        for _ in range(ROUNDS):
            simulated = self._blurred(self._simulated(found, protocol), _MATCHED_FWHM_MM) + 0.01
            found *= (target / simulated).clip(0.2, 5)
        return Volume(found * level, self.grid, nac.unit)

    def _simulated(self, activity: Array, protocol: Protocol) -> Array:
        system = self._system(protocol.tof_fwhm_mm)
        if protocol.tof_fwhm_mm not in self._paths:
            self._paths[protocol.tof_fwhm_mm] = system.line_integrals(system.columns(self.mu.array))
        path = self._paths[protocol.tof_fwhm_mm]
        emitted = system.project(system.columns(activity))
        trues = emitted * np.exp(-path)
        randoms = np.full((len(trues), 1, 1, 1), protocol.randoms_per_true * trues.mean(), np.float32)
        counts = trues + scattered(emitted, trues, path, protocol, self.mu) + randoms

        def reconstructed(where: slice) -> Array:
            return osem(system, counts[..., where], protocol.iterations, background=randoms)

        return system.image(by_slices(reconstructed, len(activity)))

    def _system(self, tof_fwhm_mm: float | None) -> Projector:
        return projector(self.grid.shape[2], VOXEL_MM, 48 if tof_fwhm_mm is None else 24, 8, tof_fwhm_mm)

    def _coarse(self, volume: Volume) -> Array:
        return np.maximum(resample(volume, self.grid).array, 0)

    def _blurred(self, values: Array, fwhm_mm: float) -> Array:
        return smooth(values, fwhm_mm, self.grid.spacing_mm)
