"""STIR as the writer and reader of files, for `guide`. This is a program for STIR's own Python, and imports no petac.

python files.py sinograms FOLDER POSITION     truth.npz -> prompts.hs, randoms.hs, scatter.hs and norm.hs
python files.py templates FOLDER...           nac/ in DICOM -> nac.hv, and on-axis.hv as a reconstruction has it
python files.py read IMAGE...                 IMAGE.npz, with `values` and the `scanner` and `patient` coordinates
"""

import sys
from pathlib import Path

import numpy as np
from scanner import Scanner

import stir


def sinograms(folder, position):
    scanner = Scanner(np.load(Path(folder, "truth.npz")))
    scanner.exam.patient_position = stir.PatientPosition(getattr(stir.PatientPosition, position))
    prompts, randoms, scatter = scanner.acquire(scanner.survival(scanner.mu))
    # Detectors of unequal efficiency, so that a step which forgets the normalisation shows.
    efficiency = np.random.default_rng(2).uniform(0.6, 1.0, prompts.shape[1:])
    for name, values in (("prompts", prompts), ("randoms", randoms), ("scatter", scatter)):
        scanner.sinogram(scanner.plain, values * efficiency).write_to_file(f"{folder}/{name}.hs")
    scanner.sinogram(scanner.plain, 1 / efficiency[None]).write_to_file(f"{folder}/norm.hs")


def templates(*folders):
    for folder in folders:
        image = stir.FloatVoxelsOnCartesianGrid.read_from_file(f"{folder}/nac/0001.dcm")
        image.write_to_file(f"{folder}/nac.hv")
        image.set_origin(stir.FloatCartesianCoordinate3D(0, 0, 0))
        image.write_to_file(f"{folder}/on-axis.hv")


def read(*paths):
    for path in paths:
        image = stir.FloatVoxelsOnCartesianGrid.read_from_file(path)
        values, first = image.as_array(), np.array([image.get_min_indices()[axis] for axis in (1, 2, 3)])
        indices = np.moveaxis(np.indices(values.shape), 0, -1)
        places = {}
        for name, kind in (("scanner", "physical"), ("patient", "LPS")):
            locate = getattr(image, f"get_{kind}_coordinates_for_indices")
            points = [locate(stir.make_IntCoordinate(*(first + step).tolist())) for step in np.eye(4, 3, -1, dtype=int)]
            origin, *others = np.array([[point.x(), point.y(), point.z()] for point in points])
            places[name] = origin + indices @ (others - origin)
        np.savez(f"{path}.npz", values=values, **places)


if __name__ == "__main__":
    stir.Verbosity.set(0)
    {"sinograms": sinograms, "templates": templates, "read": read}[sys.argv[1]](*sys.argv[2:])
