"""What a request may claim, and what bad input gets."""

import asyncio
import json

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from fastapi_governed_memory import ConversationMiddleware, create_app, create_console
from governed_memory import InvalidInput
from integrations_tests.support import BOB, JANE, hashed_words, texts

TEXT = "my diagnosis is private"


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture
def jane(bearer):
    return bearer(users=["jane"], purposes=["support"])


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (f'{{"text": "{TEXT}"', 400, "not valid JSON"),
        (f'{{"text": "{TEXT}\\ud800"}}', 400, "not valid JSON"),
        (f'{{"text": "{TEXT} é"}}'.encode("latin-1"), 400, "UTF-8"),
        (f'{{"text": "{TEXT}"}}'.encode("utf-16"), 400, "UTF-8"),
        ('{"text": "x", "metadata": {"a": ' + "[" * 100_000, 400, "not valid JSON"),
        ("", 422, "text: Field required"),
        (f'["{TEXT}"]', 422, "object"),
        (f'{{"txet": "{TEXT}"}}', 422, "unknown field 'txet'"),
        (f'{{"text": "x", "{TEXT}": 1}}', 422, "unknown field"),
        (f'{{"text": "{TEXT}", "user": "bob"}}', 422, "unknown field 'user'"),
        (f'{{"text": "{TEXT}", "tenant": "globex"}}', 422, "unknown field 'tenant'"),
        (f'{{"text": "{TEXT}", "identifiers": ["card"]}}', 422, "unknown field 'identifiers'"),
        (f'{{"text": ["{TEXT}"]}}', 422, "text: Input should be a valid string"),
        (f'{{"text": "{TEXT}", "hold": "false"}}', 422, "hold: Input should be a valid boolean"),
        (f'{{"text": "x", "expires": "{TEXT}"}}', 422, "expires is not a valid time"),
        (f'{{"text": "{TEXT}", "expires": "12:30"}}', 422, "expires is not a valid time"),
        (f'{{"text": "x", "expires": "P {TEXT}"}}', 422, "expires"),
        (f'{{"text": "{TEXT}", "metadata": {{"a": NaN}}}}', 422, "NaN"),
        (f'{{"text": "{TEXT}", "source": ""}}', 422, "non-empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_names_its_cause_and_stores_nothing(http, admin, jane, content, status, cause):
    before = admin.head()["seq"]
    response = http.post("/v1/records", content=content, headers=jane | {"X-Memory-Conversation": "t"})
    assert (response.status_code, response.json()["error"]) == (status, "InvalidInput")
    assert cause in response.json()["message"] and "diagnosis" not in response.text
    assert admin.head()["seq"] == before


def test_a_body_as_an_editor_saves_it_is_the_same(http, jane):
    saved = b'\xef\xbb\xbf{\r\n  "text": "Tea"\r\n}\r\n\r\n'
    assert http.post("/v1/records", content=saved, headers=jane).json()["text"] == "Tea"


@pytest.mark.parametrize("declared", [True, False])
async def test_an_oversized_body_is_refused_without_reading_it_all(memory, jane, chat, declared):
    headers = [(name.lower().encode(), value.encode()) for name, value in jane.items()]
    headers += [(b"content-length", b"100000")] if declared else [(b"transfer-encoding", b"chunked")]
    scope = {"type": "http", "method": "POST", "path": "/v1/records", "query_string": b"", "headers": headers}
    chunks, sent = [b'{"text": "'.ljust(100, b"x"), *[b"x" * 100] * 998, b'"}'.rjust(100, b"x")], []

    async def receive():
        return {"type": "http.request", "body": chunks.pop(0), "more_body": bool(chunks)}

    async def send(message):
        sent.append(message)

    await create_app(memory, max_body_bytes=1_000, console=False)(scope, receive, send)
    assert sent[0]["status"] == 413 and "1,000 bytes" in json.loads(sent[1]["body"])["message"]
    assert len(chunks) == (1_000 if declared else 989)
    assert chat.list() == []


def test_a_field_in_the_wrong_place_is_not_ignored(http, jane):
    assert http.post("/v1/records/list?user=bob", headers=jane).status_code == 422


@pytest.mark.parametrize(
    ("path", "body", "headers", "rule"),
    [
        ("", {"text": TEXT}, {"X-Memory-User": "bob"}, "credential.user"),
        ("", {"text": TEXT}, {"X-Memory-Purpose": "sales"}, "credential.purpose"),
        ("", {"text": TEXT, "purposes": "*"}, {}, "credential.purpose"),
        ("", {"text": TEXT, "source": "user"}, {}, "credential.source"),
        ("", {"text": TEXT, "source": "@reads"}, {}, "credential.source"),
        ("", {"text": TEXT, "independent": True}, {}, "credential.option"),
        ("/batch", {"items": [{"text": TEXT}, {"text": "x", "source": "user"}]}, {}, "credential.source"),
        ("/batch", {"items": [{"text": TEXT}, {"text": "x", "independent": True}]}, {}, "credential.option"),
        ("/delete", {"key": "plan", "source": "system"}, {}, "credential.source"),
        ("/search", {"query": TEXT, "include_untrusted": True}, {}, "credential.option"),
        ("/list", {"include_untrusted": True}, {}, "credential.option"),
        ("/get", {"key": "plan", "include_untrusted": True}, {}, "credential.option"),
        ("/history", {"key": "plan", "include_untrusted": True}, {}, "credential.option"),
    ],
)
def test_a_request_cannot_claim_more_than_its_key(http, admin, jane, path, body, headers, rule):
    before = admin.head()["seq"]
    response = http.post(f"/v1/records{path}", json=body, headers=jane | headers)
    assert (response.status_code, response.json()["decision"]["rule"]) == (403, rule)
    assert [(event.operation, event.rule) for event in admin.events(after=before)] == [("admit", rule)]


def test_a_request_with_no_conversation_has_one_of_its_own_and_cannot_authorize(http, jane):
    http.post(
        "/v1/conversation/observe", json={"source": "email"}, headers=jane | {"X-Memory-Conversation": "t"}
    )
    assert http.post("/v1/records", json={"text": "Tea"}, headers=jane).json()["label"]["origins"] == [
        "unguarded"
    ]
    for path, body in (("authorize", {"action": "refund"}), ("observe", {"source": "email"})):
        for headers in ({}, {"X-Memory-Conversation": ""}):
            response = http.post(f"/v1/conversation/{path}", json=body, headers=jane | headers)
            assert response.status_code == 422 and "X-Memory-Conversation" in response.text


@pytest.mark.parametrize("users", [["jane", "bob"], ["%FF"], [""]])
def test_an_ambiguous_header_is_refused(http, bearer, users):
    headers = [*bearer(any_user=True).items(), *(("X-Memory-User", user) for user in users)]
    assert http.post("/v1/records/list", headers=headers).status_code == 422


@pytest.mark.parametrize(
    ("method", "path", "field"), [("PUT", "policy", "policy"), ("POST", "audit/verify", "head")]
)
def test_a_string_is_never_taken_for_a_file_on_the_server(http, bearer, tmp_path, method, path, field):
    (tmp_path / "file").write_text('mode = "monitor"')
    body = {field: str(tmp_path / "file")}
    response = http.request(method, f"/v1/{path}", json=body, headers=bearer(roles=["admin"]))
    assert response.status_code == 422 and "should be an object" in response.text


@pytest.mark.parametrize(
    ("sent", "error"), [("", ""), ("Basic amFuZQ==", ""), ("bearer old", ', error="invalid_token"')]
)
def test_a_challenge_says_whether_a_token_was_refused(http, sent, error):
    response = http.get("/v1/policy", headers={"Authorization": sent})
    assert response.headers["WWW-Authenticate"] == f'Bearer realm="governed-memory"{error}'


def test_a_wrong_method_is_told_all_the_right_ones(memory):
    outer = FastAPI()
    outer.mount("/memory", create_app(memory))
    for path, methods in [
        ("v1/policy", "GET, PUT"),
        ("v1/erasures", "GET, POST"),
        ("console/policy", "GET, HEAD, POST"),
        ("healthz", "GET, HEAD"),
    ]:
        response = TestClient(outer).delete(f"/memory/{path}")
        assert (response.status_code, response.headers["Allow"]) == (405, methods)


def test_a_monitor_may_probe_with_head(http, memory):
    assert [http.head(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    memory.close()
    assert http.head("/readyz").status_code == 503


def test_a_parameter_given_twice_is_refused(http, bearer):
    response = http.get("/v1/reviews?status=open&status=approved", headers=bearer(roles=["reviewer"]))
    assert response.status_code == 422 and "twice" in response.text


def test_a_guesser_is_throttled_and_locks_nobody_out(http, jane):
    guesses = [http.get("/v1/policy", headers={"Authorization": f"Bearer gm_key_{n}_0"}) for n in range(11)]
    assert [guess.status_code for guess in guesses] == [401] * 10 + [429]
    assert int(guesses[-1].headers["Retry-After"]) > 0
    assert http.post("/v1/records/list", headers=jane).status_code == 200


def test_mounted_in_an_app_it_ignores_that_apps_conversation(memory, jane, chat):
    outer = FastAPI()
    outer.add_middleware(ConversationMiddleware, conversation=lambda _: memory.conversation(BOB))
    outer.mount("/memory", create_app(memory))
    http = TestClient(outer)
    assert http.post("/memory/v1/records", json={"text": "Tea"}, headers=jane).status_code == 200
    assert (texts(chat.list()), memory.conversation(BOB).list()) == (["Tea"], [])
    assert http.get("/memory/console/sign-in").status_code == 200


def test_there_is_no_page_that_loads_outside_assets_and_the_console_is_optional(http):
    assert {http.get(path).status_code for path in ("/docs", "/redoc", "/console/sign-in")} == {404}


def test_a_failing_ledger_is_not_ready_and_says_nothing_of_itself(http, memory, jane, caplog):
    memory.close()
    for response in (http.get("/readyz"), http.post("/v1/records/list", headers=jane)):
        assert response.status_code == 503 and "closed" not in response.text
    assert "closed" in caplog.text and http.get("/healthz").status_code == 200


def test_the_ledger_and_the_embedder_are_never_used_on_the_event_loop(open_memory, clock, jane):
    on_loop = []

    def noting(function):
        return lambda *arguments: on_loop.append(asyncio._get_running_loop()) or function(*arguments)

    http = TestClient(create_app(open_memory(embedder=noting(hashed_words), clock=noting(clock))))
    assert http.post("/v1/records", json={"text": "Tea"}, headers=jane).is_success
    assert http.get("/readyz").is_success
    assert set(on_loop) == {None}


def test_odd_arguments_of_a_held_action_do_not_break_the_queue(open_memory, connect):
    chat = open_memory({"actions": {"refund": {"otherwise": "review"}}}).conversation(JANE)
    chat.observe("email")
    chat.authorize("refund", {"amount": float("inf")})
    reviewer = connect(roles=["reviewer"]).admin()
    assert reviewer.reviews()[0].arguments == {"amount": "Infinity"}
    chat.authorize("refund", {"note": "\ud800"})
    assert reviewer.reviews()[1].arguments == {"note": "\ud800"}


def test_values_at_the_ends_of_their_range_get_no_500(memory, bearer):
    headers = bearer(users=["jane"], roles=["admin"]) | {"X-Memory-Conversation": "t"}
    http = TestClient(create_app(memory, console=False), headers=headers, raise_server_exceptions=False)
    times = ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00", "0001-01-01", "P999999999D", "-P9999D"]
    deep = json.loads("[" * 150 + "]" * 150)
    requests = [
        *(("records", {"text": time, field: time}) for time in times for field in ("at", "expires", "ttl")),
        *(("records/search", {"query": "a", "as_of": time}) for time in times),
        ("records", {"text": "a", "key": "a", "if_version": 10**30}),
        ("records", {"text": "a", "confidence": 10**400}),
        ("records/list", {"offset": 10**30, "limit": 10**30}),
        ("records/list", {"filter": {"a": {"$gt": 10**400}}}),
        ("records/list", {"filter": {"a": deep}}),
        ("conversation/authorize", {"action": "refund", "arguments": {"a": 10**400, "b": deep}}),
        ("audit/verify", {"head": {"kind": "head", "seq": 10**30, "signature": "00", "a": deep}}),
        ("records/search", {"query": "a"}),
        ("records/list", {}),
        ("export", {"subject": "jane"}),
    ]
    assert [each for each in requests if http.post(f"/v1/{each[0]}", json=each[1]).status_code >= 500] == []
    for policy in ({"reviews": {"approval_minutes": 10**30}}, {"sensitive": {"a": deep}}, {"a": 1}):
        assert http.put("/v1/policy", json={"policy": policy}).status_code == 422


@pytest.mark.parametrize("create", [create_app, create_console])
def test_a_location_in_the_memorys_place_is_refused_at_once(create):
    with pytest.raises(InvalidInput, match="must be a GovernedMemory"):
        create("./memory")
