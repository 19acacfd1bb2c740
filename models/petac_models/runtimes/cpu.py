"""OpenVINO, which runs these networks two to four times as fast as onnxruntime does on a CPU."""

import os
from contextlib import suppress
from math import prod
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from petac_imaging.cores import CORES, QUOTA
from petac_imaging.volume import Array
from petac_models.patching.inference import Network
from petac_models.runtimes.offline import import_openvino

STREAMS = min(CORES, 2)  # each has half the cores, and computes while the other waits for its next patch
SLICES_IN_A_BATCH = 4  # a 2D network's inner layers spend their time fetching weights, which a batch shares
CONVOLUTIONS = ("Convolution", "ConvolutionBackpropData")  # the second is the transposed one
LARGE_KERNEL = 256  # weights for one map


class Cpu:
    provider = "openvino-cpu"

    def __init__(self, cache_dir: Path) -> None:
        self._core = import_openvino().Core()
        with suppress(OSError):  # a read-only data folder costs time only
            cache_dir.mkdir(parents=True, exist_ok=True)
        if os.access(cache_dir, os.W_OK):
            self._core.set_property({"CACHE_DIR": str(cache_dir)})

    def precisions(self) -> list[str]:
        """Return the precisions that this processor has, fastest first."""
        native = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        return ["bf16", "f32"] if native else ["f32"]

    def compile(self, weights: bytes, patch: tuple[int, ...], precision: str) -> Network:
        """Compile an ONNX file for patches of one shape, which includes the channel axis."""
        model = self._core.read_model(weights)
        batched = len(patch) == 3 and model.input().get_partial_shape()[0].is_dynamic
        shape = (SLICES_IN_A_BATCH if batched else 1, *patch)
        model.reshape(list(shape))
        if precision == "bf16":
            _convolve_in_bfloat16(model)
        # In this mode each operation runs in the type that the graph gives it. Left alone, OpenVINO runs all of them in
        # bfloat16 where the processor has it. Pinned threads would make two workers fight for the same cores.
        settings = {"EXECUTION_MODE_HINT": "ACCURACY", "NUM_STREAMS": STREAMS, "ENABLE_CPU_PINNING": False}
        if QUOTA:  # OpenVINO heeds the affinity, but would start a thread for each of the host's cores under a quota
            settings["INFERENCE_NUM_THREADS"] = QUOTA
        compiled = self._core.compile_model(model, "CPU", settings)
        idle = SimpleQueue[Any]()
        for _ in range(STREAMS):
            idle.put(compiled.create_infer_request())

        def run(batch: Array) -> Array:
            full = np.zeros(shape, np.float32)
            full[: len(batch)] = batch
            request = idle.get()
            try:
                return request.infer(full, share_inputs=True)[0][: len(batch)]
            finally:
                idle.put(request)

        return Network(run, shape[0], STREAMS)


def _convolve_in_bfloat16(model: Any) -> None:
    """Make the large convolutions, which take most of the time, compute in bfloat16. All else stays in float32.

    Rounding the sums, the normalisations and the heads too would save a fifth more time, but it moves lesions by over
    0.5 %. The first large convolution is spared as well: it reads the image's own values, and causes half of the error.
    """
    openvino = import_openvino()
    convolutions = [node for node in model.get_ordered_ops() if node.get_type_name() in CONVOLUTIONS]
    large = [node for node in convolutions if prod(list(node.get_input_shape(1))[1:]) >= LARGE_KERNEL]
    for node in large[1:]:
        readers = node.output(0).get_target_inputs()
        for port in node.inputs()[:2]:
            rounded = openvino.opset13.convert(port.get_source_output(), openvino.Type.bf16)
            port.replace_source_output(rounded.output(0))
        node.validate_and_infer_types()
        restored = openvino.opset13.convert(node, openvino.Type.f32)
        for reader in readers:
            reader.replace_source_output(restored.output(0))
