"""Dynamic and gated series, and a simulated FDG study of the chest and the liver with a tumour in the right lung."""

import shutil
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pydicom
from scipy import ndimage

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import Canvas, Organ, canvas_grid, coverage
from petac_imaging.phantom.scan import draw_person
from petac_imaging.phantom.trunk import lung_share
from petac_imaging.physics.attenuation import hu_to_mu
from petac_imaging.physics.scanner import Protocol, acquire
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume
from tests.support.scans import set_attributes

# Start and duration in seconds: the bolus, the first pass through the organs, and the hour after.
SCHEDULE = ((10, 10), (20, 20), (40, 40), (120, 60), (600, 180), (1800, 300), (3300, 300))
# K1, k2 and k3 in 1/min, and the share of blood, for two compartments without release.
KINETICS = {
    "blood": (0, 1, 0, 1),
    "lung": (0.02, 0.3, 0.01, 0.14),
    "liver": (0.85, 0.95, 0.003, 0.05),
    "myocardium": (0.6, 1.2, 0.04, 0.25),
    "spleen": (1.3, 2.2, 0.003, 0.1),
    "muscle": (0.035, 0.25, 0.015, 0.02),
    "tumour": (0.25, 0.4, 0.1, 0.06),
    "fat": (0.012, 0.2, 0.012, 0.01),
    "viscera": (0.3, 0.7, 0.01, 0.06),
}
_ORGANS = {
    "blood": [Organ.BLOOD],
    "liver": [Organ.LIVER],
    "myocardium": [Organ.MYOCARDIUM],
    "spleen": [Organ.SPLEEN, Organ.KIDNEY],
    "viscera": [Organ.VISCERA, Organ.GLAND, Organ.URINE],
}
_VOXEL_MM = 5.0
# Neither is among the scanners that petac fits to a study: the scatter and the reconstruction differ from all of those.
_BOTH = {"counts": 3e6, "randoms_per_true": 1.0, "oblique_fwhm_mm": 8.0}
SCANNERS = {
    "3D": Protocol(scatter_fraction=0.33, scatter_fwhm_mm=170, scatter_shading=0.4, iterations=3, subsets=16, **_BOTH),
    "time of flight": Protocol(
        52, scatter_fraction=0.37, scatter_fwhm_mm=230, scatter_shading=0.7, subsets=12, **_BOTH
    ),
}
INJECTED = datetime(2025, 1, 1, 11)


def write_study(folder, volumes, schedule=SCHEDULE, gated=False, exam="study", **attributes):
    """A classic series that begins with the injection, or gates of 200 ms an hour after it."""
    folder.mkdir(parents=True)
    count, paths = len(schedule), []
    for index, (volume, (start_s, duration_s)) in enumerate(zip(volumes, schedule, strict=True)):
        mean_s = start_s + duration_s / 2
        timing = {
            "SeriesType": ["GATED", "IMAGE"],
            "NumberOfRRIntervals": 1,
            "NumberOfTimeSlots": count,
            "TriggerTime": 200 * index,
            "FrameTime": 190,
            "BeatRejectionFlag": "Y",
            "LowRRValue": 700,
            "HighRRValue": 1100,
            "TriggerSourceOrType": "EKG",
        }
        if not gated:
            timing = {
                "SeriesType": ["DYNAMIC", "IMAGE"],
                "NumberOfTimeSlices": count,
                "AcquisitionTime": f"{INJECTED + timedelta(seconds=start_s):%H%M%S}",
                "ActualFrameDuration": 1000 * duration_s,
                "FrameReferenceTime": 1000 * mean_s,
                "DecayFactor": f"{2 ** (mean_s / 6586.2):.6f}",
                "RadiopharmaceuticalStartTime": f"{INJECTED:%H%M%S}",
                "RadiopharmaceuticalStartDateTime": f"{INJECTED:%Y%m%d%H%M%S}",
                "StudyTime": "104500",
            }
        for path in write_phantom_series(volume, folder / "one", exam=exam):
            dataset, number = pydicom.dcmread(path), len(paths) + 1
            series_uid = f"{dataset.StudyInstanceUID}.1"
            dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = f"{series_uid}.{number}"
            numbers = {"SeriesInstanceUID": series_uid, "InstanceNumber": number, "ImageIndex": number}
            set_attributes(dataset, numbers | timing | attributes)
            paths.append(folder / f"{number:04}.dcm")
            dataset.save_as(paths[-1])
        shutil.rmtree(folder / "one")
    return paths


def tiny_study(folder, levels=(0.1, 2.0, 1.0), gated=False, **attributes):
    """Three frames of one small block at other levels, with an hour between the first and the last."""
    array = np.zeros((6, 20, 24), np.float32)
    array[:, 5:-5, 6:-5] = np.random.default_rng(0).uniform(800, 1200, (6, 10, 13))
    volumes = [Volume(level * array, Grid(array.shape, (5.0, 5.0, 5.0)), Unit.BQ_PER_ML) for level in levels]
    return write_study(folder, volumes, ((0, 10), (300, 60), (3300, 300)), gated, **attributes)


def curves(schedule=SCHEDULE):
    """Each tissue's mean SUV in each frame. The blood follows the curve of Feng et al. (1993), from 8 s on."""
    minutes = np.arange(3600) / 60

    def blood_after(delay_s):
        t = np.maximum(minutes - delay_s / 60, 0)
        return ((851 * t - 42.7) * np.exp(-4.13 * t) + 21.9 * np.exp(-0.119 * t) + 20.8 * np.exp(-0.0104 * t)) / 6

    found = {}
    for name, (k1, k2, k3, share) in KINETICS.items():
        blood = blood_after(8 if name in ("blood", "lung") else 18)
        response = k1 * (k3 + k2 * np.exp(-(k2 + k3) * minutes)) / (k2 + k3)
        tissue = share * blood + (1 - share) * np.convolve(blood, response)[:3600] / 60
        found[name] = np.array([tissue[start : start + length].mean() for start, length in schedule]).clip(0)
    return found


@dataclass
class Patient:
    """`shares` holds how much of each voxel each tissue takes."""

    ct: Volume
    shares: dict

    def regions(self):
        """The voxels in which a curve is read: as by hand, away from the edges of the larger organs."""
        masks = {name: self.shares[name] > 0.7 for name in list(KINETICS)[:7]}
        thin = ("myocardium", "tumour")
        return {name: mask if name in thin else ndimage.binary_erosion(mask) for name, mask in masks.items()}

    def frames(self, protocol, schedule=SCHEDULE, seed=0):
        """Yield each frame's NAC, and the CT-corrected image from the same counts. `protocol.counts` is for 3 min."""
        rng, ct, levels = np.random.default_rng(seed), self.ct, curves(schedule)
        mu = ct.with_array(hu_to_mu(ct.array) + table_attenuation(ct.array > -500, _VOXEL_MM, Table()), Unit.MU_PER_CM)
        for index, (_, duration_s) in enumerate(schedule):
            suv = ct.with_array(sum(share * levels[name][index] for name, share in self.shares.items()), Unit.SUV_BW)
            yield acquire(suv, mu, protocol, rng, np.full(ct.grid.shape[0], duration_s / 180, np.float32))


def patient(seed=0, slices=40, build=None):
    canvas = Canvas.blank(canvas_grid(-slices * _VOXEL_MM / 2 + 10, slices * _VOXEL_MM / 2 + 10))
    draw_person(canvas, build or Build(), np.random.default_rng(seed))
    box, depth_mm = tumour = canvas.ellipsoid((-78, 20, 50), (14, 14, 14))
    shares = {name: np.isin(canvas.organs, organs) * (canvas.hu > -200) * 1.0 for name, organs in _ORGANS.items()}
    shares["lung"] = lung_share(canvas) * (canvas.organs == Organ.NONE)
    rest = (canvas.inside - sum(shares.values())).clip(0) * (canvas.hu > -900)
    shares["muscle"], shares["fat"] = rest * (canvas.hu > -30), rest * (canvas.hu <= -30)
    in_tumour = np.zeros(canvas.grid.shape)
    in_tumour[box] = coverage(depth_mm)
    shares = {name: share * (1 - in_tumour) for name, share in shares.items()} | {"tumour": in_tumour}
    canvas.paint(tumour, 35)
    grid = canvas.grid.centred((slices, 120, 120), (_VOXEL_MM,) * 3)
    ct = Volume(canvas.hu, canvas.grid, Unit.HU)
    on_grid = {name: resample(ct.with_array(one, Unit.PROPORTIONAL), grid).array for name, one in shares.items()}
    return Patient(resample(ct, grid), on_grid)
