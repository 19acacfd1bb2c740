"""From the arguments of the Python API to the pipeline's scans and options."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from petac_imaging.dicom import Series, Supplied
from petac_imaging.progress import Progress
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Volume
from petac_worker.pipeline.inputs import Inputs, gather, read_table
from petac_worker.pipeline.options import Options
from petac_worker.pipeline.scans import Scan, unit_named


def scans_in(inputs: Any, series: str | None, supplied: Supplied, units: str | None, progress: Progress) -> Inputs:
    """Find the scans in a path, a scan, a volume or a SimpleITK image, or in several of those."""
    is_one = isinstance(inputs, str) or _is_sitk(inputs) or hasattr(inputs, "dtype") or not isinstance(inputs, Iterable)
    several = [inputs] if is_one else list(inputs)
    given = [_converted(one, units) for one in several]
    units_are_spent = any(map(_is_sitk, several)) and not any(isinstance(one, Path) for one in given)
    return gather(given, series, supplied, None if units_are_spent else units, progress)


def only_scan(inputs: Any, series: str | None, supplied: Supplied, units: str | None, progress: Progress) -> Scan:
    """Return the one scan in an input, and refuse several."""
    scans = scans_in(inputs, series, supplied, units, progress).scans
    if len(scans) > 1:
        raise Refusal(
            "several_series",
            f"The input holds {len(scans)} scans. Choose one, as from petac.list_series, or use petac.run.",
        )
    return scans[0]


def options_of(
    outputs: str | Sequence[str] | None, table: str | PathLike[str] | Series | None, progress: Progress, **others: Any
) -> Options:
    """Return the options, with the outputs as a tuple and the table measured from its CT."""
    names = outputs.split(",") if isinstance(outputs, str) else outputs
    options = Options(outputs=None if names is None else tuple(name.strip() for name in names), **others)
    if table is None:
        return options
    return replace(options, table=read_table(Path(table) if isinstance(table, str | PathLike) else table, progress))


def _converted(one: Any, units: str | None) -> Path | Scan | Volume:
    if isinstance(one, str | PathLike):
        return Path(one)
    if isinstance(one, Volume | Scan):
        return one
    if _is_sitk(one):
        from petac_imaging.simpleitk import from_sitk

        return from_sitk(one, unit_named(units))
    raise TypeError(
        f"petac takes a path, a scan, a volume or a SimpleITK image, not {type(one).__name__}. "
        "A bare array has no voxel size or orientation: put it in a SimpleITK image that has them."
    )


def _is_sitk(value: object) -> bool:
    """Tell a SimpleITK image without importing that library, which is slow."""
    return "SimpleITK" in sys.modules and isinstance(value, sys.modules["SimpleITK"].Image)
