"""One pass through the page in Debian's Firefox, which only Mozilla's own driver can steer."""

import socket

import pytest
from marionette_driver import By
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from tests.support.browser import write_exam
from tests.support.processes import PATIENCE_S, free_port, program, wait_until


@pytest.fixture
def firefox(tmp_path):
    """It looks up no name, and its proxy for all but loopback is a port of ours that accepts nothing."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        prefs = {"network.dns.disabled": True, "network.proxy.type": 1, "network.proxy.failover_direct": False}
        prefs |= {"network.proxy.allow_bypass": False, "dom.ipc.processPrelaunch.enabled": False}
        for scheme in ("http", "ssl"):
            prefs[f"network.proxy.{scheme}"], prefs[f"network.proxy.{scheme}_port"] = closed.getsockname()
        files = {"gecko_log": str(tmp_path / "firefox.log"), "workspace": str(tmp_path)}
        options = {"port": free_port(), "headless": True, "startup_timeout": PATIENCE_S, "prefs": prefs}
        browser = Marionette(app="fxdesktop", bin=program("firefox-esr"), **options, **files)
        try:
            browser.start_session({"strictFileInteractability": False})
            browser.timeout.implicit = PATIENCE_S
            yield browser
        finally:
            browser.cleanup()


def test_one_pass_through_the_page(firefox, gateway, tmp_path):
    def find(tag, text=""):
        return firefox.find_element(By.XPATH, f'//{tag}[contains(., "{text}")]')

    exam = write_exam(tmp_path / "exam", "Firefox", ("nac", "ac"))
    firefox.navigate(gateway.url)
    find('input[@type="password"]').send_keys(gateway.token + Keys.ENTER)
    find('input[@type="file" and not(@webkitdirectory)]').send_keys("\n".join(map(str, exam["nac"] + exam["ac"])))
    find("li", "Accepted")
    job = gateway.finished(gateway.jobs_for(exam["nac"])[0]["id"])["id"]
    find(f'li[contains(., "Succeeded")]//a[@href="#/jobs/{job}"]').click()

    find("output", "1000 Bq/mL")
    find("button", "Compare PET").click()
    find("td", "20.0 %").click()
    find("output", "7.20 SUV (18000 Bq/mL)")
    find("option", "Axial").click()
    grey = """const canvas = document.querySelector("canvas");
        return canvas.getContext("2d").getImageData(canvas.width * 0.45, canvas.height * 0.55, 1, 1).data[0];"""
    wait_until(lambda: firefox.execute_script(grey) == round(255 * (1 - 0.8 / 5)), "the body in inverted grey")
    find("canvas").click()
    find("output", "0.80 SUV (2000 Bq/mL)")

    find("a", "Figures").click()
    find("button", "Download the report")
    find("nav/a", "Calibrations").click()
    find("h1", "Calibrations")
    find("nav/a", "Models").click()
    find("a", "psma").click()
    find("main", "For <b>PSMA</b>.")
    find("button", "Sign out").click()
    find("label", "Token")
