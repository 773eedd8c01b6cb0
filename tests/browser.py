"""Chromium, for the pages."""

import contextlib
import os
import shutil
import time

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains

from support import lacking


class Browser(webdriver.Chrome):
    def show(self, address, width=1000, height=4000):
        """The window is so tall that all charts are drawn."""
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.get("about:blank")
        self.get_log("browser")  # an earlier page may have missed its station
        self.get(address)
        near = "[...document.querySelectorAll('.chart')].filter(chart => chart.offsetTop < innerHeight)"
        self.wait_for(lambda: self.execute_script(f"return {near}.every(chart => chart.querySelector('.xtick'))"))
        assert self.get_log("browser") == []

    def wait_for(self, found):
        for _ in range(200):
            if found():
                return
            time.sleep(0.1)
        pytest.fail(self.text())

    def text(self):
        return self.execute_script("return document.body.innerText")

    def chart(self, title):
        return self.find_element("css selector", f'.chart[aria-label^="{title}"]')

    def texts(self, title, selector):
        return [each.get_property("textContent") for each in self.chart(title).find_elements("css selector", selector)]

    def lines(self, title):
        return dict(self.execute_script("return arguments[0].data.map(line => [line.name, line.y])", self.chart(title)))

    def hover_above(self, title, tick):
        """What the chart says of the place that this tick names."""
        ticks = self.chart(title).find_elements("css selector", ".xtick text")
        (label,) = [each for each in ticks if tick in each.get_property("textContent")]
        ActionChains(self, 0).move_to_element_with_offset(label, 0, -120).perform()
        self.wait_for(lambda: self.texts(title, ".hoverlayer text"))
        return " ".join(self.texts(title, ".hoverlayer text"))


@contextlib.contextmanager
def chromium(profile):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        lacking("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    quiet = "background-networking", "component-update", "sync", "gpu", "quic"
    for flag in ("headless", "no-first-run", *(f"disable-{each}" for each in quiet), f"user-data-dir={profile}"):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with Browser(options, webdriver.ChromeService(driver)) as running:
        yield running
