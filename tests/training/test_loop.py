import os
import platform
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from petac_imaging.drafts import DRAFT_PREFIX
from petac_imaging.refusal import Refusal
from petac_training.loop import train
from petac_training.runs import folder
from petac_training.runs.opening import open_run
from petac_training.runs.processes import ProcessGroup
from tests.support.small_training import REDUCED, small_cohort, small_recipe

BARE_TRAINING = """
import sys
from pathlib import Path
sys.modules.update(dict.fromkeys(["pydicom", "rich", "tensorboard", "onnx", "SimpleITK"]))
from petac_training.cohort import read_cohort
from petac_training.loop import train
from petac_training.recipe import load_recipe
train(load_recipe("ma2024-nyul", sys.argv[3:]), read_cohort(Path(sys.argv[1])), Path(sys.argv[2]))
"""


@pytest.fixture
def exams(tmp_path):
    return small_cohort(tmp_path / "cohort")


def checkpoint(run):
    return folder.load(run / folder.CHECKPOINT)


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, exams):
    """The killed process also shows that training imports nothing that a bare GPU machine might lack."""
    run, lines = tmp_path / "killed", ["training.checkpoint_minutes=0", "training.steps=1000000"]
    command = [sys.executable, "-c", BARE_TRAINING, tmp_path / "cohort", run, *REDUCED["ma2024-nyul"], *lines]
    with subprocess.Popen(command) as process:
        deadline = time.monotonic() + 300
        while not (run / folder.CHECKPOINT).exists() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        process.kill()
    (run / f"{DRAFT_PREFIX}killed-while-saving").touch()
    recipe, steps = small_recipe("ma2024-nyul", checkpoint(run)["position"]["step"] + 5), []
    train(recipe, exams, run, log=lambda step, figures, pictures: steps.append(step))
    train(recipe, exams, tmp_path / "unbroken")
    assert len(set(steps)) == 5
    assert not list(run.glob(f"{DRAFT_PREFIX}*"))
    torch.testing.assert_close(checkpoint(run)["method"], checkpoint(tmp_path / "unbroken")["method"], rtol=0, atol=0)


def test_two_processes_step_by_the_mean_of_their_gradients(tmp_path, exams):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    lines = ["training.mixed_precision=false", "training.batch=1", "settings.optimiser='adam'"]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    petac = ["-m", "petac", "train", "dong2019", "--cohort", tmp_path / "cohort", "-o", tmp_path / "run", "--steps=1"]
    settings = [f"--set={line}" for line in (*REDUCED["dong2019"], *lines)]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback}
    subprocess.run(
        [sys.executable, *torchrun, *petac, *settings, "--device=cpu"], env=environment, check=True, timeout=600
    )

    recipe = small_recipe("dong2019", 1, *lines)
    (tmp_path / "alone").mkdir()
    trainer, batches, _ = open_run(
        recipe, exams, tmp_path / "alone", ProcessGroup(torch.device("cpu")), lambda *_: None
    )
    for number in (0, 1):
        _, terms = next(trainer.method.updates(batches[number]))
        (sum(terms.values()) / 2).backward()
    momenta = checkpoint(tmp_path / "run")["optimisers"][0]["state"]
    for index, weight in enumerate(trainer.method.network.parameters()):  # Adam's first moment: (1 - 0.5) x gradient
        torch.testing.assert_close(momenta[index]["exp_avg"], weight.grad / 2, rtol=1e-2, atol=1e-5)


def test_epochs_and_the_best_step(tmp_path, exams):
    errors = {}

    def log(step, figures, pictures):
        if pictures:
            errors[step] = figures["validation/nmse"]
            if step == 20:  # a thousandth of the truth, so that the last step cannot be the best
                np.save(exams[-1].folder / "ac.npy", np.array(exams[-1].array("ac")) / 1000)

    lines = ("training={steps='none',epochs=6}", "settings.learning_rate=0.01")
    train(small_recipe("ma2024-suv", 1, *lines), exams, tmp_path / "run", log=log)
    assert list(errors) == [4, 8, 12, 16, 20, 24]  # 2 exams of 16 slices, 8 slices a batch
    assert folder.kept_weights(tmp_path / "run")["position"]["step"] == min(errors, key=errors.get) != 24


def test_the_clock_ends_a_run_and_drives_its_schedule(tmp_path, exams, monkeypatch):
    ticks = iter(range(0, 1000, 15))
    monkeypatch.setattr("petac_training.loop.monotonic", lambda: next(ticks))
    recipe = small_recipe("dong2019", 1000, "training.minutes=1")
    assert train(recipe, exams, tmp_path / "run").step == 4
    rate = checkpoint(tmp_path / "run")["optimisers"][0]["param_groups"][0]["lr"]
    assert rate == pytest.approx(5e-4)  # the last step began three quarters in, halfway down the decay
    assert train(recipe, exams, tmp_path / "run").step == 4


def test_a_run_is_resumed_only_as_the_same_run(tmp_path, exams):
    run = tmp_path / "run"
    train(small_recipe("ma2024-suv", 1), exams[1:], run)
    with pytest.raises(Refusal, match=r"another `settings\.l1`"):
        train(small_recipe("ma2024-suv", 2, "settings.l1=5"), exams[1:], run)
    with pytest.raises(Refusal, match="exams that this cohort lacks"):
        train(small_recipe("ma2024-suv", 2), exams[::2], run)
    with folder.lock_run(run), pytest.raises(Refusal, match="Another training"):
        train(small_recipe("ma2024-suv", 2), exams, run)
    assert train(small_recipe("ma2024-suv", 2), exams, run).step == 2
    assert len(folder.read_record(run).exams) == 2


def test_a_loss_that_is_not_finite_leaves_the_checkpoint_alone(tmp_path, exams):
    train(small_recipe("ma2024-suv", 2), exams, tmp_path / "run")
    before = (tmp_path / "run" / folder.CHECKPOINT).read_bytes()
    for exam in exams:
        np.save(exam.folder / "ac.npy", exam.array("ac") * np.nan)
    with pytest.raises(FloatingPointError, match="step 3"):
        train(small_recipe("ma2024-suv", 9, "training.checkpoint_minutes=0"), exams, tmp_path / "run")
    assert (tmp_path / "run" / folder.CHECKPOINT).read_bytes() == before


def test_a_checkpoint_that_holds_an_object_is_not_loaded(tmp_path):
    torch.save({"method": {"weight": Path("anything")}}, tmp_path / folder.CHECKPOINT)
    with pytest.raises(Refusal, match="damaged"):
        checkpoint(tmp_path)


@pytest.mark.parametrize("name", ["nac", "ac"])
def test_an_exam_that_was_copied_in_part_is_named(tmp_path, exams, name):
    path = exams[1].folder / f"{name}.npy"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(Refusal, match="Remove exam 001"):
        train(small_recipe("ma2024-suv", 1), exams, tmp_path / "run")


def test_the_best_step_needs_validation_exams(tmp_path, exams):
    with pytest.raises(Refusal, match="validation split"):
        train(small_recipe("ma2024-suv", 1), exams[:2], tmp_path / "run")


@pytest.mark.parametrize(
    ("capabilities", "wanted", "dtype"),
    [
        ({"architecture": "x86_64", "avx512_bf16": True}, True, torch.bfloat16),
        ({"architecture": "x86_64", "avx512_bf16": True}, False, torch.float32),
        ({"architecture": "x86_64", "avx512_bf16": False}, True, torch.float32),
        ({"architecture": "arm64", "bf16": True}, True, torch.float32),
    ],
)
def test_bfloat16_is_used_only_where_it_is_wanted_and_fast(monkeypatch, capabilities, wanted, dtype):
    assert "avx512_bf16" in torch.cpu.get_capabilities() or platform.machine() not in ("x86_64", "AMD64")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.ops, "mkldnn", None)  # as on Apple Silicon, which has none of its operators
    with ProcessGroup(torch.device("cpu")).autocast(wanted):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == dtype
