"""OpenVINO, which runs these networks two to four times as fast as onnxruntime does on a CPU."""

import os
from contextlib import suppress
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
        # The precision is always named: left alone, OpenVINO picks bfloat16 where the processor has it.
        # Pinned threads would make two workers on one machine fight for the same cores.
        settings = {"INFERENCE_PRECISION_HINT": precision, "NUM_STREAMS": STREAMS, "ENABLE_CPU_PINNING": False}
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
