"""Run the commands of docs/reconstruction.md word for word, and have STIR judge the map's orientation.

    python -m benchmarks.stir.guide DIR [--stir ENVIRONMENT] [--only guide|orientation]

The exit status is 1 if a result is wrong.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

import petac
from petac_imaging.body import body_mask
from petac_imaging.nifti import read_nifti
from petac_imaging.phantom.scan import demo_scan
from petac_imaging.physics.attenuation import hu_to_mu
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit
from petac_validation.scores import mean_ratio, nmse_percent
from tests.support.asymmetric import CAVITY_MM, MIDDLE_MM, SEEN_MM, cavity_and_table, write_asymmetric_nac
from tests.support.bundles import tiny_bundle

GUIDE = Path(__file__).parents[2] / "docs" / "reconstruction.md"
FILES = Path(__file__).with_name("files.py")
SLICES = 47


def run(work: Path, *command: object) -> None:
    """Run a program in the work folder, with its output in a log there."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # so that `petac` is this one
    with (work / "log").open("a") as log:
        done = subprocess.run(
            list(map(str, command)), cwd=work, env=os.environ | {"PATH": path}, stdout=log, stderr=log, check=False
        )
    if done.returncode:
        raise SystemExit(f"A step failed. See the end of {work / 'log'}.")


def with_stir(work: Path, program: str, *arguments: object) -> None:
    """Run a program of STIR's environment."""
    run(work, "env", f"STIR_CONFIG_DIR={work}/stir/share/STIR-6.3/config", f"stir/bin/{program}", *arguments)


def follow_guide(work: Path, steps: str) -> bool:
    """Simulate the sinograms of the demo's person, feet first, run the steps, and compare the image with the truth."""
    person = demo_scan(slices=SLICES)
    mu = hu_to_mu(person.ct.array) + table_attenuation(person.ct.array > -500, 5.0, Table())
    activity = person.ac.array.clip(0) * (person.ct.array > -950)
    # Feet first and supine, the scanner's x runs to the patient's right, and its axis goes through voxel 64.
    np.savez(work / "truth.npz", activity=activity[..., ::-1], mu=mu[..., ::-1], slice_mm=5, pixel_mm=5, tof_ps=0)
    with_stir(work, "python", FILES, "sinograms", work, "FFS")
    run(work, "bash", "-eux", "-c", steps)
    image = read_nifti(work / "ac.nii", Unit.BQ_PER_ML)
    # STIR measures a path in pixels, so its values are proportional to their size.
    ours = resample(image, Grid(mu.shape, (5.0, 5.0, 5.0), (-315.0, -320.0, 0.0))).array * 5 / image.grid.spacing_mm[2]
    body = body_mask(person.ct)
    error, nmse = 100 * (mean_ratio(ours, activity, body) - 1), nmse_percent(ours[body], activity[body])
    print(f"The guide's image against the activity that was scanned: mean {error:+.1f} %, NMSE {nmse:.1f} %")
    return abs(error) < 10 and nmse < 6


def check_orientation(work: Path) -> bool:
    """Have STIR read the asymmetric phantom's NAC and petac's maps of it, and find the cavity and the table in each."""
    folders = {position: work / position for position in SEEN_MM}
    for position, folder in folders.items():
        write_asymmetric_nac(folder / "nac", position)
    with_stir(work, "python", FILES, "templates", *folders.values())
    model = petac.load_model(tiny_bundle(work / "water"))  # it makes water of whatever is active
    routes = {  # the NAC and the template
        "own-grid": ("nac", None),
        "dicom": ("nac", "nac.hv"),
        "on-axis": ("nac", "on-axis.hv"),
        "nifti": ("nac.nii", "on-axis.hv"),
    }
    (work / "itk.par").write_text(re.findall(r"nifti.par <<'END'\n(.*?\n)END", GUIDE.read_text("utf-8"), re.S)[0])
    maps = []
    for position, folder in folders.items():
        with_stir(work, "stir_math", "--output-format", "itk.par", folder / "nac.nii", folder / "on-axis.hv")
        for route, (nac, template) in routes.items():
            if route == "dicom" and position != "HFS":
                continue  # STIR 6.3 works out the offsets of every DICOM series as if it were HFS
            maps.append(folder / route / "mu.hv")
            asked = {"mu_template": template and folder / template, "mu_format": "interfile", "mu_table": True}
            petac.run(folder / nac, folder / route, model=model, outputs="mu", **asked)
    with_stir(work, "python", FILES, "read", *maps, *(folder / "nac.hv" for folder in folders.values()))

    right = True
    for path in maps:
        folder, route, read = path.parents[1], path.parent.name, np.load(f"{path}.npz")
        mu, nac = read["values"], np.load(folder / "nac.hv.npz")["values"]
        middles_mm = {name: read[name].mean(axis=(0, 1, 2)) for name in ("scanner", "patient")}
        if route == "on-axis":
            # The axis goes through the middle of a DICOM image, but through a voxel of STIR's: half a voxel further.
            middles_mm["scanner"][:2] = middles_mm["patient"][:2] = 0
            nac = ndimage.minimum_filter(nac, (1, 2, 2))
        seen_mm, table_mm = cavity_and_table(mu, read["scanner"] - middles_mm["scanner"])
        origin_mm = MIDDLE_MM if route in ("own-grid", "dicom") else middles_mm["patient"]
        cavity_mm, _ = cavity_and_table(mu, read["patient"] - origin_mm)
        off_mm = max(np.abs(seen_mm - SEEN_MM[folder.name]).max(), np.abs(cavity_mm - CAVITY_MM).max())
        alike = np.mean(mu[nac > 500] > 0.06)
        right &= (good := bool(off_mm < 1 and table_mm[1] > 100 and alike > 0.99))
        print(
            f"{folder.name} {route:9} cavity {off_mm:.1f} mm off, table {table_mm[1]:.0f} mm below the middle, "
            f"{100 * alike:.1f} % of the NAC as STIR reads it is tissue: {'right' if good else 'WRONG'}"
        )
    return right


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.stir.guide", description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--stir", type=Path, help="an environment with stir and scipy, in place of installing one")
    parser.add_argument("--only", choices=("guide", "orientation"))
    options = parser.parse_args()
    (work := options.work.resolve()).mkdir(parents=True)
    install, _, steps = "".join(re.findall(r"```sh\n(.*?)```", GUIDE.read_text("utf-8"), re.S)).partition("\n")
    if options.stir:
        (work / "stir").symlink_to(options.stir.resolve())
    else:
        run(work, "bash", "-eux", "-c", install)
    oriented = options.only == "guide" or check_orientation(work)
    followed = options.only == "orientation" or follow_guide(work, steps)
    sys.exit(0 if oriented and followed else 1)


if __name__ == "__main__":
    main()
