"""`keys` and `serve`."""

import os
import re
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from fastapi.testclient import TestClient

from fastapi_governed_memory import Client
from governed_memory import GovernedMemory, IdentityError, Principal
from governed_memory.cli import servers
from governed_memory.cli.options import Settings
from integrations_tests.adapters.fastapi_adapter.issuer import ISSUER, KEYS, running_issuer, token


def test_a_key_is_shown_once_listed_and_revoked(run, run_json):
    options = "--user jane --user bob --role reviewer --purpose a --purpose b --source user --days 9"
    key = run_json(f"keys create --tenant acme --name bot {options}")
    grant = [key["grant"][name] for name in ("tenant", "users", "roles", "purposes", "sources")]
    assert grant == ["acme", ["jane", "bob"], ["reviewer"], ["a", "b"], ["user"]] and key["expires"]
    listed = run("keys list --tenant acme").stdout
    assert key["id"] in listed and "jane, bob" in listed and key["secret"] not in listed
    assert run_json(f"keys revoke {key['id']} --tenant acme")["status"] == "revoked"

    assert re.fullmatch(r"gm_\w+", run("--user jane keys create").stdout.splitlines()[-1])
    assert [each["grant"]["users"] for each in run_json("keys list")["keys"]] == [["jane"]]
    assert "no API key" in run(f"keys revoke {key['id']}", exit_code=1).stderr


def test_mistakes_create_nothing(run, tmp_path):
    assert "--any-user" in run("keys create", exit_code=2).stderr
    assert "--oidc-jwks" in run("serve --oidc-issuer https://login.test", exit_code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in run(f"serve --port {taken.getsockname()[1]}", exit_code=1).stderr
    assert not (tmp_path / "memory").exists()


@pytest.fixture
def oidc_options():
    with running_issuer() as issuer:
        yield f"--oidc-issuer {ISSUER} --oidc-audience memory --oidc-jwks {issuer.url}"


@pytest.fixture
def answers(run, monkeypatch, oidc_options):
    """Runs `serve` with these options, and gives its answers to (path, body, headers), and its stderr."""

    def serve(options, *requests):
        answered = []

        def answer(server, _):
            http = TestClient(server.config.app)
            for path, body, headers in requests:
                answered.append(http.post(f"/v1/{path}", json=body, headers=headers))

        monkeypatch.setattr(uvicorn.Server, "run", answer)
        return answered, run(f"serve --port 0 --no-console {oidc_options} {options}").stderr

    return serve


def stored_for(principal):
    with GovernedMemory("memory") as memory:
        return [record.audience for record in memory.conversation(principal).list()]


def test_tokens_are_in_the_one_tenant_with_no_role_or_team_by_default(answers):
    claiming = token(org="globex", roles=["admin"], teams=["cx"])
    answered, _ = answers(
        "--tenant acme --agent bot --purpose support",
        ("records", {"text": "Tea", "index": False}, claiming),
        ("records", {"text": "Tea", "index": False, "audience": "agent:bot"}, claiming),
        ("records", {"text": "Tea", "index": False, "audience": "team:cx"}, claiming),
        ("audit/verify", {}, claiming),
        ("records/list", {}, token(aud="another app")),
        ("records/list", {}, token(iss="https://other.test")),
    )
    assert [each.status_code for each in answered] == [200, 200, 403, 403, 401, 401]
    assert answered[0].json()["label"]["purposes"] == ["support"]
    assert stored_for(Principal("jane", tenant="acme", agent="bot", purpose="support")) == [
        "user",
        "agent:bot",
    ]


def test_serve_is_told_the_algorithms_and_the_type(answers):
    answered, _ = answers(
        "--oidc-algorithm PS256 --oidc-require-type",
        ("records/list", {}, token("PS256", KEYS["RS256"], "RS256", kind="at+jwt")),
        ("records/list", {}, token("PS256", KEYS["RS256"], "RS256")),
        ("records/list", {}, token(kind="at+jwt")),
    )
    assert [each.status_code for each in answered] == [200, 401, 401]


def test_named_claims_give_the_user_the_tenant_the_roles_and_the_teams(answers):
    claims = "--oidc-user-claim login --oidc-tenant-claim org --oidc-roles-claim realm.roles"
    bob = token(login="bob", org="globex", realm={"roles": ["auditor"]}, groups=["cx"])
    answered, warnings = answers(
        f"{claims} --oidc-teams-claim groups --tenant acme",
        ("records", {"text": "Tea", "index": False}, bob),
        ("records", {"text": "Tea", "index": False, "audience": "team:cx"}, bob),
        ("audit/verify", {}, bob),
        ("records/list", {}, token()),
    )
    assert [each.status_code for each in answered] == [200, 200, 200, 401]
    assert stored_for(Principal("bob", tenant="globex", teams=["cx"])) == ["user", "team:cx"]
    assert "--tenant has no effect" in warnings


@pytest.mark.parametrize(
    ("command", "options"),
    [("serve --no-console", "--tenant --agent --purpose --user --team --role"), ("mcp", "--tenant")],
)
def test_an_option_that_seems_to_limit_who_is_served_earns_a_warning(run, monkeypatch, command, options):
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
    line = f"{command} --memory :memory: --port 0"
    assert "no effect" not in run(line).stderr
    warnings = run(f"{line} {options.replace(' ', ' a ')} a").stderr
    assert set(re.findall(r"(--\w+) has no effect", warnings)) == set(options.split())


@pytest.mark.parametrize(("address", "warns"), [("127.0.0.1", False), ("::1", False), ("0.0.0.0", True)])
def test_it_warns_when_not_on_loopback(capsys, address, warns):
    servers._announce(Settings(), SimpleNamespace(getsockname=lambda: (address, 8000)), has_console=True)
    assert ("not loopback" in capsys.readouterr().err) == warns


@pytest.mark.slow
def test_serve_answers_on_loopback_and_logs_no_url(run_json, oidc_options):
    key = run_json("keys create --user jane")
    command = [sys.executable, "-m", "governed_memory.cli", "serve", "--port", "0", *oidc_options.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | {"COLUMNS": "200"}, **pipes) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            with Client(url, key["secret"]) as client:
                chat = client.conversation()
                assert chat.write("Green tea", index=False) == chat.list()[0]
                assert "Green tea" in httpx.post(f"{url}/v1/records/list", headers=token(), timeout=60).text
                assert httpx.get(f"{url}/console/sign-in").status_code == 200
                assert httpx.get(f"{url}/diagnosis?q=diagnosis").status_code == 404
                run_json(f"keys revoke {key['id']}")
                with pytest.raises(IdentityError):
                    chat.list()
        finally:
            server.send_signal(signal.SIGTERM)
        assert "diagnosis" not in server.stdout.read()
