"""A real Chroma server, and a way to see that Chroma answered."""

import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
from chromadb.api.models.Collection import Collection


class ChromaServer:
    """`chroma run` on loopback. Stopping it is a crash."""

    def __init__(self, folder, port):
        self.data, self.port, self.url = folder / "chroma", port, f"http://127.0.0.1:{port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = ["--host", "127.0.0.1", "--port", str(self.port), "--path", self.data]
        command = [Path(sys.executable).with_name("chroma"), "run", *options]
        self.process = subprocess.Popen(command, cwd=self.data.parent, stdout=subprocess.DEVNULL)
        with ExitStack() as failing, httpx.Client(trust_env=False) as client:
            failing.callback(self.stop)
            for _ in range(600):
                with suppress(httpx.TransportError):
                    client.get(f"{self.url}/api/v2/heartbeat")
                    failing.pop_all()
                    return
                time.sleep(0.1)
            pytest.fail("The Chroma server did not start.")

    def stop(self):
        self.process.kill()
        self.process.wait()


def watch_answers(monkeypatch):
    """A list that gets the collection behind each query that Chroma answers."""
    answered, query = [], Collection.query

    def spy(self, **options):
        result = query(self, **options)
        answered.append(self)
        return result

    monkeypatch.setattr(Collection, "query", spy)
    return answered
