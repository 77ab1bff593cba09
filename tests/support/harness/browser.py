"""Opens a report in headless Chromium."""

import base64
import json
import os
import shutil
import subprocess

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def installed(name):
    path = shutil.which(name)
    assert path, f"{name} is not on the PATH; `./dev test` installs it"
    return path


class Browser:
    def __init__(self, profile):
        options = webdriver.ChromeOptions()
        options.binary_location = installed("chromium")
        for flag in ["--headless", "--disable-gpu", "--no-first-run", "--window-size=1280,900", *QUIET]:
            options.add_argument(flag)
        options.add_argument(f"--user-data-dir={profile}")
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = webdriver.Chrome(service=Service(installed("chromedriver")), options=options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.quit()

    def open(self, page, width=1280, fragment=""):
        """Checks that the page loads nothing else, and that its script runs without a complaint."""
        self.driver.get("about:blank")
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.prefer("light")
        self._requests()
        self.complaints()
        self.driver.get(page.as_uri() + (fragment and f"#{fragment}"))
        assert (complaints := self.complaints()) == [], complaints
        assert (requests := self._requests()) == [page.as_uri()], requests

    def complaints(self):
        """Script errors and breaches of the page's policy, since this was last asked."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def one(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)"
        return self.driver.execute_script(script, selector)

    def is_in_view(self, selector):
        """Whether a reader sees the middle of the element, with nothing over it."""
        script = """const element = document.querySelector(arguments[0]), box = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2))"""
        return self.driver.execute_script(script, selector)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def wait_until(self, condition):
        WebDriverWait(self.driver, timeout=10, poll_frequency=0.05).until(condition)

    def printed_text(self):
        pdf = base64.b64decode(self.driver.execute_cdp_cmd("Page.printToPDF", {})["data"])
        return subprocess.check_output([installed("pdftotext"), "-raw", "-", "-"], input=pdf).decode()

    def _requests(self):
        events = (json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance"))
        urls = (event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent")
        return [url for url in urls if not url.startswith("data:")]
