"""Each recipe at reduced width, from `petac train` to a job in the service."""

import io

import numpy as np
import pydicom
import pytest
import torch
from scipy import ndimage
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from petac.cli import build_app
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.physics.reprojection import correct_by_physics
from petac_models.model import load_model
from petac_training.cohort import read_cohort
from petac_training.method import build_method
from petac_training.recipe import RECIPES
from petac_training.runs import folder
from tests.support.gateway import Gateway
from tests.support.small_training import REDUCED, SUV_FACTOR, small_cohort

NAMES = sorted(path.stem for path in RECIPES.glob("*.toml"))
BRISK = {
    # After so few steps the network is rightly unsure, and the recipe's limits would stop its job. The small exam's
    # body also reaches the edge of its image.
    "default": [
        "training.steps=120",
        "settings.learning_rate=1e-2",
        "card.checks={expected_error_hu=[0,999],expected_uptake_error=[0,9],cut_edge=[0,1]}",
    ],
    # The small exam's body fills its image, so a crop with its margin would only add patches of padding.
    "dong2019": [
        "training={steps=90,batch=1}",
        "tiling.crop_to_body=false",
        "settings={learning_rate=1e-2,warm_up_steps=60,steps_without_cycle=75,steps_without_adversary=75}",
    ],
    "ma2024-suv": ["training={steps=160,batch=4}", "settings={width=8,learning_rate=1e-2}"],
    "ma2024-nyul": ["training={steps=160,batch=4}", "settings={width=8,learning_rate=1e-2}"],
}
# The small exam is no body, so the usual checks would stop it.
COMMON = ["training.validate_every=20", "card.checks={}"]


def petac(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    small_cohort(root / "cohort")
    for name in NAMES:
        settings = [f"--set={line}" for line in (*REDUCED[name], *BRISK[name], *COMMON)]
        petac("train", name, "--cohort", root / "cohort", "-o", root / name, *settings)
        petac("export", root / name, "-o", root / "data" / "models" / f"small-{name}")
    return root


@pytest.fixture(scope="module")
def exam(site):
    return read_cohort(site / "cohort", "train")[0]


@pytest.fixture(scope="module")
def gateway(site):
    with Gateway(site) as running:
        yield running


def voxels(images, modality):
    slices = sorted((one for one in images if one.Modality == modality), key=lambda one: one.ImagePositionPatient[2])
    return np.stack([pydicom.pixels.apply_rescale(one.pixel_array, one) for one in slices])


def at_best_scale(image, truth):
    return image * (image * truth).sum() / np.square(image).sum()


def bundle(site, name):
    return site / "data" / "models" / f"small-{name}"


@pytest.mark.parametrize("name", NAMES)
def test_it_overfits_a_small_set(site, exam, name):
    """The bar is a third of the error of the best constant image, or of the NAC at its best scale."""
    found = load_model(bundle(site, name), "cpu").predict(exam.volume("nac"), exam.facts)
    nac, ac, ct = (exam.volume(part).array for part in ("nac", "ac", "ct"))
    if found.sct is not None:
        assert abs(found.sct.array - ct).mean() < abs(np.median(ct) - ct).mean() / 3
    uncorrected = np.square(at_best_scale(nac, ac) - ac).sum()
    if found.pet is not None:
        assert np.square(found.pet.array / SUV_FACTOR - ac).sum() < uncorrected / 3
    if found.log_ratio is not None:
        by_ratio = (nac * np.exp(found.log_ratio.array) + found.offset.array).clip(0)
        assert np.square(by_ratio - ac).sum() < uncorrected / 3


@pytest.mark.parametrize("name", NAMES)
def test_the_bundle_passes_its_check_and_matches_torch(site, name):
    assert "passes its self-test" in petac("models", "check", bundle(site, name))
    method = build_method(folder.read_record(site / name).recipe)
    method.load_state_dict(folder.kept_weights(site / name)["method"])
    model = load_model(bundle(site, name), "cpu", exact=True)
    patch = torch.rand(1, *model.card.input_shape, generator=torch.Generator().manual_seed(0))
    expected = method.network.eval()(patch).detach().numpy()
    np.testing.assert_allclose(model.network.run(patch.numpy()), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_tensorboard_reads_its_curves_and_pictures(site, name):
    events = EventAccumulator(str(site / name / "curves")).Reload()
    validation = next(tag for tag in events.Tags()["scalars"] if tag.startswith("validation/"))
    assert [event.step for event in events.Scalars(validation)][:2] == [20, 40]
    assert {"input/0", "output/0"} <= set(events.Tags()["images"])


@pytest.mark.parametrize("name", NAMES)
def test_the_service_runs_it(site, exam, gateway, name, tmp_path):
    files = write_phantom_series(exam.volume("nac"), tmp_path, "nac", exam=name, suv_factor=SUV_FACTOR)
    job = gateway.finished(gateway.upload(files, model=f"small-{name}").raise_for_status().json()["id"])
    assert job["status"] == "succeeded", job["error"]
    result = gateway.result(job["id"])
    images = [pydicom.dcmread(io.BytesIO(result.read(one))) for one in result.namelist() if one.endswith(".dcm")]
    assert sorted(image.Modality for image in images) == ["CT"] * (0 if name.startswith("ma") else 16) + ["PT"] * 16

    nac, ac, ct = (exam.volume(part) for part in ("nac", "ac", "ct"))
    pet = voxels(images, "PT")
    if name.startswith("ma"):
        assert {image.Units for image in images} == {"GML"}
        pet = pet / SUV_FACTOR
    else:
        sct, lung = voxels(images, "CT"), ct.array == -750
        assert abs(sct - ct.array).mean() < abs(np.median(ct.array) - ct.array).mean() / 3
        assert sct[lung].mean() < sct[lung[..., ::-1]].mean() - 300  # the lung lies on one side only
    if name == "dong2019":  # the made-up NAC does not follow physics, so the made-up corrected PET is no judge
        by_physics = correct_by_physics(nac, ct.with_array(sct.astype(np.float32))).array
        # Serving keeps the NAC's own detail, so the two agree only once blurred. The NAC itself is 12 % off.
        assert abs(ndimage.gaussian_filter(pet - by_physics, 2)).sum() < 0.08 * by_physics.sum()
    else:
        pet = at_best_scale(pet, ac.array) if name == "default" else pet  # it has no calibration
        assert np.square(pet - ac.array).sum() < np.square(at_best_scale(nac.array, ac.array) - ac.array).sum() / 3


def test_the_default_recipe_starts_from_the_shipped_weights(site, tmp_path):
    still = [
        f"--set={line}" for line in ("settings.learning_rate=0", "tiling.patch=[32,32,32]", "tiling.overlap=[0,0,0]")
    ]
    petac("train", "default", "--from", "default", "--cohort", site / "cohort", "-o", tmp_path, "--steps=1", *still)
    shipped, tuned = load_model("default", "cpu", exact=True), build_method(folder.read_record(tmp_path).recipe)
    tuned.load_state_dict(folder.kept_weights(tmp_path)["method"])
    patch, _ = shipped.bundle.sample()
    found = tuned.network.eval()(torch.from_numpy(patch)).detach().numpy()
    np.testing.assert_allclose(found, shipped.network.run(patch), rtol=1e-3, atol=1e-3)
