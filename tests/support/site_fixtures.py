"""Fixtures that the tests of the worker and of the gateway share."""

from contextlib import ExitStack, closing

import pytest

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
def local(make_site):
    return make_site()


@pytest.fixture
def scan(tmp_path):
    return tiny_scan(tmp_path / "scan")
