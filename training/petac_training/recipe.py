"""A recipe: the TOML file that says what to train and how. pydantic checks it, and each error names its key."""

import dataclasses
import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from petac_imaging.refusal import Refusal
from petac_models.patching.tiling import Tiling

T = TypeVar("T")
RECIPES = Path(__file__).parent / "recipes"

_STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
# What a value must be, in TOML's words, for each type of pydantic's errors.
_WANTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a number",
    "bool_type": "true or false",
    "string_type": "text in quotes",
    "dict_type": "a table",
    "dataclass_type": "a table",
    "tuple_type": "a list",
    "too_long": "a list of {max_length} values",
    "literal_error": "{expected}",
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than_equal": "at most {le:g}",
}


@dataclass(frozen=True)
class Sampling:
    """How training patches are chosen and augmented."""

    order: Literal["random", "tiles"] = "random"  # "tiles" sweeps one exam after another, as inference does
    # A random patch may stray from the body by this many voxels.
    jitter: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 0, 0)
    far_share: NonNegativeFloat = 0.0  # this share of them may stray four times as far in the plane
    mirror: bool = False  # mirror half of the patches, left to right
    gain: Annotated[float, Field(ge=1)] = 1.0  # a patch's activity is multiplied or divided by up to this


@dataclass(frozen=True)
class Schedule:
    """The recipe's [training] table. Training ends at the first of `steps` (or else `epochs`) and `minutes`."""

    batch: PositiveInt  # for each process
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    minutes: NonNegativeFloat | None = None
    seed: NonNegativeInt = 0
    validate_every: PositiveInt | None = None  # in steps; by default one epoch
    validation_exams: PositiveInt | None = None  # by default all
    keep: Literal["last", "best"] = "last"  # the weights that are exported
    checkpoint_minutes: NonNegativeFloat = 2.0
    clip_gradient: NonNegativeFloat | None = None
    mixed_precision: bool = True
    start_from: str | None = None  # a run, a bundle's folder or an installed bundle's name

    def __post_init__(self) -> None:
        if not (self.steps or self.epochs or self.minutes):
            raise ValueError("it needs `steps`, `epochs` or `minutes`")


@dataclass(frozen=True)
class Recipe:
    method: str
    tiling: Tiling
    normalisation: dict[str, Any]  # the `kind` and the fields of a `Normalisation`, less those that are fitted
    training: Schedule
    sampling: Sampling = Sampling()
    settings: dict[str, Any] = field(default_factory=dict)  # the method checks these
    card: dict[str, Any] = field(default_factory=dict)  # export checks this


def load_recipe(name_or_file: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Read and check a built-in recipe or a file. Each override is a line of TOML, such as `training.batch=4`."""
    return from_table(Recipe, override(_read(str(name_or_file), Path()), overrides))


def _read(name_or_file: str, folder: Path, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the recipe's table, laid over that of the recipe that it `extends`."""
    built_in = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = built_in.get(name_or_file, folder / name_or_file).resolve()
    if not path.is_file():
        raise Refusal("no_recipe", f"There is no recipe {name_or_file}. Give a TOML file or {', '.join(built_in)}.")
    if path in seen:
        raise recipe_error("extends", f"leads back to {path.name}")
    table = read_toml(path)
    if "extends" not in table:
        return table
    return merge(_read(str(table.pop("extends")), path.parent, (*seen, path)), table)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, with or without a byte order mark."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise Refusal("bad_recipe", f"{path} is not TOML in UTF-8: {error}.") from error


def override(table: dict[str, Any], lines: Sequence[str]) -> dict[str, Any]:
    """Lay each line of TOML over the table."""
    for line in lines:
        try:
            table = merge(table, tomllib.loads(line))
        except tomllib.TOMLDecodeError as error:
            raise Refusal(
                "bad_recipe", f"`{line}` is not a setting. Write it as TOML: training.batch=4, card.name='site'."
            ) from error
    return table


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Lay `changes` over `base`. Tables are merged key by key, and any other value is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        old = base.get(key)
        # A table of another `kind` has other keys, so it starts afresh.
        related = isinstance(old, dict) and isinstance(value, dict) and value.get("kind") in (None, old.get("kind"))
        merged[key] = merge(base[key], value) if related else value
    return merged


def with_nulls(value: Any) -> Any:
    """Replace each "none" by None, at any depth, since TOML has no null."""
    if isinstance(value, dict):
        return {key: with_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_nulls(item) for item in value]
    return None if value == "none" else value


def from_table(kind: type[T], table: dict[str, Any], key: str = "") -> T:
    """Build the dataclass `kind` from the recipe's table at `key`, or refuse the first wrong value."""
    # pydantic applies a configuration to a plain dataclass only inside another type. It takes tables for dataclasses
    # and lists for tuples, while strict about all else, only from JSON.
    adapter = TypeAdapter(list[kind], config=_STRICT)  # type: ignore[valid-type]
    try:
        return adapter.validate_json(json.dumps([with_nulls(table)], default=str))[0]
    except ValidationError as error:
        # A misspelt key comes first, since it also explains why the right one is missing.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "unexpected_keyword_argument")
        raise _explained(fault, kind, [key] if key else []) from error


def _explained(fault: Mapping[str, Any], kind: type, prefix: list[str]) -> Refusal:
    """Turn one of pydantic's errors into a sentence with the key, the value and the remedy."""
    names = [part for part in fault["loc"] if isinstance(part, str)]
    key, value = ".".join(prefix + names), "none" if fault["input"] is None else fault["input"]
    match fault["type"]:
        case "unexpected_keyword_argument":
            for name in names[:-1]:
                kind = get_type_hints(kind)[name]
            known = [field.name for field in dataclasses.fields(kind)]
            choices = [
                ".".join([*prefix, *names[:-1], name]) for name in get_close_matches(names[-1], known, 1) or known
            ]
            return recipe_error(key, f"is not a setting. Use {' or '.join(f'`{choice}`' for choice in choices)}")
        case "missing" if isinstance(fault["loc"][-1], int):  # only triples are of a fixed length
            return recipe_error(key, f"must be a list of 3 values, not {value!r}")
        case "missing":
            return recipe_error(key, "is missing")
        case "value_error":
            return recipe_error(key, f"is not valid: {fault['ctx']['error']}")
        case known_type if known_type in _WANTED:
            return recipe_error(key, f"must be {_WANTED[known_type].format(**fault.get('ctx', {}))}, not {value!r}")
    return recipe_error(key, f"cannot be {value!r}: {fault['msg']}")


def recipe_error(key: str, problem: str) -> Refusal:
    """Return the refusal for a problem with one key of a recipe."""
    return Refusal("bad_recipe", f"The recipe's `{key}` {problem}.")
