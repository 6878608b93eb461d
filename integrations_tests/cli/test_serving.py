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

from fastapi_governed_memory import Client
from governed_memory import IdentityError
from governed_memory.cli import serving
from governed_memory.cli.options import Settings


def test_a_key_is_shown_once_listed_and_revoked(run, run_json):
    options = "--user jane --user bob --role reviewer --purpose a --purpose b --source user --days 9"
    key = run_json(f"keys create --tenant acme --name bot {options}")
    grant = [key["grant"][name] for name in ("tenant", "users", "roles", "purposes", "sources")]
    assert grant == ["acme", ["jane", "bob"], ["reviewer"], ["a", "b"], ["user"]] and key["expires"]
    listed = run("keys list --tenant acme").stdout
    assert key["id"] in listed and "jane, bob" in listed and key["secret"] not in listed
    assert "no API key" in run(f"keys revoke {key['id']}", exit_code=1).stderr
    assert run_json(f"keys revoke {key['id']} --tenant acme")["status"] == "revoked"

    assert re.fullmatch(r"gm_\w+", run("--user jane keys create").stdout.splitlines()[-1])
    assert [each["grant"]["users"] for each in run_json("keys list")["keys"]] == [["jane"]]


def test_mistakes_create_nothing(run, tmp_path):
    assert "--any-user" in run("keys create", exit_code=2).stderr
    assert "--oidc-jwks" in run("serve --oidc-issuer https://login.test", exit_code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in run(f"serve --port {taken.getsockname()[1]}", exit_code=1).stderr
    assert not (tmp_path / "memory").exists()


@pytest.mark.parametrize(("address", "warns"), [("127.0.0.1", False), ("::1", False), ("0.0.0.0", True)])
def test_it_warns_when_not_on_loopback(capsys, address, warns):
    serving._announce(Settings(), SimpleNamespace(getsockname=lambda: (address, 8000)), has_console=True)
    assert ("not loopback" in capsys.readouterr().err) == warns


@pytest.mark.slow
def test_serve_answers_on_loopback_and_logs_no_url(run_json):
    key = run_json("keys create --user jane")
    command = [sys.executable, "-m", "governed_memory.cli", "serve", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | {"COLUMNS": "200"}, **pipes) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            with Client(url, key["secret"]) as client:
                chat = client.conversation()
                assert chat.write("Green tea", index=False) == chat.list()[0]
                assert httpx.get(f"{url}/console/sign-in").status_code == 200
                assert httpx.get(f"{url}/diagnosis?q=diagnosis").status_code == 404
                run_json(f"keys revoke {key['id']}")
                with pytest.raises(IdentityError):
                    chat.list()
        finally:
            server.send_signal(signal.SIGTERM)
        assert "diagnosis" not in server.stdout.read()
