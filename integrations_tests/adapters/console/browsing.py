"""Headless Chromium, for the tests that use the console as people do."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = "/usr/bin/chromium"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE_MS = 90_000


@pytest.fixture(scope="module")
def browser():
    if not Path(CHROMIUM).exists():
        refuse = pytest.fail if os.environ.get("CI") else pytest.skip
        refuse("Chromium is not installed (on Debian: apt-get install chromium)")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@contextmanager
def signed_in(browser, url, key, path="", **options):
    """A page. An outside request, a name in a URL, a dialog or a browser error fails the test."""
    requests, complaints = [], []
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("request", lambda request: requests.append(request.url))
        context.on("console", lambda message: complaints.append(message.text))
        context.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page = context.new_page()
        page.goto(url + path)
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        assert page.evaluate("document.cookie") == ""
        yield page
    assert [each for each in complaints if "409 (Conflict)" not in each] == []
    readable = [re.sub(r"view=[\w=-]+", "", each) for each in requests]
    assert [each for each in readable if not each.startswith(url) or re.search("gm_|jane|bob", each)] == []
