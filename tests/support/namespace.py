"""A network of a test's own, with nothing in it but a loopback interface.

Debian's Orthanc listens on every interface whatever its settings, so it runs only here. Run as a script, this file
holds the namespace open and relays Unix sockets to ports inside it.
"""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import httpx

from tests.support.processes import Process, program


class Namespace(Process):
    def __init__(self, folder, ports):
        self.sockets = Path(tempfile.mkdtemp())  # a socket's path must be short
        self.ports = ports
        program("ip")
        command = [program("unshare"), "--map-root-user", "--net", sys.executable, "-m", __name__, self.sockets, *ports]
        super().__init__(command, folder / "namespace.log", cwd=Path(__file__).parents[2])

    def is_up(self):
        return all((self.sockets / str(port)).exists() for port in self.ports)

    @property
    def prefix(self):
        """Put before a command to run it inside."""
        return [program("nsenter"), f"--target={self.process.pid}", "--user", "--net", "--preserve-credentials"]

    def http(self, port):
        """The options for an httpx client that reaches a port inside."""
        return {"transport": httpx.HTTPTransport(uds=str(self.sockets / str(port)))}

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.sockets)


async def _copy(reader, writer):
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()


async def _relay(port, reader, writer):
    try:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
    except OSError:
        writer.close()


async def _hold(sockets, *ports):
    subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
    servers = [await asyncio.start_unix_server(partial(_relay, int(port)), f"{sockets}/{port}") for port in ports]
    await servers[0].serve_forever()


if __name__ == "__main__":
    asyncio.run(_hold(*sys.argv[1:]))
