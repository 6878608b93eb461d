import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from governed_memory.cli import main
from governed_memory.facts import evaluation
from integrations_tests.facts.scripting import Model, event, state

CASES = evaluation.shipped_cases()
SOME = [case for case in CASES if case.id in ("typos-1", "typos-4", "sarcasm-2", "languages-4")]


def perfect(messages):
    """It knows the labels."""
    message = json.loads(messages[-1]["content"])["message"]
    case = next(case for case in CASES if case.message == message)
    gone = [{**case.known[at], "ended": True} for at in case.gone]
    new = [event(words.split("|")[-1]) for words in case.new]
    if '"new"' not in messages[0]["content"]:
        return json.dumps({"facts": gone + new})
    asked = json.loads(messages[-1]["content"])["new"]
    pairs = [(fact, known) for fact in asked for known in fact["known"] if known["text"] == fact["text"]]
    return json.dumps({"matches": [{"new": a["id"], "known": b["id"], "relation": "ends"} for a, b in pairs]})


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"]))
        models = {
            "perfect": perfect,
            "silent": Model(),
            "babbling": lambda _: None,
            "reckless": Model(state("employer", "Works at Acme"), state("city", "Lives in Oz")),
        }
        model = models.get(body["model"])
        reply = {"choices": [{"message": {"content": model(body["messages"])}}]} if model else {}
        self.send_response(401 if body["model"] == "locked" else 200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def few(monkeypatch):
    monkeypatch.setattr(evaluation, "shipped_cases", lambda: SOME)


def run(url, model, *more, key="sk-secret"):
    arguments = ["facts", "eval", "--base-url", url, "--model", model, *more]
    return CliRunner().invoke(main, arguments, env={"OPENAI_API_KEY": key}, catch_exceptions=False)


def test_the_set_is_large_and_its_cases_are_distinct():
    assert len({case.message for case in CASES}) == len({case.id for case in CASES}) == len(CASES) >= 60


@pytest.mark.slow
def test_a_model_that_knows_the_labels_passes_every_case(endpoint):
    report = json.loads(run(endpoint.url, "perfect", "--json").stdout)
    assert (report["passed"], report["failed"]) == (len(CASES), {})


@pytest.mark.parametrize(
    ("model", "passed", "faults"),
    [
        ("perfect", 4, set()),
        ("silent", 1, {"stale", "missed"}),
        ("babbling", 0, {"unreadable"}),
        ("reckless", 0, {"lost", "stale", "missed", "invented"}),
    ],
)
def test_models_get_different_scores(endpoint, few, model, passed, faults):
    report = json.loads(run(endpoint.url, model, "--json").stdout)
    assert (report["passed"], {name for name, count in report["faults"].items() if count}) == (passed, faults)
    assert set(endpoint.requests) == {("/v1/chat/completions", "Bearer sk-secret")}


def test_the_report_for_people_and_an_endpoint_with_no_key(endpoint, few):
    assert "silent passed 1 of 4 model-labelled cases" in run(endpoint.url, "silent", key=None).stdout
    assert {key for _, key in endpoint.requests} == {None}


@pytest.mark.parametrize(("model", "cause"), [("locked", "HTTP 401"), ("other", "not a chat completion")])
def test_a_failing_endpoint_gets_no_score(endpoint, model, cause):
    result = run(endpoint.url, model)
    assert (result.exit_code, result.stdout, len(endpoint.requests)) == (1, "", 1)
    assert cause in result.stderr and "sk-secret" not in result.stderr


def test_a_bad_url_or_key_is_refused_before_any_request(endpoint):
    assert "--base-url must be" in run(endpoint.url.removeprefix("http://"), "silent").stderr
    assert "OPENAI_API_KEY holds" in run(endpoint.url, "silent", key="sk-é").stderr
    assert endpoint.requests == []
