"""`demo --serve`, used in headless Chromium."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from integrations_tests.adapters.console.browsing import browser, signed_in

__all__ = ["browser"]
pytestmark = pytest.mark.slow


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
    with signed_in(browser, demo.url, demo.key) as page:
        yield page


def look_up(page, user):
    page.get_by_role("link", name="Memory", exact=True).click()
    page.get_by_label("User").fill(user)
    page.keyboard.press("Enter")


def test_approving_the_refund_finishes_the_paused_run(page, demo):
    page.get_by_role("link", name="Run refund").click()
    expect(page.get_by_role("article")).to_contain_text('the output of the tool "read_email"')
    assert "Paid" not in demo.log.read_text()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("has used the approval")
    assert demo.log.read_text().count("The paused run finished: Paid 4200.") == 1


def test_a_user_is_erased_and_the_receipt_saved(page):
    look_up(page, "bob")
    expect(page.get_by_role("main")).to_contain_text("Mill Lane")
    page.get_by_role("link", name="Export or erase").click()
    page.get_by_role("button", name="Make a plan").click()
    page.get_by_label("cannot be undone").check()
    page.get_by_role("button", name="Erase", exact=True).click()
    expect(page.get_by_role("status")).to_contain_text("The erasure is complete")
    with page.expect_download() as saved:
        page.get_by_role("link", name="Save the signed receipt").click()
    receipt = json.loads(saved.value.path().read_text())
    assert receipt["complete"] and receipt["person"] and receipt["signature"]
    look_up(page, "bob")
    expect(page.get_by_role("heading", name="Nobody is called")).to_be_visible()


def test_markup_shows_as_text(page):
    look_up(page, "jane")
    row = page.get_by_role("listitem").filter(has_text='<script>alert("hello")</script><img src=x')
    expect(row.locator("mark")).to_have_text("U+202E")
    assert page.locator("script, main img").count() == 0
    row.get_by_role("link", name="Open").click()
    expect(page.locator(".stored.large")).to_contain_text('<script>alert("hello")')
    assert page.locator("script, main img").count() == 0
