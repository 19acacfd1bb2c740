import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper
from scipy import ndimage

import petac
from petac_imaging.facts import ScanFacts
from petac_imaging.phantom.scan import demo_scan
from petac_imaging.refusal import Refusal
from petac_models.bundles.bundle import self_test, write_bundle
from petac_models.correction import correct
from petac_models.model import load_model
from petac_models.patching.channels import LogRatio
from petac_models.patching.inference import Network
from petac_models.patching.tiling import Tiling
from petac_models.runtimes.cpu import Cpu
from petac_models.runtimes.cuda import Cuda, CudaFailure, fitted, gpu_count, unmet_requirement
from petac_models.runtimes.offline import import_onnxruntime
from tests.support.bundles import onnx_network, tiny_bundle, tiny_card

PATCH = (8, 16, 16)


def convolution_bundle(folder, size, wrong_by=0.0):
    """A log ratio whose rounding error grows with `size`. SciPy gives the expected answer."""
    random = np.random.default_rng(0)
    kernel = random.normal(0, size, (1, 1, 3, 3, 3))
    weights = onnx_network([helper.make_node("Conv", ["x", "k"], ["y"], pads=[1] * 6)], PATCH, 1, k=kernel)
    sample = random.random((1, 1, *PATCH), np.float32)
    card = tiny_card(channels=[LogRatio()], tiling=Tiling((5, 5, 5), PATCH))
    return write_bundle(folder, card, weights, sample, ndimage.correlate(sample, kernel, mode="constant") + wrong_by)


@pytest.fixture
def compiled(monkeypatch):
    """Gives any processor a bfloat16, by cutting the input to its 8 bits. Lists the precisions that get compiled."""
    precisions, compile_natively = [], Cpu.compile

    def compile_emulated(self, weights, patch, precision):
        precisions.append(precision)
        network = compile_natively(self, weights, patch, "f32")
        mask = np.uint32(0xFFFF0000 if precision == "bf16" else 0xFFFFFFFF)
        return replace(network, run=lambda batch: network.run((batch.view(np.uint32) & mask).view(np.float32)))

    monkeypatch.setattr(Cpu, "precisions", lambda self: ["bf16", "f32"])
    monkeypatch.setattr(Cpu, "compile", compile_emulated)
    return precisions


def test_reduced_precision_is_used_where_it_keeps_the_answer_unless_exact_is_asked(tmp_path, compiled):
    folder = convolution_bundle(tmp_path / "bundle", 0.01).folder
    assert load_model(folder, "cpu", data_dir=tmp_path).precision == "bf16"
    exact = load_model(folder, "cpu", data_dir=tmp_path, exact=True)
    assert (exact.precision, compiled) == ("f32", ["bf16", "f32"])
    assert exact.self_test()[0].error < 1e-4


def test_reduced_precision_that_changes_the_answer_is_dropped_and_not_tried_again(tmp_path, compiled):
    folder = convolution_bundle(tmp_path / "bundle", 3).folder
    assert [load_model(folder, "cpu", data_dir=tmp_path).precision for _ in range(2)] == ["f32", "f32"]
    assert compiled == ["bf16", "f32", "f32"]


@pytest.mark.parametrize(("layers", "rounded"), [(2, False), (3, True)])
@pytest.mark.parametrize("last", ["Conv", "ConvTranspose"])
def test_bfloat16_rounds_the_large_convolutions_after_the_first_and_nothing_else(tmp_path, layers, rounded, last):
    random, names = np.random.default_rng(0), [*"xab"[:layers], "y"]
    kinds = ["Conv"] * (layers - 1) + [last]
    nodes = [helper.make_node(kinds[n], [names[n], f"k{n}"], [names[n + 1]], pads=[1] * 6) for n in range(layers)]
    kernels = {f"k{n}": random.normal(0, 0.05, (16, 16 if n else 1, 3, 3, 3)) for n in range(layers)}
    weights, cpu = onnx_network(nodes, PATCH, 16, **kernels), Cpu(tmp_path)
    patch = random.random((1, 1, *PATCH), np.float32)
    (wanted,) = import_onnxruntime().InferenceSession(weights).run(None, {"x": patch})
    for precision in cpu.precisions():
        error = np.abs(cpu.compile(weights, (1, *PATCH), precision).run(patch) - wanted).max() / wanted.max()
        assert 1e-4 < error < 0.02 if rounded and precision == "bf16" else error < 1e-5


@pytest.mark.parametrize("wrong_by", [0.01, np.nan])
def test_a_network_that_misses_its_sample_is_not_loaded(tmp_path, wrong_by):
    with pytest.raises(Refusal, match="fails its self-test on openvino-cpu: log_ratio"):
        load_model(convolution_bundle(tmp_path, 0.01, wrong_by).folder, "cpu")


def test_the_shipped_model_passes_in_the_fastest_precision_and_keeps_every_lesion_there(tmp_path):
    scan, fast, exact = demo_scan(slices=48), load_model(device="cpu"), load_model(device="cpu", exact=True)
    assert fast.precision == Cpu(tmp_path).precisions()[0]
    found, wanted = (correct(model, scan.nac, ScanFacts()) for model in (fast, exact))
    body, uptake = wanted.sct.array > -400, wanted.ac.array
    assert np.abs(found.sct.array - wanted.sct.array)[body].mean() < 2
    peaks = (uptake == ndimage.maximum_filter(uptake, 5)) & (uptake > 4 * np.median(uptake[body]))
    assert peaks.sum() >= 3
    assert found.ac.array[peaks] == pytest.approx(uptake[peaks], rel=0.005)


@pytest.mark.parametrize(("channel", "wrong_by"), [(1, 0.01), (2, 0.1)])
def test_a_ratio_or_an_offset_that_moves_the_uptake_by_a_hundredth_fails(channel, wrong_by):
    model = load_model(device="cpu", exact=True)
    shift = np.where(np.arange(6) == channel, wrong_by, 0).reshape(-1, 1, 1, 1)
    deviations = self_test(model.bundle, Network(lambda patch: model.network.run(patch) + shift))
    assert "estimate" in [one.channel for one in deviations if not one.passed]


def test_a_file_that_is_no_network_is_refused(tmp_path):
    sample = np.ones((1, 1, 16, 64, 64), np.float32)
    write_bundle(tmp_path, tiny_card(), b"not onnx", sample, sample.repeat(2, axis=1))
    with pytest.raises(Refusal, match="cannot load its network"):
        load_model(tmp_path, "cpu")


def test_the_compiled_model_is_cached_and_a_damaged_cache_is_harmless(tmp_path):
    folder = convolution_bundle(tmp_path / "bundle", 0.01).folder
    load_model(folder, "cpu", data_dir=tmp_path)
    (blob,) = (tmp_path / "cache").rglob("*.blob")
    blob.chmod(0o600)
    blob.write_bytes(blob.read_bytes()[:200])
    assert load_model(folder, "cpu", data_dir=tmp_path).self_test()[0].passed


def test_a_data_folder_that_cannot_be_written_costs_only_the_cache(tmp_path):
    (tmp_path / "file").touch()
    assert load_model(tiny_bundle(tmp_path / "bundle"), "cpu", data_dir=tmp_path / "file").self_test()[0].passed


def test_a_gpu_that_is_not_there_is_an_error_and_never_the_cpu(tmp_path, capfd):
    absent = gpu_count()
    bundle = convolution_bundle(tmp_path, 0.01)
    with pytest.raises(OSError, match="reports no device"):
        load_model(bundle.folder, f"cuda:{absent}")
    with pytest.raises(CudaFailure):  # onnxruntime itself would carry on with the CPU
        Cuda(absent).compile(bundle.weights(), (1, *PATCH), "f32")
    assert not capfd.readouterr().out
    with pytest.raises(Refusal, match="auto, cpu, cuda"):
        load_model(bundle.folder, "gpu")


def test_a_gpu_that_opens_but_cannot_run_is_an_error_and_auto_takes_the_cpu(tmp_path, monkeypatch, caplog):
    """onnxruntime's CPU stands in for the GPU, and fails in `run` as a card without a fitting kernel does."""
    onnxruntime = import_onnxruntime()

    def fail(*_):
        raise onnxruntime.capi.onnxruntime_pybind11_state.Fail("CUDA error cudaErrorNoKernelImageForDevice")

    monkeypatch.setattr("petac_models.model.gpu_count", lambda: 1)
    monkeypatch.setattr("petac_models.runtimes.cuda.PROVIDER", "CPUExecutionProvider")
    folder = convolution_bundle(tmp_path, 0.01).folder
    assert load_model(folder, "auto").provider == "onnxruntime-cuda"
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", fail)
    with pytest.raises(OSError, match="cannot use GPU 0"):
        load_model(folder, "cuda")
    assert load_model(folder, "auto").provider == "openvino-cpu" and "cannot use GPU 0" in caplog.text


def test_an_old_driver_or_card_is_named():
    assert "supports 12. Upgrade that to version 580" in unmet_requirement(13, 12, (8, 6))
    assert "Turing card (compute capability 7.5) or later, and this one has 7.0" in unmet_requirement(13, 12, (7, 0))
    assert not any(unmet_requirement(*case) for case in [(13, 13, (7, 5)), (12, 13, (6, 1)), (13, 0, (0, 0))])


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_count(), reason="the NVIDIA driver reports no GPU")
def test_the_shipped_model_gives_on_the_gpu_what_it_gives_on_the_cpu():
    nac = demo_scan(slices=48).nac
    on_gpu, on_cpu = load_model("default", "cuda"), load_model("default", "cpu", exact=True)
    assert on_gpu.provider == "onnxruntime-cuda"
    found, expected = (petac.correct(nac, model=model) for model in (on_gpu, on_cpu))
    assert np.abs(found.sct.array - expected.sct.array)[expected.sct.array > -500].mean() < 2
    hot = expected.ac.array > 0.3 * expected.ac.array.max()
    np.testing.assert_allclose(found.ac.array[hot], expected.ac.array[hot], rtol=0.005)


def test_the_batch_shrinks_until_it_fits():
    def room_for_five(batch):
        if len(batch) > 5:
            raise CudaFailure("Failed to allocate memory")
        return batch

    assert fitted(Network(room_for_five, 32), (1, *PATCH)).batch_size == 4


def test_no_telemetry_is_loaded_and_cards_need_no_runtime(tmp_path):
    code = """
import sys
from petac_models.bundles.registry import find_bundle
find_bundle(sys.argv[1])
assert not {"openvino", "onnxruntime"} & set(sys.modules)
from petac_models.correction import correct
from petac_models.model import load_model
load_model(sys.argv[1], "cpu")
print(*(name for name, module in sys.modules.items() if module))
"""
    command = [sys.executable, "-c", code, tiny_bundle(tmp_path)]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "openvino" in loaded
    assert not [name for name in loaded if "telemetry" in name]


# OpenVINO's telemetry client is replaced by one that records its events, so that this test sends nothing.
BESIDE_A_CALLER = """
import sys
from pathlib import Path
from unittest.mock import MagicMock
client = sys.modules["openvino_telemetry"] = sys.modules["openvino_telemetry.backend"] = MagicMock()
bundle = Path(sys.argv[1])

def petac():
    before = len(client.mock_calls)
    from petac_models.model import load_model
    assert load_model(bundle, "cpu").self_test()[0].passed
    assert len(client.mock_calls) == before, client.mock_calls[before:]

def caller():
    import openvino
    from openvino import convert_model
    assert convert_model is openvino.convert_model is openvino.tools.ovc.convert_model
    assert convert_model(bundle / "model.onnx").output().get_any_name() == "y"
    assert client.Telemetry.return_value.send_event.called  # so the recorder does see what OpenVINO sends
    assert not hasattr(openvino, "anything_else")

for step in sys.argv[2:]:
    globals()[step]()
"""


@pytest.mark.parametrize("order", ["petac caller petac", "caller petac caller"])
def test_the_caller_keeps_openvinos_converter_and_petac_sends_no_event(tmp_path, order):
    subprocess.run([sys.executable, "-c", BESIDE_A_CALLER, tiny_bundle(tmp_path), *order.split()], check=True)
