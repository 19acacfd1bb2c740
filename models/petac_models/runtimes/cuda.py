"""onnxruntime on an NVIDIA GPU."""

import ctypes
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from math import prod
from threading import Lock

import numpy as np

from petac_imaging.volume import Array
from petac_models.patching.inference import Network
from petac_models.runtimes.offline import import_onnxruntime

PROVIDER = "CUDAExecutionProvider"
VOXELS_IN_A_BATCH = 2**21  # eight patches of 64 voxels a side, or 32 slices of 256 by 256
CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
TURING = (7, 5)
LEAST_DRIVER = {12: 525, 13: 580}  # by the major version of CUDA
_LACKS_LIBRARIES = "The CUDA libraries are missing. Install petac with its `gpu` extra."


class CudaFailure(OSError):
    """onnxruntime could not start or run on the GPU. After that, only a new process is sure to get a working one."""


def gpu_count() -> int:
    """Ask the driver how many GPUs there are, since onnxruntime lists CUDA as available on any machine."""
    return _ask_driver("cuDeviceGetCount")


def _ask_driver(function: str, *arguments: int) -> int:
    """Return the number that a function of NVIDIA's driver gives, or 0 if there is no driver or it fails."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    answer = ctypes.c_int()
    return answer.value if driver.cuInit(0) == 0 and driver[function](ctypes.byref(answer), *arguments) == 0 else 0


def unmet_requirement(built_for: int, driver_supports: int, capability: tuple[int, int]) -> str:
    """Return why a driver or a card cannot run the major version of CUDA that onnxruntime is built for, or ""."""
    if built_for >= 13 and (0, 0) < capability < TURING:
        return (
            f"CUDA {built_for} needs a Turing card (compute capability 7.5) or later, and this one has "
            f"{capability[0]}.{capability[1]}. Choose another GPU, or the device cpu."
        )
    if 0 < driver_supports < built_for:
        driver = f" to version {LEAST_DRIVER[built_for]} or later" if built_for in LEAST_DRIVER else ""
        return f"It needs CUDA {built_for}, and the NVIDIA driver supports {driver_supports}. Upgrade that{driver}."
    return ""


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
            raise self._failure("This build of it has no CUDA. Install onnxruntime-gpu in place of onnxruntime.")
        with redirect_stdout(StringIO()) as complaints:  # they would end up in a command's output
            onnxruntime.preload_dlls()  # the CUDA libraries that the `gpu` extra installs
        lacking = _LACKS_LIBRARIES if "Failed to load" in complaints.getvalue() else ""
        options = {"device_id": self._index, "use_tf32": int(precision == "tf32")}
        # Unasked, onnxruntime moves to the CPU when CUDA fails, both while loading and while running.
        try:
            session = onnxruntime.InferenceSession(weights, providers=[(PROVIDER, options)], enable_fallback=False)
        except Exception as error:  # its errors share no base class
            raise self._failure(lacking or _reason(error)) from error
        if PROVIDER not in session.get_providers():
            raise self._failure(lacking or "Its own message is on standard error.")
        (port,) = session.get_inputs()
        busy = Lock()  # one batch fits the device; the second stream has the next one ready

        def run(batch: Array) -> Array:
            try:
                with busy:
                    return session.run(None, {port.name: batch})[0]
            except Exception as error:
                raise self._failure(_reason(error)) from error

        size = 1 if port.shape[0] == 1 else max(VOXELS_IN_A_BATCH // prod(patch[1:]), 1)
        return fitted(Network(run, size, streams=2), patch)

    def _failure(self, symptom: str) -> CudaFailure:
        """Return the error to raise. An old driver or card is the cause of whatever symptom it gives."""
        built_for = int(import_onnxruntime().cuda_version.split(".")[0] or 0)
        major, minor = (_ask_driver("cuDeviceGetAttribute", attribute, self._index) for attribute in CAPABILITY)
        cause = unmet_requirement(built_for, _ask_driver("cuDriverGetVersion") // 1000, (major, minor))
        return CudaFailure(f"onnxruntime cannot use GPU {self._index}. {cause or symptom}")


def _reason(error: Exception) -> str:
    return f"It says: {' '.join(str(error).split())[:300]}"


def fitted(network: Network, patch: tuple[int, ...]) -> Network:
    """Return the network with its batch size halved until it fits the device's memory."""
    size = network.batch_size
    while size > 1:
        try:
            network.run(np.zeros((size, *patch), np.float32))
            break
        except CudaFailure:  # any other fault than a lack of memory comes back in the self-test
            size //= 2
    return replace(network, batch_size=size)
