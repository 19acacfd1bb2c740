"""The models that can be asked for by name: those shipped with petac, and those added to the data folder."""

import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from petac_imaging.drafts import draft_of, sync
from petac_imaging.refusal import Refusal
from petac_models.bundles.bundle import FILES, Bundle, read_bundle
from petac_models.data_folder import default_data_dir

SHIPPED = Path(__file__).parents[1] / "shipped"

log = logging.getLogger(__name__)


def installed(data_dir: Path | None = None) -> dict[str, Bundle]:
    """Return every usable bundle by its name. A damaged one is logged, and does not hide the others."""
    bundles = {}
    for name, folder in _folders(data_dir).items():
        try:
            bundles[name] = read_bundle(folder)
        except Refusal as refusal:
            log.warning("%s", refusal)
    return bundles


def find_installed(name: str, data_dir: Path | None = None) -> Bundle:
    """Return the installed model of this name. It takes no path, so a request cannot reach any other folder."""
    folders = _folders(data_dir)
    if name not in folders:
        known = ", ".join(folders) or "none"
        raise Refusal("unknown_model", f'No model is named "{name}" (installed: {known}). See `petac models add`.')
    return read_bundle(folders[name])


def find_bundle(name_or_folder: str | Path, data_dir: Path | None = None) -> Bundle:
    """Return an installed model, or the bundle in a folder. A name wins, so write ./NAME for such a folder."""
    is_name = isinstance(name_or_folder, str) and name_or_folder in _folders(data_dir)
    if not is_name and Path(name_or_folder).is_dir():
        return read_bundle(Path(name_or_folder))
    return find_installed(str(name_or_folder), data_dir)


def install(folder: Path, data_dir: Path | None = None, replace: bool = False) -> Bundle:
    """Copy a bundle into the data folder under its card's name. A running server never sees half of it."""
    name = read_bundle(folder).card.name
    target = _added(data_dir) / name
    if (SHIPPED / name).is_dir():
        raise Refusal("model_exists", f"{name} is the name of a model shipped with petac. Change the name in the card.")
    if target.exists() and not replace:
        raise Refusal("model_exists", f"A model named {name} is installed already. Rename this one, or use --replace.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=".") as replaced, draft_of(target) as draft:
        draft.mkdir()
        for file in FILES:
            shutil.copyfile(folder / file, draft / file)
            sync(draft / file)  # a full disk must show before the installed model is moved aside
        if target.exists():
            target.rename(Path(replaced, name))
    return read_bundle(target)


def _added(data_dir: Path | None) -> Path:
    return (data_dir or default_data_dir()) / "models"


def _folders(data_dir: Path | None) -> dict[str, Path]:
    folders: dict[str, Path] = {}
    for parent in (SHIPPED, _added(data_dir)):
        for folder in sorted(parent.glob("[!.]*/")):
            folders.setdefault(folder.name, folder)
    return folders
