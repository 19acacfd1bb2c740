import socket

import pytest

from tests.support.browser import chromium, watched_page
from tests.support.bundles import tiny_bundle
from tests.support.gateway import Gateway


@pytest.fixture(scope="package")
def gateway(tmp_path_factory):
    """Results are held for an archive, since the site has accepted no model. Nothing is ever sent to it."""
    folder = tmp_path_factory.mktemp("web")
    tiny_bundle(
        folder / "data" / "models" / "psma",
        "psma",
        description="For <b>PSMA</b>.",
        scope={"tracers": [{"name": "PSMA", "evidence": "simulated"}]},
        figures=[{"name": "CT error", "value": 91.5, "unit": "HU", "evidence": "measured", "scans": 3}],
        trained_on="Simulated scans of 40 people.",
        limits=["Not for metal implants."],
    )
    tiny_bundle(folder / "data" / "models" / "other", "other", correction="physics")
    tiny_bundle(folder / "data" / "models" / "strict", "strict", checks={"body_area_cm2": (1000, None)})
    with socket.create_server(("127.0.0.1", 0)) as archive:
        destinations = {"pacs": {"url": f"http://127.0.0.1:{archive.getsockname()[1]}"}}
        with Gateway(folder, destinations=destinations, rules=[{"via": ["stow"], "send_to": ["pacs"]}]) as running:
            yield running


@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visitor(browser, gateway):
    with watched_page(browser, gateway.url, viewport={"width": 900, "height": 800}) as page:
        yield page


@pytest.fixture
def page(visitor, gateway):
    """Signed in, by keyboard."""
    visitor.goto("/")
    visitor.get_by_label("Token").wait_for()
    visitor.keyboard.type(gateway.token + "\n")
    visitor.get_by_role("button", name="Choose a folder").wait_for()
    return visitor
