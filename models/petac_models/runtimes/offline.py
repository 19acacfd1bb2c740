"""The only place that imports the two runtimes, because each reports to its maker unless it is stopped first."""

import os
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_CONVERTER = "openvino.tools.ovc"


def import_onnxruntime() -> ModuleType:
    """Import onnxruntime with its telemetry switched off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()  # on Windows, and where the host program imported it before us
    return onnxruntime


def import_openvino() -> ModuleType:
    """Import OpenVINO without its model converter, which sends an event when it is imported.

    petac does not need the converter. The calling program still gets it, at its first use of `openvino.convert_model`.
    """
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]  # its import now fails, which OpenVINO allows for
    try:
        openvino = import_module("openvino")
    finally:
        sys.modules.pop(_CONVERTER, None)
    vars(openvino)["__getattr__"] = _converter_on_demand
    return openvino


def _converter_on_demand(name: str) -> Any:
    """Supply the two attributes of `openvino` that importing the converter would have set."""
    if name == "convert_model":
        return import_module(_CONVERTER).convert_model
    if name == "tools":
        import_module(_CONVERTER)
        return sys.modules["openvino.tools"]
    raise AttributeError(f"module 'openvino' has no attribute {name!r}")
