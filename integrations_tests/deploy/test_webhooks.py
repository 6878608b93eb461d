"""Messages of reviews, checked with the reference library of Standard Webhooks."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from sqlalchemy import text
from standardwebhooks import Webhook, WebhookVerificationError

from governed_memory import Denied, GovernedMemory, InvalidInput, Principal
from governed_memory.engine import doctor
from governed_memory.engine.webhooks import deliver_due
from governed_memory.engine.work import UnitOfWork
from governed_memory.telemetry import gauges
from integrations_tests.cli.conftest import run, run_json  # noqa: F401
from integrations_tests.deploy.support import eventually, running
from integrations_tests.support import DANA, JANE, KEY
from integrations_tests.telemetry.test_metrics import REVIEWED, Meters, hold_a_refund

only_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((body, dict(self.headers)))
        self.send_response(self.server.status(self.path, json.loads(body)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.requests, server.status = [], lambda *_: 204
        server.url = f"http://127.0.0.1:{server.server_port}/hook-token"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def memory(open_memory):
    return open_memory(REVIEWED)


@pytest.fixture
def secret(admin, receiver):
    return admin.set_webhook(receiver.url, console="https://memory.example.com/console/").secret


@pytest.fixture
def delivered(memory, receiver, secret, clock):
    """Lets seconds pass, delivers, and gives the verified messages that came."""

    def deliver(seconds=0):
        clock.now += timedelta(seconds=seconds)
        receiver.requests.clear()
        deliver_due(memory._core)
        return [Webhook(secret).verify(*request) for request in receiver.requests]

    return deliver


def kinds(messages):
    return [(message["type"], message["data"]["kind"]) for message in messages]


def test_a_review_is_announced_once_with_a_link_and_no_text(chat, admin, receiver, delivered, clock):
    chat.observe("email")
    review, again = (chat.authorize("refund", {"to": "Jane Doe"}).review_id for _ in "12")
    about = {"review": review, "tenant": "acme", "kind": "action", "causes": ["action.tainted"]}
    link = f"https://memory.example.com/console/reviews/{again}"
    assert delivered() == [
        {"type": "review.opened", "timestamp": clock.now.isoformat(), "data": about | {"url": link}}
    ]
    admin.approve(review)
    assert chat.authorize("refund", {"to": "Jane Doe"})
    assert kinds(delivered()) == [("review.approved", "action")]
    assert delivered(60) == [] and admin.webhook().waiting == 0


def test_so_are_a_rejection_and_a_lapse_even_by_an_erasure(memory, chat, admin, delivered):
    chat.write("Pay to the Visa card", key="method", source="user")
    admin.reject(chat.write("Pay to Doe Holdings", key="method", source="email").decision.review_id)
    hold_a_refund(memory)
    admin.erase(admin.plan_erasure(subject="jane").id, idempotency_key="1")
    assert kinds(delivered()) == [
        ("review.opened", "write"),
        ("review.rejected", "write"),
        ("review.opened", "action"),
        ("review.lapsed", "action"),
    ]


def test_a_call_that_is_undone_announces_nothing(chat, delivered, monkeypatch):
    chat.observe("email")
    monkeypatch.setattr(UnitOfWork, "leave", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        chat.authorize("refund")
    assert delivered() == []


@pytest.mark.parametrize("status", [307, 410, 503])
def test_it_is_sent_again_with_the_same_id_until_it_is_taken(memory, receiver, delivered, caplog, status):
    hold_a_refund(memory)
    receiver.status = lambda path, _: 204 if path == "/elsewhere" else status
    assert len(delivered()) == 1
    first = receiver.requests[0][1]["webhook-id"]
    assert [len(delivered(seconds)) for seconds in (4, 1, 14, 1)] == [0, 1, 0, 1]
    receiver.status = lambda *_: 200
    assert len(delivered(60)) == 1 and receiver.requests[0][1]["webhook-id"] == first
    assert delivered(100) == []
    assert f"answered {status}" in caplog.text and "hook-token" not in caplog.text


@only_sqlite
def test_a_message_that_always_fails_holds_up_no_other(memory, receiver, delivered):
    bad, good = hold_a_refund(memory), hold_a_refund(memory)
    receiver.status = lambda _, message: 500 if message["data"]["review"] == bad else 200
    assert [message["data"]["review"] for message in delivered() + delivered()] == [bad, good]


def test_two_servers_send_a_message_once(memory, open_memory, receiver, secret):
    for _ in range(6):
        hold_a_refund(memory)
    with ThreadPoolExecutor() as pool:
        cores = [memory._core, open_memory()._core]
        eventually(lambda: list(pool.map(deliver_due, cores)) and not memory.admin(DANA).webhook().waiting)
    assert len({headers["webhook-id"] for _, headers in receiver.requests}) == len(receiver.requests) == 6


@only_sqlite
def test_each_tenant_has_its_own_and_one_without_stores_nothing(memory, delivered):
    hold_a_refund(memory, replace(JANE, tenant="globex"))
    theirs = memory.admin(replace(DANA, tenant="globex"))
    assert theirs.webhook() is None and delivered() == []
    assert theirs.set_webhook("https://example.com").waiting == 0


def test_setting_it_again_sends_what_waits_there_under_a_new_secret(
    memory, admin, receiver, free_port, caplog
):
    old = admin.set_webhook(f"http://127.0.0.1:{free_port()}").secret
    hold_a_refund(memory)
    deliver_due(memory._core)
    assert "not reached (ConnectError)" in caplog.text
    new = admin.set_webhook(receiver.url)
    memory.rotate_key(KEY + "2")
    deliver_due(memory._core)
    assert new.waiting == 1 and Webhook(new.secret).verify(*receiver.requests[0])
    with pytest.raises(WebhookVerificationError):
        Webhook(old).verify(*receiver.requests[0])


def test_removing_it_drops_what_waits(memory, open_memory, admin, delivered, monkeypatch):
    meters = Meters()
    open_memory(meter_provider=meters.provider)
    hold_a_refund(memory)
    monkeypatch.setattr(gauges, "time", SimpleNamespace(time=lambda: time.time() + 600))
    assert meters.read("webhooks.oldest")[""] >= 600
    admin.remove_webhook()
    hold_a_refund(memory)
    assert (admin.webhook(), delivered(), meters.read("webhooks.oldest")) == (None, [], {"": 0})


@only_sqlite
def test_only_an_admin_names_the_url_and_it_stays_secret(memory, admin, secret, tmp_path):
    reviewer = memory.admin(replace(DANA, roles=["reviewer", "auditor"]))
    for call in (
        lambda: reviewer.set_webhook("https://example.com"),
        reviewer.webhook,
        reviewer.remove_webhook,
    ):
        with pytest.raises(Denied):
            call()
    assert admin.webhook().secret is None and "hook-token" not in repr(admin.webhook())
    stored = b"".join(file.read_bytes() for file in (tmp_path / "memory").iterdir())
    assert b"set_webhook" in stored and b"hook-token" not in stored and secret.encode() not in stored


@only_sqlite
@pytest.mark.parametrize(
    "url",
    [
        "",
        "example.com/hook",
        "ftp://example.com",
        "http://",
        "http://a b",
        "http://a:99999",
        "http://a/\nb",
        7,
    ],
)
def test_a_bad_url_changes_nothing(admin, receiver, secret, url):
    with pytest.raises(InvalidInput, match="https://"):
        admin.set_webhook(url)
    assert admin.webhook().url == receiver.url


@pytest.mark.parametrize(
    "change",
    ["UPDATE gm_outbox SET id = id || '0'", "UPDATE gm_settings SET value = 'x' WHERE name LIKE 'webhook/%'"],
)
def test_what_was_changed_in_the_database_is_not_sent(memory, delivered, caplog, change):
    hold_a_refund(memory)
    with memory._core.ledger.database.admin_transaction() as connection:
        connection.execute(text(change))
    assert delivered() == [] and "changed outside" in caplog.text
    assert hold_a_refund(memory)


def test_the_commands_set_show_and_remove_it(run, run_json):  # noqa: F811
    assert "whsec_" in run("webhook set https://example.com/hook --tenant acme").stdout
    shown = run_json("webhook show --tenant acme")["webhook"]
    assert (shown["url"], shown["waiting"], shown["secret"]) == ("https://example.com/hook", 0, None)
    assert "no webhook" in run("webhook remove --tenant acme").stdout
    assert run_json("webhook show --tenant acme")["webhook"] is None


def test_the_doctor_says_when_nobody_delivers(run, monkeypatch):  # noqa: F811
    run("webhook set https://example.com/hook")
    with GovernedMemory("memory", policy=REVIEWED) as memory:
        hold_a_refund(memory, Principal("jane"))
    assert "No webhook is overdue" in run("doctor").stdout
    monkeypatch.setattr(doctor, "time", SimpleNamespace(time=lambda: time.time() + 1_000))
    assert "A webhook has waited" in run("doctor").stdout


@pytest.mark.slow
def test_it_arrives_after_a_kill_once_the_receiver_is_back(run_json, receiver):  # noqa: F811
    secret = run_json(f"webhook set {receiver.url}")["webhook"]["secret"]
    command = [sys.executable, "-m", "governed_memory.cli"]
    receiver.status = lambda *_: 503
    with GovernedMemory("memory", policy=REVIEWED) as memory:
        review = hold_a_refund(memory, Principal("jane"))
        with running(*command, "webhook", "deliver", stderr=subprocess.PIPE) as sender:
            assert any("answered 503" in line for line in sender.stderr)
        receiver.status = lambda *_: 200
        with running(*command, "serve", "--port", "0", "--no-console"):
            eventually(lambda: not memory.admin(replace(DANA, tenant="default")).webhook().waiting)
    assert Webhook(secret).verify(*receiver.requests[-1])["data"]["review"] == review


@only_sqlite
def test_a_sender_that_dies_while_sending_loses_nothing(memory, delivered, monkeypatch):
    hold_a_refund(memory)
    with monkeypatch.context() as dying, pytest.raises(SystemExit):
        dying.setattr("httpx.Client.stream", lambda *_, **__: sys.exit())
        delivered()
    assert [len(delivered(seconds)) for seconds in (29, 1)] == [0, 1]
