"""`demo --serve`, without a browser."""

import socket

from click.testing import CliRunner
from starlette.testclient import TestClient

from governed_memory.cli import main
from governed_memory.cli.demo import console
from integrations_tests.docs.manual import ROOT, blocks


def test_a_rejected_refund_finishes_the_run_unpaid(open_memory, stranger):
    memory, outcomes = open_memory(console.POLICY), []
    visitor = type(stranger())(console.build_app(memory, outcomes.append), "/console", "http://testserver")
    visitor.sign_in(console.operators_key(memory))
    reviews = memory.admin(console.OPERATOR).reviews()
    assert [review.kind for review in reviews] == ["action", "write", "delete"]
    assert visitor.post(f"/reviews/{reviews[0].id}/approve", csrf=None).status_code == 403
    visitor.post(f"/reviews/{reviews[1].id}/reject")
    assert outcomes == []
    visitor.post(f"/reviews/{reviews[0].id}/reject")
    (outcome,) = outcomes
    assert "review.rejected" in outcome and "Paid" not in outcome


def test_a_busy_port_or_a_port_alone_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = CliRunner().invoke(main, ["demo", "--serve", "--port", str(taken.getsockname()[1])])
    assert busy.exit_code == 1 and "give another with --port" in busy.stderr
    assert "goes with --serve" in CliRunner().invoke(main, ["demo", "--port", "1"]).stderr


def test_the_manuals_sample_mounts_the_console(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(*blocks(ROOT / "docs/console.md", "python"), names)
    with names["memory"]:
        assert TestClient(names["app"]).get("/ops/memory").url.path == "/ops/memory/sign-in"
