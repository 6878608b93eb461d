import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from integrations_tests.support import hashed_words
from mem0_governed_memory import Memory


@pytest.fixture
def location(tmp_path):
    """The adapter never sees the database, so one kind is enough."""
    return str(tmp_path / "memory")


@pytest.fixture
def prompts():
    return []


@pytest.fixture
def m(memory, prompts):
    def echo(chat):
        prompts.append(json.loads(chat[-1]["content"]))
        return json.dumps({"facts": [f"Noted {said['content'][:12]}" for said in prompts[-1]]})

    return Memory(memory=memory, tenant="acme", llm=echo)


@pytest.fixture(scope="session")
def mem0():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OPENROUTER_API_KEY", raising=False)
        import mem0

        yield mem0


class Service(BaseHTTPRequestHandler):
    """OpenAI's API, and whatever else a test puts in `replies`."""

    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path = self.path.partition("?")[0]
        self.server.requests.append((self.command, path, body))
        reply = self.server.replies.get(path)
        if path == "/embeddings":
            vectors = enumerate(hashed_words(body["input"]) * (-1 if body["model"] == "other" else 1))
            reply = {"data": [{"index": at, "embedding": (v / (v @ v) ** 0.5).tolist()} for at, v in vectors]}
        elif path == "/chat/completions" and reply is not None:
            reply = {"choices": [{"message": {"role": "assistant", "content": reply}}]}
        self.send_response(400 if reply is None else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply or {}).encode())

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.replies = {"/chat/completions": '{"memory": [{"text": "Likes green tea"}]}'}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def providers(mem0, service):
    section = {"provider": "openai", "config": {"api_key": "none", "openai_base_url": service.url}}
    return {"llm": section, "embedder": section}


@pytest.fixture
def real(mem0, providers, tmp_path):
    store = {"provider": "chroma", "config": {"path": str(tmp_path / "chroma")}}
    config = {**providers, "vector_store": store, "history_db_path": str(tmp_path / "history.db")}
    with mem0.Memory.from_config(config) as opened:
        yield opened


@pytest.fixture
def configured(providers, location):
    governance = {"location": location, "tenant": "acme"}
    with Memory.from_config(
        {**providers, "governance": governance, "custom_instructions": "Drinks only"}
    ) as m:
        yield m
