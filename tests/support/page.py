"""The web page of a LocalSite, whose worker and deliveries a test runs step by step, and what a user does on it."""

import socket
from contextlib import contextmanager
from functools import cache
from threading import Thread

import uvicorn

from tests.support.browser import watched_page
from tests.support.gateway import TOKEN

PHONE = {"width": 360, "height": 700}
LOST = "ERR_INTERNET_DISCONNECTED"


class _Server:
    """One for all tests, so that they share the child process that prepares the viewer's images."""

    def __init__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url, self.app = f"http://127.0.0.1:{listener.getsockname()[1]}", None
        config = uvicorn.Config(self, interface="asgi3", log_config=None, access_log=False, lifespan="off")
        Thread(target=uvicorn.Server(config).run, args=[[listener]], daemon=True).start()

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)


_server = cache(_Server)


def serve(local):
    """Put the site's application on loopback in place of the one before, and return its address."""
    _server().app = local.app
    return _server().url


@contextmanager
def page_of(browser, local, **options):
    """A page that is signed in, and has loaded nothing yet."""
    with watched_page(browser, serve(local), **options) as page:
        page.request.post("/v1/session", headers={"Authorization": f"Bearer {TOKEN}"})
        page.add_init_script("localStorage['petac-signed-in'] = 'yes'")
        yield page


def choose(page, files, button="Choose files"):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button).press("Enter")
    chooser.value.set_files(files)


def drop(page, *paths):
    """A drop from the desktop, as the browser itself delivers it."""
    box = page.get_by_role("group", name="Send scans").bounding_box()
    event = {
        "x": box["x"] + 20,
        "y": box["y"] + 20,
        "data": {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1},
    }
    session = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", event | {"type": step})


def fits_the_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def forgive(page, text):
    """Drop the browser's own lines about requests that the test has caused on purpose."""
    page.faults[:] = [fault for fault in page.faults if text not in fault]
