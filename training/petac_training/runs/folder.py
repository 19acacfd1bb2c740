"""A run on disk.

RUN/run.json       the recipe, the fitted normalisation and what was trained on
RUN/checkpoint.pt  all that is needed to resume; tensors and numbers only
RUN/best.pt        the weights with the lowest validation error
RUN/cache/         exams brought to the recipe's grid
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any

import torch

from petac_imaging.refusal import Refusal
from petac_models.patching.tiling import Tiling
from petac_training.recipe import Recipe
from petac_training.tables import from_table

RECORD, CHECKPOINT, BEST = "run.json", "checkpoint.pt", "best.pt"
_MAY_CHANGE = {"steps", "epochs", "minutes", "validate_every", "checkpoint_minutes", "mixed_precision"}


@dataclass(frozen=True)
class Record:
    recipe: Recipe  # as the user gave it
    tiling: Tiling  # with the voxel size filled in
    normalisation: dict[str, Any]  # with its fitted constants
    exams: tuple[dict[str, Any], ...]  # a summary of each training exam
    started_from: tuple[str, ...] = ()  # what the first weights had been trained on
    credits: tuple[str, ...] = ()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A kill or a full disk leaves the earlier file whole."""
    draft = path.with_name(f"{path.name}.part")
    with draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def save(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as file:
        torch.save(state, file)


def load(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise Refusal("no_checkpoint", f"{path.parent} has no {path.name} yet. Let `petac train` run for longer.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises half a dozen types for a damaged file
        raise Refusal("bad_checkpoint", f"{path} is damaged, or is not petac's. Train into a new folder.") from error


def kept_weights(run: Path) -> dict[str, Any]:
    """The `method`'s state and the `position` of the step that the recipe keeps."""
    best = read_record(run).recipe.training.keep == "best"
    return load(run / (BEST if best else CHECKPOINT))


def write_record(run: Path, record: Record) -> None:
    with replacing(run / RECORD) as file:
        file.write(json.dumps(asdict(record), indent=1).encode())


def read_record(run: Path) -> Record:
    if not (run / RECORD).is_file():
        raise Refusal(
            "no_run", f"{run} is not a training run: it has no {RECORD}. Give the -o folder of `petac train`."
        )
    return from_table(Record, json.loads((run / RECORD).read_text(encoding="utf-8")))


def resumed(run: Path, recipe: Recipe, exams: tuple[dict[str, Any], ...]) -> Record:
    """The record under which a run goes on. Its length may change and its cohort may grow, but nothing else."""
    before = read_record(run)
    old, new = _flat(before.recipe), _flat(recipe)
    if changed := sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)):
        raise Refusal("other_run", f"{run} was trained with another `{changed[0]}`. Restore it, or use a new folder.")
    if {exam["key"] for exam in before.exams} - {exam["key"] for exam in exams}:
        raise Refusal("other_run", f"{run} was trained on exams that this cohort lacks. Use a new folder.")
    return replace(before, recipe=recipe, exams=exams)


def _flat(recipe: Recipe) -> dict[str, Any]:
    tables = json.loads(json.dumps(asdict(recipe)))
    fixed = ("tiling", "normalisation", "sampling", "settings")
    flat = {f"{name}.{key}": value for name in fixed for key, value in tables[name].items()}
    flat |= {f"training.{key}": value for key, value in tables["training"].items() if key not in _MAY_CHANGE}
    return flat | {"method": recipe.method}
