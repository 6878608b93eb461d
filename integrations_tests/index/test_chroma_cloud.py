"""Chroma Cloud's quotas and a proxy's error page, from a stand-in in front of a real `chroma run`."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import chromadb
import httpx
import numpy as np
import pytest

from governed_memory import GovernedMemory
from integrations_tests.cli.conftest import run  # noqa: F401
from integrations_tests.index.support import ChromaServer, watch_answers
from integrations_tests.support import JANE, KEY, hashed_words, texts
from langchain_governed_memory import import_chroma

pytestmark = pytest.mark.slow
QUOTA = 300
VECTORS = np.random.default_rng(0).standard_normal((2 * QUOTA + 10, 64))


class Cloud(BaseHTTPRequestHandler):
    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(sent or "{}")
        if max(len(body.get("ids") or ()), body.get("limit") or 0, body.get("n_results") or 0) > QUOTA:
            self.server.refused.append(self.path)
            status, content = 422, b'{"error": "QuotaError", "message": "Quota exceeded"}'
        elif self.server.is_down(self.path, body):
            status, content = 502, b"<html>Bad Gateway</html>"
        else:
            headers = {"Content-Type": "application/json"}
            reply = self.server.chroma.request(self.command, self.path, content=sent, headers=headers)
            status, content = reply.status_code, reply.content
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def behind(tmp_path_factory, free_port):
    with ChromaServer(tmp_path_factory.mktemp("cloud"), free_port()) as server:
        numbers = [f"{n}" for n in range(QUOTA + 10)]
        old = chromadb.HttpClient(server.url).create_collection("old", embedding_function=None)
        old.add(numbers, VECTORS[: len(numbers)], documents=numbers)
        yield server


@pytest.fixture
def cloud(behind):
    with (
        httpx.Client(base_url=behind.url, trust_env=False) as chroma,
        ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as server,
    ):
        server.chroma, server.refused, server.is_down = chroma, [], lambda path, body: False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_index_stays_within_the_quotas(cloud, tmp_path, monkeypatch):
    answers, client = watch_answers(monkeypatch), chromadb.HttpClient(cloud.url)
    # The second opening finds the collection full, and lists it.
    for items in ([{"text": f"{n}", "vector": vector} for n, vector in enumerate(VECTORS)], []):
        with GovernedMemory(tmp_path, key=KEY, embedder=hashed_words, chroma=client, exact_below=0) as memory:
            chat = memory.conversation(JANE)
            chat.write_many(items)
            memory.warm(JANE)
            assert texts(chat.search(vector=VECTORS[7], k=1)) == ["7"]
            assert answers.pop().count() == len(VECTORS)
            assert len(chat.search(vector=VECTORS[7], k=QUOTA)) == QUOTA
    assert cloud.refused == []


def test_an_import_reports_a_bad_gateway_and_a_rerun_finishes(cloud):
    old = chromadb.HttpClient(cloud.url).get_collection("old")
    with GovernedMemory(":memory:", embedder=hashed_words) as memory:
        cloud.is_down = lambda path, body: body.get("offset")
        first = import_chroma(old, memory, owner="jane", source="import")
        assert first.stored == QUOTA
        assert [each.reason[:44] for each in first.problems] == [
            "Chroma failed with Exception after 300 items"
        ]
        cloud.is_down = lambda path, body: False
        second = import_chroma(old, memory, owner="jane", source="import")
        assert (second.stored, second.problems, cloud.refused) == (10, [], [])


@pytest.mark.parametrize("at", ["/identity", "/collections", "/count", "/get"])
def test_the_command_names_a_bad_gateway_wherever_it_comes(cloud, run, at):  # noqa: F811
    cloud.is_down = lambda path, body: path.partition("?")[0].endswith(at)
    result = run(
        f"import {cloud.url} --from chroma --collection old --user jane --source import", exit_code=1
    )
    assert "Chroma" in result.output and "rerun" in result.output and "html" not in result.output
