"""`demo --serve`, used in headless Chromium."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.slow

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


@pytest.fixture(scope="module")
def demo(browser, tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("demo"), tmp_path_factory.mktemp("log") / "stderr"
    command = [Path(sys.executable).with_name("governed-memory"), "demo", "--serve", "--port", "0", "--json"]
    environment = os.environ | {"TMPDIR": str(folder)}
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=stderr, text=True, env=environment
        ) as server,
    ):
        try:
            welcome = "".join(server.stdout.readline() for _ in range(4))
            assert welcome, log.read_text()
            yield SimpleNamespace(**json.loads(welcome), log=log)
        finally:
            server.terminate()
    assert server.returncode == 0 and not list(folder.glob("governed-memory-demo-*"))


@pytest.fixture
def page(browser, demo):
    """Signed in. Any outside request, script's dialog or complaint of the browser's fails the test."""
    requests, complaints = [], []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("request", lambda request: requests.append(request.url))
        context.on("console", lambda message: complaints.append(message.text))
        context.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page = context.new_page()
        page.goto(demo.url)
        page.get_by_label("API key").fill(demo.key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Reviews")).to_be_visible()
        assert page.evaluate("document.cookie") == ""
        yield page
    assert complaints == []
    assert [url for url in requests if not url.startswith(demo.url) or re.search("gm_|jane|bob", url)] == []


def look_as(page, user, heading="Recalled for"):
    page.get_by_role("link", name="Memory", exact=True).click()
    page.get_by_label("User").fill(user)
    page.get_by_label("Purpose").fill("support")
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_role("heading", name=heading)).to_be_visible()


def test_approving_the_refund_finishes_the_paused_run(page, demo):
    page.get_by_role("link", name="Run refund").click()
    expect(page.get_by_role("article")).to_contain_text('the output of the tool "read_email"')
    assert "Paid" not in demo.log.read_text()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("has used the approval")
    assert demo.log.read_text().count("The paused run finished: Paid 4200.") == 1


def test_a_user_is_erased_and_the_receipt_saved(page):
    look_as(page, "bob")
    expect(page.get_by_role("main")).to_contain_text("Mill Lane")
    page.get_by_role("link", name="Erasure").click()
    page.get_by_label("Person").fill("bob")
    page.get_by_role("button", name="Make a plan").click()
    page.get_by_label("cannot be undone").check()
    page.get_by_role("button", name="Erase", exact=True).click()
    expect(page.get_by_role("status")).to_contain_text("The erasure is complete")
    with page.expect_download() as saved:
        page.get_by_role("link", name="Save the signed receipt").click()
    receipt = json.loads(saved.value.path().read_text())
    assert receipt["complete"] and receipt["person"] and receipt["signature"]
    look_as(page, "bob", "Nobody is called")
    expect(page.get_by_role("main")).not_to_contain_text("Bob")


def test_markup_shows_as_text(page):
    look_as(page, "jane")
    row = page.get_by_role("listitem").filter(has_text='<script>alert("hello")</script><img src=x')
    expect(row.locator("mark")).to_have_text("U+202E")
    with page.expect_popup() as opened:
        row.get_by_role("link", name="Lineage").click()
    expect(opened.value.locator("svg.graph")).to_contain_text('<script>alert("hello")')
    for each in (page, opened.value):
        assert each.locator("script, main img").count() == 0


def test_no_page_is_wider_than_a_phone(page, demo):
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("reviews", "search", "erasure", "audit", "policy"):
        page.goto(demo.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
