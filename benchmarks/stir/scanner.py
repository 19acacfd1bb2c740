"""A scanner and its reconstruction, made of STIR alone. This is a program for STIR's own Python, and imports no petac.

    python scanner.py scan FOLDER                    truth.npz -> counts.npz, and images.npz with `nac` and `ac`
    python scanner.py reconstruct FOLDER MU.npy OUT.npy     the same counts with another attenuation map

truth.npz holds `activity` and `mu` (1/cm, with the table) on an odd number of slices of an even matrix, `slice_mm`,
`pixel_mm`, and `tof_ps`, which is 0 without time of flight.

The scanner is one long ring with direct planes only. Scatter has the shape that STIR's single-scatter simulation gives,
and its spread over time-of-flight bins is a blur of the trues. Every corrected image is given the true scatter and
randoms, so that two of them differ by their attenuation maps alone.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

import stir

RADIUS_MM, DETECTORS, BINS = 405.0, 288, 153
TRUES_PER_MM, SCATTER_FRACTION, RANDOMS_PER_TRUE = 2.7e5, 0.36, 0.7
WIDEST_TIME_BIN_PS, TIME_WINDOW_PS = 330.0, 4200.0
SUBSETS, FILTER_FWHM_MM = 12, 5.0


class Scanner:
    """The geometry for one body, and STIR's operations on it. Images go in and out as numpy arrays."""

    def __init__(self, truth):
        self.activity, self.mu = truth["activity"], truth["mu"]
        self.slice_mm, self.pixel_mm, self.tof_ps = (float(truth[name]) for name in ("slice_mm", "pixel_mm", "tof_ps"))
        self.rings = (len(self.mu) + 1) // 2
        self.exam = stir.ExamInfo()
        self.exam.imaging_modality = stir.ImagingModality(stir.ImagingModality.PT)
        self.exam.set_low_energy_thres(425.0)
        self.exam.set_high_energy_thres(650.0)
        self.plain = self.geometry(self.rings, DETECTORS, BINS, 3)
        self.timed = self.geometry(self.rings, DETECTORS, BINS, 3, self.tof_ps)
        # One matrix for each geometry, since it keeps the rays that it has traced.
        self.plain_rays, self.timed_rays = rays(), rays()

    def geometry(self, rings, detectors, bins, span, tof_ps=0.0):
        values = {
            "num_rings": rings,
            "num_detectors_per_ring": detectors,
            "inner_ring_radius": RADIUS_MM,
            "average_depth_of_interaction": 0.0,
            "ring_spacing": 2 * self.slice_mm * self.rings / rings,
            "default_bin_size": np.pi * RADIUS_MM / detectors,
            "max_num_non_arccorrected_bins": bins,
            "default_num_arccorrected_bins": bins,
            "intrinsic_azimuthal_tilt": 0.0,
            "num_detector_layers": 1,
            "energy_resolution": 0.12,
            "reference_energy": 511.0,
            "scanner_geometry": "Cylindrical",
        }
        for way in ("axial", "transaxial"):
            for part in ("blocks_per_bucket", "crystals_per_block", "crystals_per_singles_unit"):
                values[f"num_{way}_{part}"] = 1
        if tof_ps:
            bin_ps = min(tof_ps, WIDEST_TIME_BIN_PS)
            count = int(np.ceil(TIME_WINDOW_PS / bin_ps)) | 1
            values |= {"max_num_timing_poss": count, "size_of_timing_poss": bin_ps, "timing_resolution": tof_ps}
        scanner = stir.Scanner(stir.Scanner.User_defined_scanner)
        for name, value in values.items():
            getattr(scanner, f"set_{name}")(value)
        scanner.set_up()
        views, timed = detectors // 2, int(tof_ps > 0)
        return stir.ProjDataInfo.construct_proj_data_info(scanner, span, span // 2, views, bins, False, timed)

    def image(self, array, like, pixel_mm):
        size = stir.IntCartesianCoordinate3D(stir.make_IntCoordinate(*array.shape))
        zoom = like.get_scanner().get_default_bin_size() / pixel_mm
        image = stir.FloatVoxelsOnCartesianGrid(self.exam, like, zoom, stir.FloatCartesianCoordinate3D(0, 0, 0), size)
        image.fill(array.astype("f4").flat)
        return image

    def sinogram(self, like, array=None):
        data = stir.ProjDataInMemory(self.exam, like)
        if array is not None:
            data.fill(np.ascontiguousarray(array, "f4"))
        return data

    def project(self, like, matrix, array):
        image, data = self.image(odd(array), self.plain, self.pixel_mm), self.sinogram(like)
        projector = stir.ForwardProjectorByBinUsingProjMatrixByBin(matrix)
        projector.set_up(like, image)
        projector.forward_project(data, image)
        return data.as_array()

    def survival(self, mu):
        return np.exp(-self.project(self.plain, self.plain_rays, mu) * self.pixel_mm / 10)  # STIR's paths are in pixels

    def scatter_shape(self):
        """Simulate single scatter on a coarse scanner, and interpolate it to the real one."""
        rings, detectors, bins, slices = 7, 64, 35, len(self.mu)
        small = self.geometry(rings, detectors, bins, 1)
        planes_per_slice = rings / self.rings
        kept = np.rint((np.arange(2 * rings - 1) - (rings - 1)) / planes_per_slice + (slices - 1) / 2).astype(int)

        def coarse(array):
            blurred = ndimage.uniform_filter(odd(array), (3, 3, 3))
            return self.image(blurred[kept][:, 1::3, 1::3], small, 3 * self.pixel_mm)

        simulation, data = stir.SingleScatterSimulation(), self.sinogram(small)
        simulation.set_exam_info(self.exam)
        simulation.set_template_proj_data_info(small)
        simulation.set_activity_image_sptr(coarse(self.activity))
        simulation.set_density_image_sptr(coarse(self.mu))
        simulation.set_image_downsample_factors(0.5, 0.5, -1, -1)
        simulation.set_randomly_place_scatter_points(False)
        simulation.set_output_proj_data_sptr(data)
        simulation.set_up()
        simulation.process_data()
        low, shrink = data.as_array()[0], detectors / DETECTORS
        points = np.meshgrid(
            (np.arange(slices) - (slices - 1) / 2) * planes_per_slice / 2 + (rings - 1) / 2,
            np.arange(DETECTORS // 2) * shrink,
            (np.arange(BINS) - BINS // 2) * shrink + bins // 2,
            indexing="ij",
        )
        half_turn = np.concatenate([low, low[:, :1, ::-1]], 1)
        return ndimage.map_coordinates(half_turn, points, mode="nearest").clip(0)[None]

    def acquire(self, survival):
        """Return the noisy prompts, and the expected randoms and scatter."""
        trues = self.project(self.timed, self.timed_rays, self.activity) * survival
        scatter = self.scatter_shape()
        scatter *= SCATTER_FRACTION / (1 - SCATTER_FRACTION) * trues.sum() / scatter.sum()
        if self.tof_ps:
            share = ndimage.gaussian_filter(trues, (len(trues) / 13, 4, 2, 20), truncate=2.5) + 1e-12
            scatter = scatter * share / share.sum(0)
        randoms = np.full_like(trues, RANDOMS_PER_TRUE * trues.mean())
        counts = TRUES_PER_MM * len(self.mu) * self.slice_mm / trues.sum()
        prompts = np.random.default_rng(1).poisson((trues + scatter + randoms) * counts) / counts
        return prompts.astype("f4"), randoms, scatter

    def reconstruct(self, prompts, background, survival=None):
        """Return the filtered OSEM image, which is corrected for attenuation if `survival` is given."""
        pair = stir.ProjectorByBinPairUsingProjMatrixByBin()
        pair.set_proj_matrix_sptr(self.timed_rays)
        objective = stir.PoissonLogLikelihoodWithLinearModelForMeanAndProjData3DFloat()
        objective.set_proj_data_sptr(self.sinogram(self.timed, prompts))
        objective.set_projector_pair_sptr(pair)
        objective.set_use_subset_sensitivities(not self.tof_ps)  # with time of flight they leave stripes
        if survival is not None:
            objective.set_normalisation_sptr(stir.BinNormalisationFromProjData(self.sinogram(self.plain, 1 / survival)))
            background = background / survival
        objective.set_additive_proj_data_sptr(self.sinogram(self.timed, background))
        image = self.image(odd(np.full(self.mu.shape, self.activity.mean())), self.plain, self.pixel_mm)
        osem = stir.OSMAPOSLReconstruction3DFloat()
        osem.set_objective_function(objective)
        osem.set_num_subsets(SUBSETS)
        osem.set_num_subiterations(SUBSETS * (2 if self.tof_ps else 3))
        osem.set_disable_output(True)
        osem.set_up(image)
        osem.reconstruct(image)
        sigma = FILTER_FWHM_MM / 2.355 / np.array([self.slice_mm, self.pixel_mm, self.pixel_mm])
        return ndimage.gaussian_filter(np.nan_to_num(image.as_array())[:, :-1, :-1], sigma)


def rays():
    matrix = stir.ProjMatrixByBinUsingRayTracing()
    matrix.set_num_tangential_LORs(2)
    return matrix


def odd(array):
    """Add a row and a column, since STIR's axis goes through the middle of a voxel."""
    return np.pad(array, ((0, 0), (0, 1), (0, 1)))


def main(task, folder, *paths):
    stir.Verbosity.set(0)
    folder = Path(folder)
    scanner = Scanner(np.load(folder / "truth.npz"))
    if task == "scan":
        survival = scanner.survival(scanner.mu)
        prompts, randoms, scatter = scanner.acquire(survival)
        np.savez(folder / "counts.npz", prompts=prompts, background=randoms + scatter)
        nac, ac = scanner.reconstruct(prompts, randoms), scanner.reconstruct(prompts, randoms + scatter, survival)
        np.savez(folder / "draft.npz", nac=nac, ac=ac)
        (folder / "draft.npz").replace(folder / "images.npz")
    else:
        counts, survival = np.load(folder / "counts.npz"), scanner.survival(np.load(paths[0]))
        np.save(folder / "draft.npy", scanner.reconstruct(counts["prompts"], counts["background"], survival))
        (folder / "draft.npy").replace(paths[1])


if __name__ == "__main__":
    main(*sys.argv[1:])
