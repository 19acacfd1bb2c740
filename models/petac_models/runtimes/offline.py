"""The only place that imports the two runtimes, because each reports to its maker unless it is stopped first."""

import os
import sys
from importlib import import_module
from types import ModuleType


def import_onnxruntime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()  # on Windows, and where the host program imported it before us
    return onnxruntime


def import_openvino() -> ModuleType:
    # Its model converter sends an event when it is imported. We do not need it, and OpenVINO does without it.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    return import_module("openvino")
