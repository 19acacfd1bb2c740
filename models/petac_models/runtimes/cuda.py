"""onnxruntime on an NVIDIA GPU."""

import ctypes
import sys
from dataclasses import replace
from math import prod
from threading import Lock

import numpy as np

from petac_imaging.volume import Array
from petac_models.patching.inference import Network
from petac_models.runtimes.offline import import_onnxruntime

PROVIDER = "CUDAExecutionProvider"
VOXELS_IN_A_BATCH = 2**21  # eight patches of 64 voxels a side, or 32 slices of 256 by 256


def gpu_count() -> int:
    """Ask the driver how many GPUs there are, since onnxruntime lists CUDA as available on any machine."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


class NoCuda(RuntimeError):
    """onnxruntime could not start on the GPU."""


class Cuda:
    provider = "onnxruntime-cuda"

    def __init__(self, index: int) -> None:
        self._index = index

    def precisions(self) -> list[str]:
        """Return the precisions to try, fastest first."""
        return ["tf32", "f32"]

    def compile(self, weights: bytes, patch: tuple[int, ...], precision: str) -> Network:
        """Load an ONNX file onto the GPU for patches of one shape, which includes the channel axis."""
        onnxruntime = import_onnxruntime()
        if PROVIDER not in onnxruntime.get_available_providers():
            raise NoCuda
        onnxruntime.preload_dlls()  # the CUDA libraries that the `gpu` extra installs
        options = {"device_id": self._index, "use_tf32": int(precision == "tf32")}
        session = onnxruntime.InferenceSession(weights, providers=[(PROVIDER, options)])
        # Unasked, onnxruntime moves to the CPU when CUDA fails, both while loading and while running.
        if PROVIDER not in session.get_providers():
            raise NoCuda
        session.disable_fallback()
        (port,) = session.get_inputs()
        busy = Lock()  # one batch fits the device; the second stream has the next one ready

        def run(batch: Array) -> Array:
            with busy:
                return session.run(None, {port.name: batch})[0]

        size = 1 if port.shape[0] == 1 else max(VOXELS_IN_A_BATCH // prod(patch[1:]), 1)
        return fitted(Network(run, size, streams=2), patch)


def fitted(network: Network, patch: tuple[int, ...]) -> Network:
    """Return the network with its batch size halved until it fits the device's memory."""
    size = network.batch_size
    while size > 1:
        try:
            network.run(np.zeros((size, *patch), np.float32))
            break
        except Exception:  # onnxruntime's errors share no base class; any other fault comes back in the self-test
            size //= 2
    return replace(network, batch_size=size)
