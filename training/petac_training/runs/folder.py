"""A run on disk.

RUN/run.json       the recipe, the fitted normalisation and what was trained on
RUN/checkpoint.pt  all that is needed to resume; tensors and numbers only
RUN/best.pt        the weights with the lowest validation error
RUN/cache/         exams brought to the recipe's grid
RUN/curves/        TensorBoard's events
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from petac_imaging.drafts import DRAFT_PREFIX, draft_of
from petac_imaging.refusal import Refusal
from petac_models.patching.tiling import Tiling
from petac_training.recipe import Recipe

RECORD, CHECKPOINT, BEST = "run.json", "checkpoint.pt", "best.pt"
_MAY_CHANGE = {"steps", "epochs", "minutes", "validate_every", "checkpoint_minutes", "mixed_precision"}


@dataclass(frozen=True)
class RunRecord:
    """The content of run.json."""

    recipe: Recipe  # as the user gave it
    tiling: Tiling  # with the voxel size filled in
    normalisation: dict[str, Any]  # with its fitted constants
    exams: tuple[dict[str, Any], ...]  # a summary of each training exam
    started_from: tuple[str, ...] = ()  # what the first weights had been trained on
    credits: tuple[str, ...] = ()
    inherited: dict[str, Any] = field(default_factory=dict)  # the limits on the first weights' card, as a [card] table


@contextmanager
def lock_run(run: Path) -> Iterator[None]:
    """Create the run's folder and lock it, since two trainings would overwrite each other's checkpoints."""
    run.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(run / "lock", blocking=False):
            for draft in run.glob(f"{DRAFT_PREFIX}*"):  # a training that was killed while saving leaves one
                if draft.is_file():
                    draft.unlink()
            yield
    except Timeout as error:
        raise Refusal("run_in_use", f"Another training is writing to {run}. Stop it, or use a new folder.") from error


def save(path: Path, state: dict[str, Any]) -> None:
    """Write a checkpoint. A kill or a full disk leaves the earlier one whole."""
    # Through a Python file, a full disk raises OSError. torch's own writer also rejects a name that begins with a dot.
    with draft_of(path) as draft, draft.open("wb") as file:
        torch.save(state, file)


def load(path: Path) -> dict[str, Any]:
    """Read a checkpoint onto the CPU, without running any code from it."""
    if not path.is_file():
        raise Refusal("no_checkpoint", f"{path.parent} has no {path.name} yet. Let `petac train` run for longer.")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        # Version 0.3.0 stored the discriminators' weights under "judge" and "judges".
        return state | {"method": {re.sub("^judge", "discriminator", k): v for k, v in state["method"].items()}}
    except Exception as error:  # torch raises half a dozen types for a damaged file
        raise Refusal("bad_checkpoint", f"{path} is damaged, or is not petac's. Train into a new folder.") from error


def load_weights(method: torch.nn.Module, state: dict[str, Any]) -> None:
    """Put a checkpoint's weights into the method that its recipe has just built.

    A layer that starts at zero changes nothing, so the network may have gained one since the checkpoint was written.
    """
    zeros = {name: weight for name, weight in method.named_parameters() if not weight.any()}
    try:
        method.load_state_dict(zeros | state["method"])
    except RuntimeError as error:
        raise Refusal(
            "other_network",
            "The run's checkpoint does not fit the network that its recipe now builds. "
            "Use the version of petac that trained it, or train into a new folder.",
        ) from error


def kept_weights(run: Path) -> dict[str, Any]:
    """Read the `method`'s weights and the `position` of the step that `training.keep` selects."""
    best = read_record(run).recipe.training.keep == "best"
    return load(run / (BEST if best else CHECKPOINT))


def write_record(run: Path, record: RunRecord) -> None:
    """Write run.json."""
    with draft_of(run / RECORD) as draft:
        draft.write_text(json.dumps(asdict(record), indent=1), encoding="utf-8")


def read_record(run: Path) -> RunRecord:
    """Read and check run.json."""
    if not (run / RECORD).is_file():
        raise Refusal(
            "no_run", f"{run} is not a training run: it has no {RECORD}. Give the -o folder of `petac train`."
        )
    try:
        return TypeAdapter(RunRecord).validate_json((run / RECORD).read_bytes(), extra="forbid")
    except ValidationError as error:
        raise Refusal(
            "bad_checkpoint", f"{run / RECORD} is damaged, or is from a newer petac. Train into a new folder."
        ) from error


def resumed_record(run: Path, recipe: Recipe, exams: tuple[dict[str, Any], ...]) -> RunRecord:
    """Return the record under which a run goes on. Its length may change and its cohort may grow, but nothing else."""
    before = read_record(run)
    old, new = _fixed_values(before.recipe), _fixed_values(recipe)
    if changed := sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)):
        key = changed[0]
        was = json.dumps(old[key]) if old.get(key) is not None else '"none"'
        raise Refusal("other_run", f"{run} was trained with another `{key}`: {was}. Restore it, or use a new folder.")
    if {exam["key"] for exam in before.exams} - {exam["key"] for exam in exams}:
        raise Refusal("other_run", f"{run} was trained on exams that this cohort lacks. Use a new folder.")
    return replace(before, recipe=recipe, exams=exams)


def _fixed_values(recipe: Recipe) -> dict[str, Any]:
    """Return the values that must stay the same when a run is resumed, by their dotted keys."""
    tables = json.loads(json.dumps(asdict(recipe)))
    fixed = ("tiling", "normalisation", "sampling", "settings")
    flat = {f"{name}.{key}": value for name in fixed for key, value in tables[name].items()}
    flat |= {f"training.{key}": value for key, value in tables["training"].items() if key not in _MAY_CHANGE}
    return flat | {"method": recipe.method}
