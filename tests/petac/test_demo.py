import subprocess
import sys

import numpy as np
import pydicom
from PIL import Image

from tests.support.command_line import petac
from tests.support.gateway import plain_environment
from tests.support.tiny_scans import voxels


def demo(folder, **variables):
    environment = plain_environment(PETAC_CONFIG="no such file", **variables)  # the user's own settings must not apply
    command = [sys.executable, "-m", "petac", "demo"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=400)


def test_the_demo_needs_nothing_and_its_pet_is_nearer_the_truth_than_its_input(tmp_path):
    ended = demo(tmp_path)
    assert ended.returncode == 0, ended.stderr
    [folder] = tmp_path.iterdir()
    nac, truth, corrected, ct = (
        voxels(map(pydicom.dcmread, (folder / name).iterdir())) for name in ("scan/nac", "scan/ac", "ac", "sct")
    )
    assert ct.shape == nac.shape
    assert np.square(corrected - truth).sum() < np.square(nac - truth).sum() / 3
    assert Image.open(folder / "preview.png").width > 300
    assert "petac-demo/preview.png" in ended.stdout


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (mine := tmp_path / "petac-demo" / "ac" / "mine.dcm").parent.mkdir(parents=True)
    mine.touch()
    assert (petac("demo", "-o", tmp_path / "petac-demo").returncode, mine.exists()) == (3, True)


def test_the_demo_ends_with_the_cause_if_its_worker_cannot_start(tmp_path):
    hook = "import sys\nif 'petac_worker.celery_worker' in sys.orig_argv:\n    sys.modules['celery'] = None\n"
    hook += "if 'demo' in sys.orig_argv:\n    from petac_imaging.phantom import scan\n"
    hook += "    import functools\n    scan.demo_scan = functools.partial(scan.demo_scan, slices=28)\n"
    (tmp_path / "sitecustomize.py").write_text(hook)
    ended = demo(tmp_path, PYTHONPATH=str(tmp_path))
    assert ended.returncode == 1
    assert "the worker cannot start" in ended.stderr and "ModuleNotFoundError" in ended.stderr
