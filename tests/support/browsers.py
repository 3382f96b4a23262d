"""Headless browsers that open files, fetch no driver and report to nobody."""

import json
import os
import shutil
from contextlib import contextmanager

from selenium import webdriver

_PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}
_CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1300,900"
)
_FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    # Whatever else it would ask for, it finds no address.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "layout.css.prefers-color-scheme.content-override": 1,  # light
}


def missing(name):
    """Why this browser cannot be driven here, or ""."""
    absent = [program for program in _PROGRAMS[name] if not shutil.which(program)]
    return f"{' and '.join(absent)} must be on PATH" if absent else ""


@contextmanager
def started(name):
    """Given both programs' paths, Selenium never starts its manager, which would download."""
    binary, driver = map(shutil.which, _PROGRAMS[name])
    with (_chromium if name == "chromium" else _firefox)(binary, driver) as browser:
        resize(browser, 1280, 720)
        yield browser


def resize(browser, width, height):
    """Sets the size of the page itself, which may be narrower than any window."""
    if browser.name == "firefox":
        viewport = {"width": width, "height": height}
        browser.browsing_context.set_viewport(browser.current_window_handle, viewport)
    else:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def evaluate(browser, expression, *arguments):
    """The expression's value after the next frame. It is plain data, as its `arguments` are."""
    if browser.name != "firefox":
        script = f"requestAnimationFrame(() => arguments[arguments.length - 1]({expression}))"
        return browser.execute_async_script(script, *arguments)
    # Firefox runs WebDriver's classic scripts apart from the page, where its names are unknown.
    function = f"""async (text) => {{
        await new Promise(requestAnimationFrame);
        const value = (function () {{ return ({expression}); }})(...JSON.parse(text));
        return JSON.stringify(await value ?? null);
    }}"""
    return json.loads(browser.script.execute(function, json.dumps(arguments))["value"])


def errors(browser):
    """The scripts' errors since the last call. Chromium adds what the page's policy blocked."""
    if browser.name == "firefox":
        found, browser.logged[:] = browser.logged[:], []
        return found
    return [entry["message"] for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]


def _chromium(binary, driver):
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in _CHROMIUM_FLAGS.split() + ["--no-sandbox"] * as_root:
        options.add_argument(flag)
    browser = webdriver.Chrome(options, webdriver.ChromeService(driver))
    light = {"features": [{"name": "prefers-color-scheme", "value": "light"}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", light)
    return browser


def _firefox(binary, driver):
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = binary, True
    options.add_argument("--headless")
    for preference, value in _FIREFOX_PREFERENCES.items():
        options.set_preference(preference, value)
    service = webdriver.FirefoxService(driver, service_args=["--host", "127.0.0.1"])
    browser = webdriver.Firefox(options, service)
    browser.logged = []
    browser.script.add_javascript_error_handler(lambda entry: browser.logged.append(entry.text))
    return browser
