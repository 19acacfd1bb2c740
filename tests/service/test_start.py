import socket
import subprocess
import sys

import psutil
import pytest

from petac_imaging.refusal import Refusal
from petac_jobs.queue.supervisor import run_worker
from petac_jobs.settings.schema import Settings
from petac_service.server import serve
from tests.support.gateway import plain_environment
from tests.support.processes import free_port


def test_a_mistake_stops_the_start_with_the_key_and_the_remedy(tmp_path):
    (tmp_path / "petac.toml").write_text("prot = 80")
    command = [sys.executable, "-m", "petac", "serve"]
    environment = plain_environment(PETAC_CONFIG=str(tmp_path / "petac.toml"))
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert (ended.returncode, ended.stderr) == (3, "Mistake in the settings. prot: no such key; did you mean port?\n")


def test_so_does_what_only_a_start_can_show(tmp_path, tiny_model):
    def refusal(**settings):
        with pytest.raises(Refusal) as refused:
            serve(Settings(**{"data_dir": tmp_path, "model": str(tiny_model)} | settings), print)
        return refused.value.message

    assert "tls_cert, tls_key: " in refusal(tls_cert=__file__, tls_key=__file__)
    assert "data_dir: " in refusal(data_dir=tiny_model / "card.json" / "data")
    said = refusal(database_url=f"postgresql://petac:secret@127.0.0.1:{free_port()}/petac")
    assert ("start the database" in said, "secret" in said) == (True, False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "a free port" in refusal(port=taken.getsockname()[1])
    with pytest.raises(Refusal, match="broker_url: a separate worker needs"):
        run_worker(Settings(data_dir=tmp_path))


def test_the_gateway_listens_on_loopback_only(embedded):
    ports = [one.laddr for one in psutil.Process(embedded.process.pid).net_connections() if one.status == "LISTEN"]
    assert sorted(ports) == sorted(
        ("127.0.0.1", part["port"]) for part in (embedded.settings, embedded.settings["dicom"])
    )
