"""Starting, watching and killing the programs that a test needs. All of them stay on the loopback interface."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

PATIENCE_S = 240


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"]))
    return found or pytest.skip(f"{name} is not installed")


def dcmtk(name):
    """Not pynetdicom's program of the same name, which lies beside the Python of a virtual environment."""
    return program(name, Path(program("dcmdump")).parent)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, what="the condition", patience_s=PATIENCE_S):
    """The condition's first true value."""
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


class Process:
    """A server that can be killed and started again. All that it prints goes to `log_path`."""

    stop_signal = signal.SIGTERM

    def __init__(self, command, log_path, **popen):
        self.command, self.log_path, self.popen = [str(word) for word in command], log_path, popen
        self.process = None
        self.log_start = 0

    def is_up(self):
        return True

    def start(self, wait=True):
        with self.log_path.open("ab") as log:
            self.log_start = log.tell()
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **self.popen
            )
        return self.wait_up() if wait else self

    def wait_up(self):
        def up():
            assert self.process.poll() is None, f"{self.command} ended:\n{self.log()}"
            return self.is_up()

        try:
            wait_until(up, f"{self.command} to start")
        except BaseException:
            self.kill()
            raise
        return self

    def log(self, start=0):
        return self.log_path.read_bytes()[start:].decode(errors="replace")

    def stop(self):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, self.stop_signal)
            try:
                self.process.wait(60)
            finally:
                self.kill()

    def kill(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()
