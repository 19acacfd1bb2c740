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
class OpenTransfer:
    """A STOW-RS request or an association that this process is serving."""

    sender: str
    began_at: float
    is_request: bool
    series_uids: set[str] = field(default_factory=set)  # of the NAC series that it has brought so far


@dataclass(frozen=True, eq=False)
class Site:
    """What each part of a gateway or a worker is given."""

    settings: Settings
    db: Database
    folders: Folders
    job_queued: Event = field(default_factory=Event)  # wakes this process's announcer
    open_transfers: set[OpenTransfer] = field(default_factory=set)

    def low_on_disk(self, needed_mb: float = 0) -> bool:
        """Return whether writing this much would leave less than min_free_mb."""
        return self.folders.free_mb() - needed_mb < self.settings.min_free_mb


def open_site(settings: Settings) -> Site:
    """Open the data folder and the job table, and create or upgrade them if need be."""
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
