import pytest

from tests.support.archives import CStoreArchive
from tests.support.gateway import Gateway
from tests.support.processes import free_port
from tests.support.site_fixtures import local, make_site, open_port, scan, tiny_model

__all__ = ["local", "make_site", "open_port", "scan", "tiny_model"]


@pytest.fixture(scope="package")
def research_archive():
    with CStoreArchive() as archive:
        yield archive


@pytest.fixture(scope="package")
def embedded(tmp_path_factory, tiny_model, research_archive):
    """One `petac serve` for all the tests that leave it as they found it. Each sends series of its own."""
    with Gateway(
        tmp_path_factory.mktemp("embedded"),
        model=tiny_model,
        dicom={"port": free_port(), "callers": {"SCANNER": "127.0.0.1", "ELSEWHERE": "127.0.0.2"}},
        destinations={"research": research_archive.destination | {"research": True}},
        rules=[{"sender": "SCANNER", "send_to": ["research"]}],
    ) as gateway:
        yield gateway
