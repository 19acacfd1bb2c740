"""Score a model on scans that STIR makes of held-out bodies. docs/reconstruction.md gives the method and the figures.

    python -m benchmarks.stir COHORT --python STIR_PYTHON --work DIR [--model M]

DIR keeps the counts and the reference images, which no model changes, and each model's reconstructions.
"""

import argparse
import hashlib
import json
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from scipy import ndimage

import petac
from petac_imaging.body import body_mask
from petac_imaging.facts import ScanFacts
from petac_imaging.physics.attenuation import hu_to_mu, mu_to_hu
from petac_imaging.physics.attenuation_map import map_on, table_under
from petac_imaging.physics.table import measure_table
from petac_imaging.volume import Array, Mask, Unit, Volume
from petac_models.correction import correct
from petac_models.model import Model
from petac_training.cohort import Exam, read_cohort
from petac_training.simulation.exams import REGIONS
from petac_validation import scores
from petac_validation.measuring.automatic import LEAST_LUNG_ML, find_hot_spots
from petac_validation.measuring.papers import reprojected_figures

SCANNER = Path(__file__).with_name("scanner.py")
SLICES = 47
# The part of the body, and the timing resolution in ps, which is 0 without time of flight. Six scans take each once.
SETTINGS = (("chest", 0), ("pelvis", 0), ("chest", 400), ("chest", 0), ("chest", 200), ("pelvis", 550))
ROUTES = {
    "stir": "STIR with petac's map and the scanner's table",
    "table": "petac's corrected PET, with the scanner's table",
    "usual": "petac's corrected PET, with the usual table",
}


@dataclass(frozen=True)
class Slab:
    """The part of one exam that STIR scans."""

    exam: Exam
    part: str
    tof_ps: int
    first: int

    def volume(self, name: str) -> Volume:
        """Read this part of one of the exam's arrays."""
        values = np.array(self.exam.array(name)[self.first : self.first + SLICES], np.float32)
        return Volume(values, self.exam.grid.box((self.first, 0, 0), values.shape), self.exam.units[name])


def choose_slabs(exams: Sequence[Exam], count: int) -> Iterator[Slab]:
    """Yield for each setting the first unused supine adult who shows that part, built on the least used patient."""
    free = [
        exam
        for exam in exams
        if exam.groups.get("age") == "adult"
        and not exam.facts.prone
        and exam.grid.shape[0] >= SLICES
        and "regions" in exam.units
    ]
    patients: list[str] = []
    for part, tof_ps in islice(cycle(SETTINGS), count):
        label = next(label for label, name in REGIONS.items() if name == ("lung" if part == "chest" else part))
        for exam in sorted(free, key=lambda exam: patients.count(exam.patient)):
            voxels = (exam.array("regions") == label).sum(axis=(1, 2))
            if voxels.sum() * exam.grid.voxel_ml >= (1500 if part == "chest" else 6000):
                break
        else:
            raise SystemExit(f"The test split has no further adult who shows the {part}. Simulate more exams.")
        free.remove(exam)
        patients.append(exam.patient)
        middle = round(np.average(np.arange(len(voxels)), weights=voxels))
        yield Slab(exam, part, tof_ps, int(np.clip(middle - SLICES // 2, 0, len(voxels) - SLICES)))


def digest(*parts: object) -> str:
    """Return a short name that changes with any of these arrays and values."""
    content = (part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode() for part in parts)
    return hashlib.sha256(b"".join(content)).hexdigest()[:12]


def scan(slab: Slab, python: Path, work: Path) -> Path:
    """Return the folder with a slab's counts and images, which STIR makes unless they are there."""
    ct = slab.volume("ct")
    slice_mm, _, pixel_mm = ct.grid.spacing_mm
    truth = {
        "activity": slab.volume("ac").array.clip(0) * ndimage.binary_dilation(ct.array > -950),
        "mu": hu_to_mu(ct.array) + slab.exam.table(),
        "slice_mm": slice_mm,
        "pixel_mm": pixel_mm,
        "tof_ps": slab.tof_ps,
    }
    folder = work / f"{slab.exam.name}-{slab.part}-{slab.tof_ps}-{digest(*truth.values(), SCANNER.read_bytes())}"
    if not (folder / "images.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / "truth.npz", **truth)
        run_scanner(python, "scan", folder)
    return folder


def run_scanner(python: Path, *arguments: object) -> None:
    """Run scanner.py, and show what STIR prints only if it fails."""
    done = subprocess.run([python, SCANNER, *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"STIR failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


def reconstruct(mu: Array, folder: Path, python: Path) -> Array:
    """Return STIR's image of the counts in a folder, corrected with this map."""
    if not (path := folder / f"ac-{digest(mu)}.npy").exists():
        np.save(folder / "mu.npy", mu)
        run_scanner(python, "reconstruct", folder, folder / "mu.npy", path)
    return np.load(path)


def pet_figures(ours: Array, truth: Array, body: Mask, lung: Mask | None, hot_spots: np.ndarray) -> dict:
    """Return the errors in percent, none of them scaled."""
    spots = ndimage.value_indices(hot_spots, ignore_value=0).values()
    dong = reprojected_figures(ours[body], truth[body])
    return {
        "mean": 100 * (scores.mean_ratio(ours, truth, body) - 1),
        "me": dong.me_percent,
        "nmse": dong.nmse_percent,
        "lung_me": None if lung is None else reprojected_figures(ours[lung], truth[lung]).me_percent,
        "hot_spots": [float(100 * (ours[spot].max() / truth[spot].max() - 1)) for spot in spots],
    }


def measure(slab: Slab, folder: Path, model: Model, python: Path) -> dict:
    """Run the model on STIR's NAC, and score its CT and the three routes to a corrected PET."""
    ct, images = slab.volume("ct"), np.load(folder / "images.npz")
    nac, truth = (ct.with_array(images[name], Unit.BQ_PER_ML) for name in ("nac", "ac"))
    table = measure_table(ct.with_array(mu_to_hu(np.load(folder / "truth.npz")["mu"])))
    facts = ScanFacts(time_of_flight=slab.tof_ps > 0, scatter_corrected=False)
    # A scan that a check would stop is scored too, and the check is named.
    usual, own = (correct(model, nac, facts, table=one, override=True, enforce=False) for one in (None, table))
    mu = own.sct.with_array(hu_to_mu(own.sct.array), Unit.MU_PER_CM)
    routes = {
        "stir": reconstruct(map_on(mu, mu.grid, table_under(mu, table, prone=False)).array, folder, python),
        "table": own.ac.array,
        "usual": usual.ac.array,
    }
    true_ct = scores.clamped_on(ct, ct.grid)
    body = body_mask(true_ct)
    lung = scores.lung_mask(true_ct, body)
    lung = lung if slab.part == "chest" and lung.sum() * ct.grid.voxel_ml >= LEAST_LUNG_ML else None
    hot_spots = find_hot_spots(truth, body)
    return {
        "exam": slab.exam.name,
        "patient": slab.exam.patient,
        "tracer": slab.exam.facts.tracer,
        "part": slab.part,
        "tof_ps": slab.tof_ps,
        "failed_checks": [check.name for check in usual.checks if not check.passed],
        **scores.ct_scores(scores.clamped_on(own.sct, ct.grid), true_ct, body, None),
        **{name: pet_figures(image, truth.array, body, lung, hot_spots) for name, image in routes.items()},
    }


def spread(values: Sequence[float | None], sign: str = "+") -> str:
    """Return the mean, the SD and the worst of the values that exist."""
    if len(known := [value for value in values if value is not None]) < 2:
        return f"{known[0]:{sign}.1f}" if known else ""
    return f"{np.mean(known):{sign}.1f} ± {np.std(known, ddof=1):.1f} ({max(known, key=abs):{sign}.1f})"


def tables(records: Sequence[dict]) -> Iterator[str]:
    """Yield the lines of the guide's two tables."""
    yield "| Scan | Tracer | CT MAE, HU | Correction factor, % | Uptake, % | With usual table | Failed checks |"
    yield "|---" * 7 + "|"
    for one in sorted(records, key=lambda one: one["tof_ps"]):
        timing = f"{one['tof_ps']} ps" if one["tof_ps"] else "3D"
        yield (
            f"| {timing}, {one['part']} | {one['tracer']} | {one['mae_hu']:.0f} | "
            f"{one['correction_factor_percent']:+.1f} | {one['table']['mean']:+.1f} | {one['usual']['mean']:+.1f} | "
            f"{', '.join(one['failed_checks']) or 'none'} |"
        )
    yield "\n| Scans | Route | Mean uptake, % | Dong's ME, % | NMSE, % | Dong's ME in lung, % | Hot spots, % |"
    yield "|---" * 7 + "|"
    for title, timed in (("3D", False), ("time of flight", True)):
        group = [one for one in records if (one["tof_ps"] > 0) == timed]
        for route, words in ROUTES.items() if group else ():
            mean, me, nmse, lung = ([one[route][name] for one in group] for name in ("mean", "me", "nmse", "lung_me"))
            spots = [error for one in group for error in one[route]["hot_spots"]]
            yield (
                f"| {len(group)}, {title} | {words} | {spread(mean)} | {spread(me)} | {spread(nmse, '')} | "
                f"{spread(lung)} | {spread(spots)}, of {len(spots)} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.stir", description=__doc__.splitlines()[0])
    parser.add_argument("cohort", type=Path, help="a cohort from `petac simulate`, of which the test split is used")
    parser.add_argument("--python", type=Path, required=True, help="the Python of an environment with stir and scipy")
    parser.add_argument("--work", type=Path, required=True, help="where counts and images are kept between runs")
    parser.add_argument("--model", default="default", help="an installed model's name, or a bundle's folder")
    parser.add_argument("--scans", type=int, default=len(SETTINGS), help="how many bodies to scan")
    options = parser.parse_args()
    model, records = petac.load_model(options.model), []
    for slab in choose_slabs(read_cohort(options.cohort, "test"), options.scans):
        print(f"{slab.exam.name} ({slab.exam.patient}): {slab.part}, {slab.tof_ps} ps", flush=True)
        records.append(measure(slab, scan(slab, options.python, options.work), model, options.python))
    path = options.work / f"figures-{model.card.sha256[:12]}.json"
    path.write_text(json.dumps(records, indent=1))
    print(f"\nModel {model.card.name} {model.card.version}, simulated scans. Mean ± SD (worst). All figures: {path}\n")
    print("\n".join(tables(records)))


if __name__ == "__main__":
    main()
