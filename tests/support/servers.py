"""Redis and PostgreSQL, as Debian installs them."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import redis

from tests.support.processes import Process, free_port, is_listening, program


class Redis(Process):
    """It saves nothing, so a kill loses every message."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", folder]
        super().__init__(command, folder / "redis.log")

    def is_up(self):
        return is_listening(self.port)

    def flush(self):
        with redis.Redis(port=self.port, host="127.0.0.1") as client:
            client.flushall()


class Postgres(Process):
    stop_signal = signal.SIGQUIT  # an immediate shutdown: the next start recovers as after a crash

    def __init__(self, folder):
        tools = Path(program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin")))).parent
        user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
        self.data = tempfile.mkdtemp(prefix="petac-postgres-")  # that user cannot enter pytest's folders
        if user:
            shutil.chown(self.data, **user)
        create = [tools / "initdb", "-D", self.data, "-U", "petac", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, cwd="/", **user)
        port = free_port()
        self.url = f"postgresql://petac@127.0.0.1:{port}/postgres"
        command = [tools / "postgres", "-D", self.data, "-h", "127.0.0.1", "-p", port, "-k", ""]
        super().__init__(command, folder / "postgres.log", cwd="/", **user)

    def is_up(self):
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.data)
