"""A whole installation as plain processes, and the faults that can befall it."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

import httpx

from tests.support.archives import CStoreArchive, StowArchive
from tests.support.gateway import Gateway
from tests.support.processes import free_port
from tests.support.servers import Postgres, Redis

# Short leases and pauses, so that a run takes minutes. The attempt cap is the default.
QUIET_S = 1
HURRIED = {"lease_s": 6, "quiet_s": QUIET_S, "retry_s": 0.25}


class Installation:
    """With `workers`, the topology of docker-compose.yml. With none, one `petac serve` on SQLite."""

    def __init__(self, folder: Path, stack: ExitStack, workers: int, random: Random) -> None:
        self.random = random
        self.archives = {
            "by_stow": stack.enter_context(StowArchive()),
            "by_cstore": stack.enter_context(CStoreArchive()),
        }
        urls = {}
        if workers:
            self.redis, self.postgres = stack.enter_context(Redis(folder)), stack.enter_context(Postgres(folder))
            urls = {"broker_url": self.redis.url, "database_url": self.postgres.url}
        self.dicom_port = free_port()
        gateway = Gateway(
            folder,
            dicom={"port": self.dicom_port, "callers": {"SCANNER": "127.0.0.1"}},
            destinations={name: one.destination | {"research": True} for name, one in self.archives.items()},
            rules=[{"via": ["rest", "stow", "c-store"], "send_to": list(self.archives), "send": ["sct", "ac"]}],
            **HURRIED | urls,
        )
        self.workers = [stack.enter_context(gateway.worker()) for _ in range(workers)]
        self.gateway = stack.enter_context(gateway).wait_ready()

    def faults(self) -> list[Callable[[], None]]:
        """Return the faults of this topology. Each returns when what it broke has been started again."""
        anywhere = [self.kill_worker, self.kill_gateway, self.kill_gateway_and_workers, self.remove_destinations]
        return anywhere + ([self.kill_redis, self.flush_redis, self.restart_postgres] if self.workers else [])

    def kill_worker(self) -> None:
        """Kill a worker process. Its supervisor starts another."""
        self._aim()
        _kill(self.random.choice(self.workers or [self.gateway]).worker_pid())

    def kill_gateway(self) -> None:
        """Kill the gateway, and start it again."""
        self.gateway.kill()
        self.gateway.start()

    def kill_gateway_and_workers(self) -> None:
        """Kill all of petac, so that nobody hands a job back and its lease must run out."""
        self._aim()
        for process in self.workers or [self.gateway]:
            _kill(process.worker_pid())
            process.kill()
        self.gateway.kill()
        for worker in self.workers:
            worker.start()
        self.gateway.start()

    def remove_destinations(self) -> None:
        """Take both archives away for some seconds."""
        for archive in self.archives.values():
            archive.kill()
        self._outage()
        for archive in self.archives.values():
            archive.start()

    def kill_redis(self) -> None:
        """Kill Redis, which loses every message."""
        self.redis.kill()
        self._outage()
        self.redis.start()

    def flush_redis(self) -> None:
        """Empty Redis for two seconds."""
        for _ in range(100):  # again and again, since a message stays only for a moment
            self.redis.flush()
            time.sleep(0.02)

    def restart_postgres(self) -> None:
        """Crash PostgreSQL, and start it again after some seconds."""
        self._aim()
        self.postgres.stop()
        self._outage()
        self.postgres.start()

    def _outage(self) -> None:
        time.sleep(self.random.uniform(1, 4))

    def _aim(self) -> None:
        """Wait for some moment of a running job, if one comes soon."""
        deadline = time.monotonic() + 3 * QUIET_S  # the longest pause of a sender
        with suppress(httpx.HTTPError):
            while time.monotonic() < deadline and not self.gateway.jobs(status="running"):
                time.sleep(0.02)  # a job runs for a tenth of a second
        time.sleep(self.random.uniform(0, 0.05))


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
