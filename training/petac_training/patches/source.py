"""One exam, ready to give patches: on the model's grid, measured once, and read by memory map."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from petac_imaging.resample import resample
from petac_imaging.volume import AIR_HU, Array, Unit, Volume
from petac_models.patching.channels import Channel
from petac_models.patching.hints import with_hints
from petac_models.patching.normalisation import Curve
from petac_models.patching.tiling import Shape, Tiling, cut
from petac_training.cohort import Exam, read_exam, write_exam

STORED = {"nac": "nac", "ac": "ac", "ct": "ct", "sct": "ct", "pet": "ac"}  # the array behind each part of a batch


@dataclass(frozen=True)
class PatchSource:
    exam: Exam
    window: tuple[Shape, Shape]  # the first index and the shape of the box that patches are drawn from
    curve: Curve
    factors: Mapping[str, float]  # on the stored values, for "input" and for each part that the method needs
    channels: tuple[Channel, ...]
    hints: tuple[float, ...]

    def patch(self, start: Shape, shape: Shape) -> dict[str, Array]:
        """Cut one patch, and return each part of a `Batch` for it."""
        names = {"nac", *(STORED[part] for part in self.factors if part != "input")}
        stored = {name: cut(self.exam.array(name), start, shape, AIR_HU if name == "ct" else 0.0) for name in names}
        parts = {part: np.asarray(stored[STORED.get(part, "nac")]) * factor for part, factor in self.factors.items()}
        parts |= {
            channel.name: channel.encode(parts[channel.name]) for channel in self.channels if channel.name in parts
        }
        image = with_hints(self.curve(parts["input"])[None, None], self.hints)[0]
        return parts | {"input": image, "seen": self._seen(start, shape, "ct" in names)}

    def brighter(self, gain: float) -> "PatchSource":
        """Return this exam with its activity multiplied by `gain`, and its normalisation as it was."""
        factors = {part: factor * (1 if STORED.get(part) == "ct" else gain) for part, factor in self.factors.items()}
        return replace(self, factors=factors)

    def _seen(self, start: Shape, shape: Shape, by_ct: bool) -> Array:
        if by_ct and "ct_seen" in self.exam.units:
            return cut(self.exam.array("ct_seen"), start, shape)
        # Beside the image there is air. Beyond its ends the patient goes on, unseen.
        slices = np.arange(start[0], start[0] + shape[0])
        inside = (slices >= 0) & (slices < self.exam.grid.shape[0])
        return np.broadcast_to(inside.astype(np.float32)[:, None, None], shape)


def exam_key(exam: Exam) -> str:
    """Return a digest of the exam's content, by which a resumed run knows it even if the cohort was moved."""
    nac = exam.array("nac")
    return hashlib.sha256((exam.folder / "exam.json").read_bytes() + nac[len(nac) // 2].tobytes()).hexdigest()[:24]


def on_model_grid(exam: Exam, tiling: Tiling, cache: Path) -> Exam:
    """Return the exam itself if it is on that grid already, or else a resampled copy in the cache."""
    grid = tiling.grid_for(exam.grid)
    corners = np.array([(0, 0, 0), grid.shape])
    if grid.shape == exam.grid.shape and np.allclose(exam.grid.index(grid.position_mm(corners)), corners, atol=1e-3):
        return exam
    folder = cache / exam_key(exam)
    if not (folder / "exam.json").is_file() or read_exam(folder).grid != grid:
        units = {name: unit for name, unit in exam.units.items() if name in {"ct_seen", *STORED.values()}}
        arrays = {name: resample(exam.volume(name), grid).array for name in units}
        write_exam(replace(exam, folder=folder, grid=grid, units=units), arrays)
    return read_exam(folder)


def suv_factor(exam: Exam, name: str) -> float | None:
    """Return the SUV of one stored unit, or None. Only the NAC may be in proportional units, as "scanner SUV"."""
    if exam.units[name] is Unit.SUV_BW:
        return 1.0
    return exam.facts.suv_factor if name == "nac" or exam.units[name] is Unit.BQ_PER_ML else None


def scaled_nac(exam: Exam, in_suv: bool) -> tuple[Volume, float]:
    """Return the NAC on the scale that its normalisation takes, and the factor that brought it there."""
    nac, factor = exam.volume("nac"), (suv_factor(exam, "nac") if in_suv else None) or 1.0
    return nac.with_array(nac.array * factor), factor
