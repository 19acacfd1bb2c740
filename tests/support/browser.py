"""Debian's Chromium, driven by Playwright, and exams to drop on the page."""

from contextlib import contextmanager

import numpy as np
from playwright.sync_api import expect, sync_playwright

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.volume import Grid, Unit, Volume
from tests.support.processes import PATIENCE_S, program

SUV_FACTOR = 4e-4
GRID = Grid((12, 32, 40), (10, 10, 10), (-195, -155, 0))
LESION = (8, 12, 27)  # in front, on the patient's left: x 75, y -35, z 80 mm


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        # Without a GPU, Chromium would emulate one, which is much slower than drawing directly.
        options = ["--disable-gpu", "--disable-software-rasterizer"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=options)


@contextmanager
def watched_page(browser, url, **options):
    """A page that may write nothing to its console as an error, and ask nothing of any other address."""
    with browser.new_context(base_url=url, **options) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        page = context.new_page()
        page.faults = []
        page.on("console", lambda message: message.type == "error" and page.faults.append(message.text))
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("request", lambda asked: asked.url.startswith((url, "data:")) or page.faults.append(asked.url))
        yield page
        assert page.faults == []


def write_exam(folder, exam, kinds=("nac",), unit=Unit.BQ_PER_ML, **options):
    """A block of 1,000 with a lesion of 9,000. The tiny model doubles that; the reference is 2.5 times it."""
    nac = np.zeros(GRID.shape, np.float32)
    nac[:, 6:26, 6:34] = 1000
    nac[LESION] = 9000
    volumes = {
        "nac": Volume(nac, GRID, unit),
        "ac": Volume(2.5 * nac, GRID, Unit.BQ_PER_ML),
        "ct": Volume(np.float32(np.where(nac > 0, 40, -1000)), GRID, Unit.HU),
    }
    return {
        kind: write_phantom_series(volumes[kind], folder / kind, kind, exam=exam, suv_factor=SUV_FACTOR, **options)
        for kind in kinds
    }
