"""Fixtures that the tests of the worker and of the gateway share."""

from contextlib import ExitStack, closing
from socketserver import BaseServer

import pytest
from pynetdicom import _config

from petac_service.cstore.port import start_dicom_port
from tests.support.bundles import tiny_bundle
from tests.support.local_site import LocalSite
from tests.support.tiny_scans import tiny_scan


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny_bundle(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def make_site(tmp_path, tiny_model):
    """Keywords are settings. A second call in one test is a restart on the same data folder."""
    with ExitStack() as stack:

        def make(model=tiny_model, **settings):
            return stack.enter_context(closing(LocalSite(tmp_path / "data", model, **settings)))

        yield make


@pytest.fixture
def open_port(monkeypatch):
    """Opens the DICOM port of a LocalSite in this process, and returns its number."""
    for option in ("STORE_RECV_CHUNKED_DATASET", "LOG_HANDLER_LEVEL"):  # so that they are put back afterwards
        monkeypatch.setattr(_config, option, getattr(_config, option))
    with ExitStack() as stack:

        def start(local):
            server = stack.enter_context(start_dicom_port(local.site, None))
            stack.callback(BaseServer.shutdown, server)  # pynetdicom's own is for servers that it started itself
            return server.server_address[1]

        yield start


@pytest.fixture
def local(make_site):
    return make_site()


@pytest.fixture
def scan(tmp_path):
    return tiny_scan(tmp_path / "scan")
