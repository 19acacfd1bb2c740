"""One installation: its settings, its job table and its data folder."""

from dataclasses import dataclass, field
from threading import Event

from alembic.util import CommandError
from sqlalchemy.exc import OperationalError

from petac_jobs.logs import describe
from petac_jobs.settings.loading import mistake
from petac_jobs.settings.schema import Settings
from petac_jobs.store.database import Database
from petac_jobs.store.folders import Folders


@dataclass(frozen=True, eq=False)
class Site:
    settings: Settings
    db: Database
    folders: Folders
    job_queued: Event = field(default_factory=Event)  # wakes this process's announcer

    def low_on_disk(self, needed_mb: float = 0) -> bool:
        return self.folders.free_mb() - needed_mb < self.settings.min_free_mb


def open_site(settings: Settings) -> Site:
    """Create or upgrade whatever is missing."""
    folders = Folders(settings.data_dir)
    try:
        folders.create()
        if not settings.database_url and not folders.database.exists():
            folders.database.touch(mode=0o600)
    except OSError as error:
        raise mistake(f"data_dir: {error.filename}: {error.strerror}; name a folder that petac may write") from None
    db = Database(settings.database_url or f"sqlite:///{folders.database}")
    try:
        db.upgrade()
    except OperationalError as error:
        raise mistake(f"database_url: {describe(error)}; start the database, or correct the URL") from None
    except CommandError:
        raise mistake("database_url: a newer petac made these tables; upgrade, or restore a backup") from None
    return Site(settings, db, folders)
