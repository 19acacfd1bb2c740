"""A recipe: the TOML file that says what to train and how."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from petac_imaging.refusal import Refusal
from petac_models.patching.tiling import Tiling
from petac_training.tables import at_least, from_table, mistake

RECIPES = Path(__file__).parent / "recipes"


@dataclass(frozen=True)
class Sampling:
    order: Literal["random", "tiles"] = "random"  # "tiles" sweeps one exam after another, as inference does
    jitter: tuple[int, int, int] = at_least(0, (0, 0, 0))  # voxels by which a random patch may stray from the body
    far_share: float = at_least(0, 0.0)  # of the patches may stray four times as far in the plane
    mirror: bool = False  # half of the patches, left to right


@dataclass(frozen=True)
class Schedule:
    """Training ends at the first of `steps` (or else `epochs`) and `minutes`."""

    batch: int = at_least(1)  # for each process
    steps: int | None = at_least(1, None)
    epochs: int | None = at_least(1, None)
    minutes: float | None = at_least(0, None)
    seed: int = at_least(0, 0)
    validate_every: int | None = at_least(1, None)  # steps; by default one epoch
    validation_exams: int | None = at_least(1, None)  # by default all
    keep: Literal["last", "best"] = "last"  # the weights that are exported
    checkpoint_minutes: float = at_least(0, 2.0)
    clip_gradient: float | None = at_least(0, None)
    mixed_precision: bool = True
    start_from: str | None = None  # a run, a bundle's folder or an installed bundle's name

    def __post_init__(self) -> None:
        if not (self.steps or self.epochs or self.minutes):
            raise mistake("training", "needs `steps`, `epochs` or `minutes`")


@dataclass(frozen=True)
class Recipe:
    method: str
    tiling: Tiling
    normalisation: dict[str, Any]  # the `kind` and the fields of one of petac_models', less those that are fitted
    training: Schedule
    sampling: Sampling = Sampling()
    settings: dict[str, Any] = field(default_factory=dict)  # the method's own
    card: dict[str, Any] = field(default_factory=dict)


def load_recipe(name_or_file: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """A built-in recipe or a file. Each override is a line of TOML, such as `training.batch=4`."""
    return from_table(Recipe, override(_read(str(name_or_file), Path()), overrides))


def override(table: dict[str, Any], lines: Sequence[str]) -> dict[str, Any]:
    for line in lines:
        try:
            table = merge(table, tomllib.loads(line))
        except tomllib.TOMLDecodeError as error:
            raise Refusal(
                "bad_recipe", f"`{line}` is not a setting. Write it as TOML: training.batch=4, card.name='site'."
            ) from error
    return table


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise Refusal("bad_recipe", f"{path} is not TOML in UTF-8: {error}.") from error


def _read(name_or_file: str, folder: Path, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The recipe's table, laid over that of the recipe that it `extends`."""
    built_in = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = built_in.get(name_or_file, folder / name_or_file).resolve()
    if not path.is_file():
        raise Refusal("no_recipe", f"There is no recipe {name_or_file}. Give a TOML file or {', '.join(built_in)}.")
    if path in seen:
        raise mistake("extends", f"leads back to {path.name}")
    table = read_toml(path)
    if "extends" not in table:
        return table
    return merge(_read(str(table.pop("extends")), path.parent, (*seen, path)), table)


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        old = base.get(key)
        # A table of another `kind` has other keys, so it starts afresh.
        related = isinstance(old, dict) and isinstance(value, dict) and value.get("kind") in (None, old.get("kind"))
        merged[key] = merge(base[key], value) if related else value
    return merged
