"""One way of correcting a scan, in a process of its own: `python -m benchmarks.speed.program WAY MODEL SCAN OUT N`.

It prints, as JSON, when its first run ended and the `Timing` of the fastest of N.
"""

import json
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.speed.measuring import Timing, peak_mb

Way = Callable[[Path, Path], dict[str, float] | None]


def load(way: str, model_name: str) -> tuple[Way, str]:
    """Return a way's function and its precision. Each way imports only what a user's script would."""
    if way == "copy":
        from benchmarks.speed.plain import copy

        return copy, ""
    if way in ("torch", "onnxruntime"):
        from benchmarks.speed import baseline
        from petac_models.bundles.registry import find_bundle

        bundle = find_bundle(model_name)
        network = baseline.in_torch(bundle) if way == "torch" else baseline.in_onnxruntime(bundle)
        return lambda scan, out: baseline.run(network, bundle.card, scan, out), "f32"

    import petac
    import petac_worker.pipeline.process  # noqa: F401 (the first run would import it)
    from petac_models.model import load_model

    model = replace(load_model(model_name, "cpu", exact=way == "petac-f32"), skip_air=True)

    def run(scan: Path, out: Path) -> dict[str, float]:
        return petac.run(scan, out, model=model, override=True).results[0].report["timings_s"]

    return run, model.precision


def main(way: str, model_name: str, scan: str, out: str, repeats: str) -> None:
    run, precision = load(way, model_name)
    ends, timings = [], []
    for _ in range(int(repeats)):
        began = time.time()
        stages_s = run(Path(scan), Path(out)) or {}
        ends.append(time.time())
        timings.append(Timing(ends[-1] - began, precision, {"": peak_mb()}, stages_s))
        shutil.rmtree(out)
    print(json.dumps([ends[0], asdict(min(timings, key=lambda timing: timing.seconds))]))


if __name__ == "__main__":
    main(*sys.argv[1:])
