"""Opens a report in headless Chromium."""

import json
import os
import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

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

    def open(self, page):
        """Checks that the page loads nothing else, and that its script runs without a complaint."""
        self.driver.get("about:blank")
        self._requests()
        self.complaints()
        self.driver.get(page.as_uri())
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

    def _requests(self):
        events = (json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance"))
        urls = (event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent")
        return [url for url in urls if not url.startswith("data:")]
