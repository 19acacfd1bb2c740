"""Transactions on SQLite or PostgreSQL, with the same guarantees on both."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock

from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine, event, text
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

WAIT_S = 60
WRITE_LOCK = int.from_bytes(b"petac")


class Database:
    """The connections to the job table."""

    def __init__(self, url: str) -> None:
        self._sqlite = url.startswith("sqlite")
        # A frozen machine must not keep the write lock, and a silent server must not hang its clients.
        postgres = {
            "connect_timeout": 5,
            "tcp_user_timeout": WAIT_S * 1000,
            "options": f"-c idle_in_transaction_session_timeout={WAIT_S}s",
        }
        self.engine = create_engine(
            url,
            connect_args={"timeout": WAIT_S} if self._sqlite else postgres,
            pool_pre_ping=not self._sqlite,
            max_overflow=20,
            hide_parameters=True,
        )
        if self._sqlite:
            event.listen(self.engine, "connect", lambda connection, _: connection.execute("PRAGMA secure_delete=ON"))
        self._begin = "BEGIN IMMEDIATE" if self._sqlite else f"SELECT pg_advisory_xact_lock({WRITE_LOCK})"
        self._turn = Lock()  # waiting writers then hold no connection, and do not sleep in SQLite's busy handler

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Yield a session for reading, which never waits for a writer."""
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Yield a session whose changes are committed, and synced to disk, at the end of the block.

        The whole installation has one writer at a time, so it is safe to read a row and then change it.
        """
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            session.execute(text(self._begin))
            yield session

    def overwrite_deleted(self) -> None:
        """Empty SQLite's write-ahead log, which still holds the former content of changed rows."""
        if self._sqlite:
            # On a full disk this may fail. The log is then overwritten in the course of later writes.
            with self._turn, self.engine.connect() as connection, suppress(OperationalError):
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        """Close every connection."""
        self.engine.dispose()

    def upgrade(self) -> None:
        """Create the tables, or bring them to this version's form."""
        if self._sqlite:
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # readers never wait for the writer
        config = Config()
        config.set_main_option("script_location", f"{__package__}:migrations")
        with self.write() as session:
            config.attributes["connection"] = session.connection()
            command.upgrade(config, "head")
