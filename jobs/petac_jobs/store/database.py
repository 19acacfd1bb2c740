"""Transactions on SQLite or PostgreSQL, with the same guarantees on both."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection, create_engine, event, text
from sqlalchemy.orm import Session

WAIT_S = 60
WRITE_LOCK = int.from_bytes(b"petac")


class Database:
    def __init__(self, url: str) -> None:
        self._sqlite = url.startswith("sqlite")
        # A frozen machine must not keep the write lock, and a silent server must not hang its clients.
        postgres = {
            "connect_timeout": 5,
            "tcp_user_timeout": WAIT_S * 1000,
            "options": f"-c idle_in_transaction_session_timeout={WAIT_S}s",
        }
        engine = partial(
            create_engine,
            url,
            connect_args={"timeout": WAIT_S} if self._sqlite else postgres,
            pool_pre_ping=not self._sqlite,
            max_overflow=20,
            hide_parameters=True,
        )
        self.engine = engine()
        self._unsynced = engine(pool_size=1) if self._sqlite else self.engine
        if self._sqlite:  # which cannot change this within a transaction. With its WAL, a lost commit is all the harm.
            event.listen(self._unsynced, "connect", lambda link, _: link.execute("PRAGMA synchronous=NORMAL"))
        self._begin = "BEGIN IMMEDIATE" if self._sqlite else f"SELECT pg_advisory_xact_lock({WRITE_LOCK})"
        self._turn = Lock()  # waiting writers then hold no connection, and do not sleep in SQLite's busy handler

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One writer at a time in the whole installation, so that reading a row and then changing it is safe.

        A job needs a handful of writes, of milliseconds each. The commit is synced to disk.
        """
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            session.execute(text(self._begin))
            yield session

    @contextmanager
    def write_unsynced(self) -> Iterator[Connection]:
        """The same turn, for what may be lost in a power cut. Any later synced commit keeps this one too."""
        with self._turn, self._unsynced.begin() as connection:
            connection.exec_driver_sql(self._begin)
            if not self._sqlite:
                connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
            yield connection

    def close(self) -> None:
        self.engine.dispose()
        self._unsynced.dispose()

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
