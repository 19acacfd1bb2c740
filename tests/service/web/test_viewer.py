"""The viewer, held against numpy on a scan that is stored feet first and prone, and that no flip maps onto itself."""

import base64
import io
import re
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from PIL import Image
from playwright.sync_api import expect

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.resample import resample
from petac_imaging.volume import Unit, Volume
from tests.support.asymmetric import grid_around
from tests.support.browser import SUV_FACTOR, watched_page, write_exam
from tests.support.gateway import zipped
from tests.support.page import LOST, PHONE, forgive
from tests.support.processes import wait_until
from tests.support.studies import tiny_study

GRID = grid_around((0, 0, 0), (21, 37, 49), (8.0, 6.0, 5.0))
POINTS_MM = GRID.position_mm(np.moveaxis(np.indices(GRID.shape), 0, -1))
HOTTEST_MM = (55, -42, 40)  # to the patient's left, in front and towards the head
# Each lesion's place, its NAC value, and the reference over petac's PET there.
LESIONS = [(HOTTEST_MM, 20000, 1.1), ((-50, 36, -32), 8000, 1.25), ((0, 36, 32), 9000, 0.625)]
WIDE = {"width": 1700, "height": 900}


def send(gateway, files):
    reply = gateway.client.post("/v1/batches", content=zipped(files), headers={"Content-Type": "application/zip"})
    (job,) = [series["job_id"] for series in reply.raise_for_status().json()["series"] if series["job_id"]]
    assert gateway.finished(job)["status"] == "succeeded"
    return job


def delivered(gateway, job, name):
    """A series of the download, read with pydicom: each voxel's position and value."""
    result, points, values = gateway.result(job), [], []
    for one in (pydicom.dcmread(result.open(file)) for file in result.namelist() if file.startswith(f"{name}/")):
        across, down = np.reshape(one.ImageOrientationPatient, (2, 3)).astype(float)
        rows, columns = np.indices((one.Rows, one.Columns)).reshape(2, -1, 1)
        offsets = rows * down * float(one.PixelSpacing[0]) + columns * across * float(one.PixelSpacing[1])
        points.append(np.array(one.ImagePositionPatient, float) + offsets)
        values.append(one.pixel_array.ravel() * float(one.RescaleSlope) + float(one.RescaleIntercept))
    return np.concatenate(points), np.concatenate(values)


@pytest.fixture(scope="module")
def exam(gateway, tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    body = (np.abs(POINTS_MM) < (100, 85, 100)).all(-1)
    nac, gain = body * np.random.default_rng(0).uniform(900, 1100, GRID.shape), np.full(GRID.shape, 2.0)
    for position_mm, value, ratio in LESIONS:
        away_mm = np.linalg.norm(POINTS_MM - position_mm, axis=-1)
        nac[away_mm < 9], nac[away_mm == 0], gain[away_mm < 9] = 0.8 * value, value, 2 * ratio
    stored, files = grid_around((0, 0, 0), GRID.shape, GRID.spacing_mm, "FFP"), []
    for kind, values in {"nac": nac, "ac": gain * nac, "ct": np.where(body, 40, -1000)}.items():
        volume = resample(Volume(np.float32(values), GRID, Unit.HU if kind == "ct" else Unit.BQ_PER_ML), stored)
        position = {"PatientPosition": "FFP"}
        files += write_phantom_series(
            volume, folder / kind, kind, exam="view", suv_factor=SUV_FACTOR, attributes=position
        )
    job = send(gateway, files)
    points_mm, values = delivered(gateway, job, "ac")
    return SimpleNamespace(job=job, points_mm=points_mm, suv=values * SUV_FACTOR)


def opened(page, job):
    page.goto(f"/#/jobs/{job}")
    expect(panel(page, "Uncorrected PET (NAC)").locator(".sphere")).to_contain_text("mean")
    return page


@contextmanager
def signed_in(browser, gateway, **options):
    with watched_page(browser, gateway.url, **options) as page:
        page.goto("/#/models")
        page.get_by_label("Token").fill(gateway.token)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="psma").wait_for()
        yield page


@pytest.fixture(scope="module")
def shared_page(browser, gateway):
    with signed_in(browser, gateway, viewport=WIDE) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """One page for all tests. Each leaves its job, so that the next gets a new viewer."""
    yield shared_page
    shared_page.goto("/#/models")
    shared_page.get_by_role("link", name="psma").wait_for()


@pytest.fixture
def viewer(page, exam):
    return opened(page, exam.job)


def panel(page, title="petac's corrected PET"):
    return page.locator("figure").filter(has=page.get_by_text(title, exact=True))


def pixels(canvas):
    """What the canvas holds once the page has drawn its next frame."""
    url = canvas.evaluate("async (canvas) => (await new Promise(requestAnimationFrame), canvas.toDataURL())")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).convert("RGBA"), int)


def darkest(canvas):
    """The middle (x, y) and the width of what is nearly black."""
    image = pixels(canvas)
    found = np.argwhere((image[..., :3].max(-1) < 70) & (image[..., 3] == 255))[:, ::-1]
    return found.mean(0) + 0.5, np.ptp(found[:, 0]) + 1


def blue(canvas):
    image = pixels(canvas)
    return (image[..., 2] - image[..., 0]) > 200


def cursor_at(page, position_mm):
    text = "Cursor at x {}, y {}, z {} mm".format(*position_mm).replace("-", "\N{MINUS SIGN}")
    expect(page.locator(".viewer .position")).to_have_text(text)


def set_number(page, label, value):
    page.get_by_label(label, exact=True).fill(str(value))
    page.keyboard.press("Tab")


def only_the_hottest(page):
    """Leave one dark spot in the corrected PET, and no lines over it."""
    set_number(page, "PET up to, SUV", 14)
    page.get_by_label("Crosshair").uncheck()
    page.get_by_role("button", name="Go to the hottest voxel").click()


def test_the_voxel_and_the_sphere_read_as_in_numpy(viewer, exam):
    viewer.get_by_role("button", name="Go to the hottest voxel").click()
    cursor_at(viewer, HOTTEST_MM)
    expect(panel(viewer).locator("output")).to_have_text("16.00 SUV (40000 Bq/mL)")
    expect(panel(viewer, "Uncorrected PET (NAC)").locator("output")).to_have_text("20000 Bq/mL")
    expect(panel(viewer, "petac's synthetic CT").locator("output")).to_have_text("0 HU")
    # At 20 and 30 mm, voxels lie on the sphere's surface. The second leaves the peak out; the third leaves the scan.
    for keys, centre_mm, diameter_mm, name in (
        ([], HOTTEST_MM, 30, "Sphere"),
        (["ArrowLeft", "ArrowDown", "PageUp"], (50, -36, 48), 20, "Sphere"),
        (["PageUp"] * 3, (50, -36, 72), 47, "Cut sphere"),
    ):
        set_number(viewer, "Sphere, mm", diameter_mm)
        for key in keys:
            panel(viewer).locator("canvas").press(key)
        cursor_at(viewer, centre_mm)
        inside = exam.suv[np.linalg.norm(exam.points_mm - centre_mm, axis=1) <= diameter_mm / 2 + 1e-3]
        expect(panel(viewer).locator(".sphere")).to_have_text(
            f"{name}: max {inside.max():.2f}, mean {inside.mean():.2f} SUV"
        )


def test_each_plane_and_the_mip_lie_as_a_reader_expects_and_a_click_reads_what_is_drawn(viewer):
    only_the_hottest(viewer)
    canvas = panel(viewer).locator("canvas")
    x, y, z = HOTTEST_MM
    oblique = (x + y) / np.sqrt(2)
    for plane, degrees, right_and_down_mm in (
        ("Axial", None, (x, y)),
        ("Coronal", None, (x, -z)),
        ("Sagittal", None, (y, -z)),
        ("MIP", 0, (x, -z)),
        ("MIP", 45, (oblique, -z)),
        ("MIP", 90, (y, -z)),
        ("MIP", 180, (-x, -z)),
    ):
        viewer.get_by_label("Planes").select_option(label=plane)
        if degrees is not None:
            viewer.get_by_label("Feet to head").fill("3")  # a projection shows the lesion wherever the cursor is
            viewer.get_by_label("Turn the MIP").fill(str(degrees))
        (place, _), image = darkest(canvas), pixels(canvas)
        assert image[2, 2].tolist() == [255] * 4  # inverted grey
        from_middle = place - np.divide(image.shape[1::-1], 2)
        pixels_per_mm = from_middle[1] / right_and_down_mm[1]
        assert pixels_per_mm > 1
        assert from_middle[0] / pixels_per_mm == pytest.approx(right_and_down_mm[0], abs=6), (plane, degrees)
        if degrees is None:
            canvas.click(position={"x": place[0] - 30, "y": place[1] + 30})
            expect(panel(viewer).locator("output")).to_contain_text(re.compile(r"^0\.\d\d SUV"))
        canvas.click(position={"x": place[0], "y": place[1]})
        cursor_at(viewer, HOTTEST_MM)


def test_zoom_and_pan_are_linked_and_one_image_fills_the_screen(viewer):
    assert viewer.get_by_role("region", name="Images").bounding_box()["width"] > WIDE["width"] - 40
    expect(viewer.get_by_role("note", name="Mouse and keys")).to_contain_text("Page Up")
    ours, nac = (panel(viewer, title).locator("canvas") for title in ("petac's corrected PET", "Uncorrected PET (NAC)"))
    assert blue(nac).any()
    ours.press("c")
    assert not blue(nac).any()
    only_the_hottest(viewer)
    set_number(viewer, "NAC up to, Bq/mL", 17500)
    viewer.get_by_label("Planes").select_option("axial")
    start, width = darkest(ours)

    ours.hover(position={"x": start[0], "y": start[1]})
    viewer.keyboard.down("Control")
    for _ in range(4):
        viewer.mouse.wheel(0, -100)
    viewer.keyboard.up("Control")
    wait_until(lambda: darkest(ours)[1] > 3.5 * width, "the zoom")
    zoomed, zoomed_width = darkest(ours)
    assert zoomed == pytest.approx(start, abs=4)
    assert zoomed_width == pytest.approx(4 * width, abs=5)

    box = ours.bounding_box()
    viewer.mouse.down(button="right")
    viewer.mouse.move(box["x"] + start[0] - 50, box["y"] + start[1] + 20)
    viewer.mouse.up(button="right")
    for canvas in (ours, nac):
        assert darkest(canvas)[0] == pytest.approx(np.add(zoomed, (-50, 20)), abs=2)
    cursor_at(viewer, HOTTEST_MM)
    ours.press("0")
    assert darkest(nac)[0] == pytest.approx(start, abs=1)

    panel(viewer).get_by_role("button", name="Full size").click()
    expect(nac).to_be_hidden()
    assert ours.bounding_box()["width"] > WIDE["width"] - 80
    assert darkest(ours)[1] > 2 * width
    viewer.keyboard.press("Escape")
    expect(nac).to_be_visible()


def test_a_comparison_survives_a_lost_network_and_lists_its_hot_spots_worst_first(viewer):
    viewer.context.set_offline(True)
    viewer.get_by_role("button", name="Compare PET").click()
    expect(viewer.get_by_text("cannot be reached. Trying again")).to_be_visible()
    viewer.context.set_offline(False)
    rows = viewer.get_by_role("region", name="Hot spots").get_by_role("row")
    expect(rows).to_have_count(4)
    expect(viewer.get_by_text("cannot be reached. Trying again")).to_be_hidden()
    assert [row.replace("\N{MINUS SIGN}", "-").split("\t") for row in rows.all_inner_texts()] == [
        ["x, y, z, mm", "petac, SUV", "Scanner, SUV", "Difference"],
        ["0, 36, 32", "7.20", "4.50", "+60.0 %"],
        ["-50, 36, -32", "6.40", "8.00", "-20.0 %"],
        ["55, -42, 40", "16.00", "17.60", "-9.1 %"],
    ]
    rows.nth(2).get_by_role("button").press("Enter")
    cursor_at(viewer, LESIONS[1][0])
    titles, readings = viewer.locator("figcaption span"), viewer.locator("figure output")
    expect(titles).to_have_text(["petac's corrected PET", "Scanner's CT-corrected PET", "petac minus scanner"])
    expect(readings).to_have_text(["6.40 SUV (16000 Bq/mL)", "8.00 SUV (20000 Bq/mL)", "−1.60 SUV (−4000 Bq/mL)"])  # noqa: RUF001
    viewer.get_by_role("button", name="Compare CT").click()
    expect(readings).to_have_text(["0 HU", "40 HU", "\N{MINUS SIGN}40 HU"])
    forgive(viewer, LOST)


def test_an_error_of_the_gateway_leaves_the_viewer_and_offers_another_try(page, exam):
    page.route("**/sct.nii*", lambda route: route.fulfill(status=500), times=1)
    page.goto(f"/#/jobs/{exam.job}")
    expect(page.get_by_role("alert")).to_contain_text("The images cannot be shown")
    expect(panel(page).locator("output")).to_contain_text("SUV")
    page.get_by_role("button", name="Try again").click()
    expect(panel(page, "petac's synthetic CT").locator("output")).to_have_text("0 HU")
    assert "500" in page.faults.pop()


def test_on_a_phone_a_held_finger_does_nothing_a_swipe_scrolls_and_two_fingers_zoom(browser, gateway, exam):
    with signed_in(browser, gateway, viewport=PHONE, has_touch=True, is_mobile=True) as page:
        only_the_hottest(opened(page, exam.job))
        page.get_by_label("Planes").select_option("axial")
        canvas, session = panel(page).locator("canvas"), page.context.new_cdp_session(page)
        before, width = pixels(canvas), darkest(canvas)[1]

        def touch(*steps, held_s=0.0):
            """Each step has a place for each finger, from the middle of the image."""
            canvas.evaluate("(canvas) => canvas.scrollIntoView({ block: 'center' })")
            box, now = canvas.bounding_box(), page.evaluate("Date.now() / 1000")
            middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
            scrolled = page.evaluate("scrollY")
            for index, (kind, places) in enumerate(
                zip(["Start", *["Move"] * len(steps[1:]), "End"], [*steps, []], strict=True)
            ):
                points = [{"x": middle[0] + x, "y": middle[1] + y, "id": n} for n, (x, y) in enumerate(places)]
                event = {"type": f"touch{kind}", "touchPoints": points, "timestamp": now + index * held_s}
                session.send("Input.dispatchTouchEvent", event)
            return scrolled

        touch([(0, 0)], held_s=1)
        scrolled = touch(*([(0, -y)] for y in (0, 20, 40, 60)), [(0, -60)], held_s=0.2)
        wait_until(lambda: page.evaluate("scrollY") > scrolled + 20, "the page to scroll")
        cursor_at(page, HOTTEST_MM)
        assert (pixels(canvas) == before).all()

        touch(*([(10 - apart, -20), (10 + apart, -20)] for apart in (20, 35, 50)))
        wait_until(lambda: darkest(canvas)[1] > 1.5 * width, "the zoom")
        cursor_at(page, HOTTEST_MM)
        page.get_by_role("button", name="Fit").click()
        touch([(0, 0)])
        cursor_at(page, (0, 0, 40))
        page.get_by_role("button", name="Compare PET").click()
        expect(page.get_by_role("region", name="Hot spots")).to_contain_text("+60.0 %")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        assert page.locator(".hot-spots .rows").evaluate("(rows) => rows.scrollWidth <= rows.clientWidth")


def test_an_uncalibrated_pet_is_never_called_suv_and_is_compared_as_fitted(page, gateway, tmp_path):
    exam = write_exam(tmp_path, "fitted", ("nac", "ac"), Unit.PROPORTIONAL)
    opened(page, send(gateway, exam["nac"] + exam["ac"]))
    expect(panel(page).locator("output")).to_have_text("2000 proportional units")
    assert "SUV" not in page.get_by_role("region", name="Images").inner_text()
    page.get_by_role("button", name="Compare PET").click()
    expect(page.locator("figure output")).to_have_text(
        ["1.00 fitted SUV", "1.00 SUV (2500 Bq/mL)", "0.00 SUV (0 Bq/mL)"]
    )
    expect(page.get_by_text("Shape only")).to_contain_text("1.25")
    expect(page.get_by_role("columnheader")).to_contain_text(["petac, fitted SUV", "Scanner, SUV"])


def test_the_reader_steps_through_the_frames_of_a_dynamic_scan(page, gateway, tmp_path):
    opened(page, send(gateway, tiny_study(tmp_path / "study", levels=(0.1, 2.0, 1.0))))

    def values():
        outputs = (panel(page, title).locator("output") for title in ("Uncorrected PET (NAC)", "petac's corrected PET"))
        return np.array([float(re.search(r"([\d.]+) Bq/mL", output.inner_text())[1]) for output in outputs])

    last = values()
    page.get_by_label("Frame 3 of 3").press("ArrowLeft")
    expect(page.get_by_label("Frame 2 of 3")).to_be_focused()
    expect(panel(page, "Uncorrected PET (NAC)").locator("output")).to_contain_text("Bq/mL")
    assert values() == pytest.approx(2 * last, rel=0.02)
