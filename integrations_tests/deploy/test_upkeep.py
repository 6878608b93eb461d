"""What `serve` does besides answering."""

import socket
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import uvicorn
from sqlalchemy import text

from governed_memory import GovernedMemory, StorageError, jobs
from integrations_tests.cli.conftest import run  # noqa: F401
from integrations_tests.deploy.support import eventually
from integrations_tests.docs.conftest import service  # noqa: F401
from integrations_tests.support import DANA, JANE, hashed_words

DAY = timedelta(days=1)


def write_for_a_day(memory, tenant):
    memory.conversation(replace(JANE, tenant=tenant)).write("Is at the hotel", source="user", expires=DAY)


def is_swept(memory, tenant):
    return memory.admin(replace(DANA, tenant=tenant)).export("jane")["records"] == []


def test_serve_sweeps_every_tenant_unless_told_not_to(run, monkeypatch):  # noqa: F811
    with GovernedMemory("memory", embedder=hashed_words, clock=lambda: datetime.now(UTC) - 2 * DAY) as memory:
        for tenant in "ab":
            write_for_a_day(memory, tenant)
    with GovernedMemory("memory") as memory:
        monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
        run("serve --port 0 --no-console --sweep-hours 0")
        assert not is_swept(memory, "a")
        monkeypatch.setattr(uvicorn.Server, "run", lambda *_: eventually(lambda: is_swept(memory, "b")))
        run("serve --port 0 --no-console")
        assert is_swept(memory, "a")


def test_it_goes_on_after_an_outage_and_past_a_broken_tenant(memory, clock, monkeypatch, caplog):
    for tenant in "ab":
        write_for_a_day(memory, tenant)
    with memory._core.ledger.database.admin_transaction() as connection:
        connection.execute(text("UPDATE gm_events SET body = '{}' WHERE tenant = 'a'"))
    outages, names = [StorageError("The database is down.")], jobs.tenant_names

    def tenant_names(ledger):
        if outages:
            raise outages.pop()
        return names(ledger)

    monkeypatch.setattr(jobs, "tenant_names", tenant_names)
    with jobs.keeping_up(memory, hours=0.02 / 3_600):
        eventually(lambda: "tenant 'a' failed" in caplog.text)
        assert not is_swept(memory, "b")
        clock.now += 2 * DAY
        eventually(lambda: is_swept(memory, "b"))
    assert "The database is down." in caplog.text and "tenant 'b'" not in caplog.text


def test_serve_sends_spans_where_the_standard_variable_says(run, service, monkeypatch):  # noqa: F811
    run("keys create --user jane")
    with GovernedMemory("memory") as memory:

        def until_it_has_swept(*_):
            eventually(
                lambda: any(
                    e.operation == "sweep" for e in memory.admin(replace(DANA, tenant="default")).events()
                )
            )

        monkeypatch.setattr(uvicorn.Server, "run", until_it_has_swept)
        run("serve --port 0 --no-console", env={"OTEL_EXPORTER_OTLP_ENDPOINT": service.url})
    assert service.paths == {"/v1/traces"}


@pytest.mark.parametrize("command", ["serve", "demo --serve"])
def test_a_taken_metrics_port_is_named(run, command):  # noqa: F811
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = run(f"{command} --port 0 --metrics-port {taken.getsockname()[1]}", exit_code=1)
    assert "--metrics-port" in refused.stderr
