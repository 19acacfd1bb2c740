"""TOML tables into dataclasses, with each mistake named by its key."""

import dataclasses
import math
from collections.abc import Mapping
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from petac_imaging.refusal import Refusal

T = TypeVar("T")
_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", dict: "a table"}


def mistake(key: str, problem: str) -> Refusal:
    return Refusal("bad_recipe", f"The recipe's `{key}` {problem}.")


def at_least(low: float, default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field whose numbers may not lie below `low`."""
    return dataclasses.field(default=default, metadata={"low": low})


def from_table(kind: type[T], table: Any, key: str = "") -> T:
    if not isinstance(table, Mapping):
        raise mistake(key, f"must be a table, not {table!r}")
    prefix = f"{key}." if key else ""
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    for name in sorted(table.keys() - fields.keys()):
        choices = get_close_matches(name, fields, n=1) or list(fields)
        raise mistake(prefix + name, f"is not a setting. Use {' or '.join(f'`{prefix}{one}`' for one in choices)}")
    hints, values = get_type_hints(kind), {}
    for name, field in fields.items():
        if name in table:
            values[name] = _convert(hints[name], table[name], prefix + name, field.metadata.get("low", -math.inf))
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise mistake(prefix + name, "is missing")
    try:
        return kind(**values)
    except ValueError as error:
        raise mistake(key, f"is not valid: {error}") from error


def _convert(hint: Any, value: Any, key: str, low: float) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):  # only `X | None`; TOML has no null, so "none" stands for it
        inner = next(argument for argument in arguments if argument is not NoneType)
        return None if value in (None, "none") else _convert(inner, value, key, low)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return from_table(hint, value, key)
    if origin is Literal:
        if value not in arguments:
            raise mistake(key, f"must be {' or '.join(map(repr, arguments))}, not {value!r}")
        return value
    if origin is tuple:
        count = None if arguments[-1] is Ellipsis else len(arguments)
        if not isinstance(value, list | tuple) or count not in (None, len(value)):
            raise mistake(key, f"must be a list{f' of {count} values' if count else ''}, not {value!r}")
        return tuple(_convert(arguments[0], item, key, low) for item in value)
    return _plain(origin or hint, value, key, low)


def _plain(kind: Any, value: Any, key: str, low: float) -> Any:
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise mistake(key, f"must be {_WORDS[kind]}, not {value!r}")
    if kind in (int, float) and value < low:
        raise mistake(key, f"must be at least {low:g}, not {value!r}")
    return value
