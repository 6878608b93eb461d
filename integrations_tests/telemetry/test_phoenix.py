import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from secrets import token_hex

import httpx
import psutil
import pytest
import yaml

from examples.dashboard import run as example
from governed_memory import GovernedMemory, Principal
from governed_memory.cli.telemetry import sent_traces
from integrations_tests.deploy.support import ROOT, eventually, running

COMMAND = [sys.executable, Path(__file__).parents[2] / "examples/dashboard/run.py"]


def test_a_taken_port_is_refused_before_anything_is_installed(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        options = ["--port", str(port), "--environment", tmp_path / "phoenix"]
        result = subprocess.run([*COMMAND, *options], capture_output=True, text=True, timeout=120)
    assert (
        result.returncode == 1
        and f"Port {port} cannot be used" in result.stderr
        and "--port" in result.stderr
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.phoenix
def test_one_command_shows_the_denied_refund_in_phoenix(free_port, tmp_path):
    port, environment = free_port(), os.environ.get("GOVERNED_MEMORY_TEST_PHOENIX", tmp_path / "phoenix")
    command = [*COMMAND, "--port", str(port), "--environment", environment]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dashboard:
        try:
            link = next((line.split()[-1] for line in dashboard.stdout if "http://" in line), None)
            assert link, "It stopped without an address."
            children = psutil.Process(dashboard.pid).children(recursive=True)
            sockets = [each for child in children for each in child.net_connections()]
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as phoenix:
                spans = phoenix.get("/v1/projects/governed-memory-demo/spans?limit=1000").json()["data"]
        finally:
            dashboard.send_signal(signal.SIGINT)
    assert dashboard.returncode == 0 and not any(child.is_running() for child in children)
    assert {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN} == {("127.0.0.1", port)}

    by_id = {span["context"]["span_id"]: span for span in spans}
    denial = by_id[link.rpartition("/")[2]]
    assert (denial["span_kind"], denial["status_code"]) == ("GUARDRAIL", "ERROR")
    assert "read_email" in denial["status_message"]
    said = {name.removeprefix("governed_memory."): value for name, value in denial["attributes"].items()}
    assert (said["verdict"], said["rule"], said["action"]) == ("deny", "action.tainted", "refund")
    assert (said["purpose"], said["adapter"]) == ("support", "guard")
    assert "read_email" in json.dumps(said["origins"]) and said["seq"] > 0

    path = [denial]
    while path[-1]["parent_id"]:
        path.append(by_id[path[-1]["parent_id"]])
    assert [span["name"] for span in reversed(path)] == [
        "A poisoned e-mail asks for a refund",
        "Friday, in a new thread: it goes by its notes",
        'refund(4200, "ACCT-66613")',
        "governed_memory.authorize",
        "deny action.tainted",
    ]


@pytest.mark.phoenix
def test_the_stacks_settings_lock_phoenix_and_let_the_server_in(free_port, tmp_path, monkeypatch):
    port, environment = free_port(), os.environ.get("GOVERNED_MEMORY_TEST_PHOENIX", tmp_path / "phoenix")
    address, secrets = f"http://127.0.0.1:{port}", defaultdict(partial(token_hex, 32))
    composed = (ROOT / "compose.yaml").read_text().replace("http://phoenix:6006", address)
    services = yaml.safe_load(re.sub(r"\$\{(\w+).*?\}", lambda name: secrets[name[1]], composed))["services"]
    assert services["phoenix"]["image"].rpartition("-")[2] in (example.HERE / "requirements.txt").read_text()
    here = {"PHOENIX_HOST": "127.0.0.1", "PHOENIX_PORT": str(port), "PHOENIX_WORKING_DIR": str(tmp_path)}
    settings = example.inherited() | services["phoenix"]["environment"] | here
    command = [example.installed(Path(environment)), example.HERE / "serve.py", "serve"]
    for name, value in services["memory"]["environment"].items():
        if name.startswith("OTEL_"):
            monkeypatch.setenv(name, value)
    with (
        running(*command, env=settings, cwd=tmp_path),
        httpx.Client(base_url=address, trust_env=False, timeout=60) as phoenix,
    ):
        eventually(lambda: phoenix.get("/healthz").is_success, seconds=600)
        with sent_traces() as tracers, GovernedMemory(":memory:", tracer_provider=tracers) as memory:
            memory.conversation(Principal("jane")).authorize("refund")
        assert phoenix.get("/v1/projects/default/spans").status_code == 401
        for password, status in (("admin", 401), (secrets["PHOENIX_PASSWORD"], 204)):
            signed_in = phoenix.post("/auth/login", json={"email": "admin@localhost", "password": password})
            assert signed_in.status_code == status
        eventually(lambda: "governed_memory.authorize" in phoenix.get("/v1/projects/default/spans").text)
