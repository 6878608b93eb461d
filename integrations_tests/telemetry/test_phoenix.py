import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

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
