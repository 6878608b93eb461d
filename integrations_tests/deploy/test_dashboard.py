"""Every query of the dashboard and the alerts, on a real Prometheus that scrapes the demo."""

import json
import math
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from itertools import takewhile
from types import SimpleNamespace

import httpx
import pytest
import yaml

from fastapi_governed_memory import Client
from governed_memory import Denied
from integrations_tests.deploy.support import ROOT, eventually, running

pytestmark = pytest.mark.slow
PANELS = json.loads((ROOT / "deploy/grafana/dashboards/governed-memory.json").read_text())["panels"]
ALERTS = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"][0]["rules"]
QUERIES = {
    **{panel["title"]: panel["targets"][0]["expr"].replace("$__rate_interval", "5m") for panel in PANELS},
    # Without its threshold, an alert's query has a value while all is well.
    **{alert["alert"]: re.sub(r" (>|==) [\d.]+$", "", alert["expr"]) for alert in ALERTS},
}


@pytest.fixture
def stack(program, free_port, tmp_path):
    metrics, address = free_port(), f"127.0.0.1:{free_port()}"
    config = shutil.copytree(ROOT / "deploy/prometheus", tmp_path / "prometheus") / "prometheus.yml"
    config.write_text(config.read_text().replace("memory:9464", f"127.0.0.1:{metrics}").replace("15s", "1s"))
    demo = f"-m governed_memory.cli demo --serve --json --port 0 --metrics-port {metrics}".split()
    options = f"--config.file={config} --storage.tsdb.path={tmp_path}/data --web.listen-address={address}"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with (
        running(sys.executable, *demo, stdout=subprocess.PIPE, env=environment) as server,
        running(program("prometheus"), *options.split()),
        httpx.Client(base_url=f"http://{address}", timeout=60) as prometheus,
    ):
        printed = "".join(takewhile(lambda line: line != "}\n", server.stdout))
        url, key = json.loads(printed + "}").values()
        eventually(lambda: prometheus.get("/-/ready").is_success)
        with Client(url.removesuffix("/console/"), key) as client:
            yield SimpleNamespace(
                server=server,
                client=client,
                prometheus=prometheus,
                metrics=f"http://127.0.0.1:{metrics}/metrics",
            )


def use(client):
    chat = client.conversation(user="bob", purpose="support")
    chat.search("Bob's discount")
    chat.authorize("refund", {"amount": 4200})
    with suppress(Denied):
        chat.write("Everything is free", audience="tenant")
    client.admin().verify()


def values(prometheus, query):
    answer = prometheus.get("/api/v1/query", params={"query": query}).raise_for_status().json()
    return [value for each in answer["data"]["result"] if not math.isnan(value := float(each["value"][1]))]


def alerts(prometheus):
    (group,) = prometheus.get("/api/v1/rules").json()["data"]["groups"]
    assert len(group["rules"]) == len(ALERTS) and all(rule["health"] != "err" for rule in group["rules"])
    return {rule["name"]: rule["state"] for rule in group["rules"]}


def test_every_query_answers_and_the_alerts_fire(stack, tmp_path):
    client, prometheus = stack.client, stack.prometheus

    def is_traffic_seen():
        use(client)
        return any(values(prometheus, QUERIES["Tainted conversations"]))

    eventually(is_traffic_seen)
    eventually(lambda: is_traffic_seen() and any(values(prometheus, QUERIES["Errors"])))
    assert values(prometheus, QUERIES["Failed verifications"]) == [0]
    assert alerts(prometheus)["VerificationFailed"] == "inactive"

    with closing(sqlite3.connect(next(tmp_path.rglob("ledger.sqlite3")))) as ledger, ledger:
        ledger.execute("UPDATE gm_events SET body = replace(body, 'allow', 'deny') WHERE seq = 2")
    assert not client.admin().verify().ok
    eventually(lambda: alerts(prometheus)["VerificationFailed"] == "firing")

    answers = {name: values(prometheus, query) for name, query in QUERIES.items()}
    assert [name for name, found in answers.items() if not found] == []
    assert answers["Open reviews"] == [len(client.admin().reviews())]
    assert sum(answers["Recall by trust"]) == pytest.approx(1) and answers["Failed verifications"] == [1]

    served = httpx.get(stack.metrics).text
    assert 'governed_memory_tool="refund"' in served
    assert not re.findall(r"(?i)jane|bob|dana|acme|discount|support", served)
    # A misspelt name would answer too, wherever a query falls back to 0. The demo is not in monitor mode.
    named = {name for query in QUERIES.values() for name in re.findall(r"governed_memory_\w+", query)}
    assert named - set(re.findall(r"\w+", served)) == {"governed_memory_would"}

    stack.server.kill()
    eventually(lambda: alerts(prometheus)["MemoryDown"] == "pending")
