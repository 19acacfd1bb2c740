"""Where petac keeps its jobs, models and calibrations unless it is told otherwise."""

import os
from pathlib import Path

from platformdirs import user_data_path


def default_data_dir() -> Path:
    """Return PETAC_DATA_DIR, or else `petac` in the user's data directory."""
    return Path(os.environ.get("PETAC_DATA_DIR") or user_data_path("petac", appauthor=False)).expanduser()
