"""Reading the settings, and saying what is wrong with them."""

import os
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from petac_imaging.refusal import Refusal
from petac_jobs.settings.schema import Destination, DicomPort, Rule, Settings

PATH_KEYS = {"data_dir", "tls_cert", "tls_key", "tls_ca"}
SECTIONS: dict[object, Any] = {"dicom": DicomPort, "destinations": Destination, "rules": Rule}


class _Variables(Settings, BaseSettings):
    """Only tells pydantic-settings which PETAC_* variables there are."""

    model_config = SettingsConfigDict(env_prefix="PETAC_", env_nested_delimiter="__", env_ignore_empty=True)


def mistake(problem: str) -> Refusal:
    """Return the refusal for a mistake in the settings."""
    return Refusal("bad_settings", f"Mistake in the settings. {_ended(problem)}")


def load_settings(file: Path | None = None, **options: object) -> Settings:
    """Read the settings. Command-line `options` win over PETAC_* variables, and those over the TOML file."""
    if file is None and os.environ.get("PETAC_CONFIG"):
        file = Path(os.environ["PETAC_CONFIG"])
    given = {key: value for key, value in options.items() if value is not None}
    try:
        variables = EnvSettingsSource(_Variables)
        return Settings.model_validate(_merged(_read(file) if file else {}, variables() | given))
    except SettingsError as error:
        raise mistake(f"{error}: write that PETAC_ variable as JSON, or move it to the settings file") from None
    except ValidationError as error:
        raise mistake(" ".join(_ended(_explain(each)) for each in error.errors())) from None


def _ended(sentence: str) -> str:
    return sentence if sentence.endswith((".", "?")) else f"{sentence}."


def _read(file: Path) -> dict[str, Any]:
    try:
        return _anchored(tomllib.loads(file.read_text(encoding="utf-8-sig")), file.absolute().parent)
    except OSError as error:
        raise mistake(f"{file}: {error.strerror}; correct --config or PETAC_CONFIG") from None
    except UnicodeDecodeError:
        raise mistake(f"{file} is not UTF-8, which TOML requires; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise mistake(f'{file} is not valid TOML: {error}; write each line as key = "text" or key = 12') from None


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    """Make the file's paths count from its folder, so that it does not matter where a service is started."""
    if isinstance(value, dict):
        return {name: _anchored(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    if isinstance(value, str) and (key in PATH_KEYS or (key == "model" and "/" in value)):
        return str(folder / Path(value).expanduser())
    return value


def _merged(low: Any, high: Any) -> Any:
    if isinstance(low, Mapping) and isinstance(high, Mapping):
        return dict(low) | {key: _merged(low.get(key), value) for key, value in high.items()}
    return high


def _explain(error: ErrorDetails) -> str:
    """Return the key and the remedy, but never the value, which may be a password."""
    place = [part for part in error["loc"] if part != "[key]"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    remedy = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        name, section = str(place[-1]), SECTIONS.get(place[0], Settings)
        known = [one.rstrip("_") for one in (section if len(place) > 1 else Settings).model_fields]
        if name in Settings.model_fields:
            remedy = "this key belongs at the top of the file, above the first [section]"
        elif close := get_close_matches(name.lower(), known, 1):
            remedy = f"no such key; did you mean {close[0]}?"
        else:
            remedy = f"no such key; remove it, or use one of {', '.join(known)}"
    elif error["type"] == "list_type" and place == ["rules"]:
        remedy = "start each rule with [[rules]], in double brackets"
    elif error["type"] == "list_type":
        remedy = 'write a list, such as ["name"]'
    elif error["type"] in ("model_type", "dict_type") and place[0] == "destinations":
        remedy = "start each destination with [destinations.NAME]"
    elif error["type"] == "ip_any_network" or (error["type"] == "dict_type" and place[-1] == "callers"):
        remedy = 'give each caller an address or a network, such as callers = { SCANNER1 = "10.0.0.0/24" }'
    elif error["type"] == "path_not_file":
        remedy = f"there is no file {error['input']}; correct the path"
    return f"{key}: {remedy}" if key else remedy
