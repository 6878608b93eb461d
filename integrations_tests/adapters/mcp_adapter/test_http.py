"""Streamable HTTP, with the app in this process."""

import logging
from contextlib import asynccontextmanager
from dataclasses import replace

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import INTERNAL_ERROR

from governed_memory import InvalidInput, SignInThrottle
from integrations_tests.support import DANA, JANE
from mcp_governed_memory import create_app, create_server

FACT = "She drinks green tea"
URL = "http://127.0.0.1/mcp"
REMEMBER = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "remember", "arguments": {"text": FACT}},
}


@pytest.fixture
def key(admin):
    return admin.create_key("desk", users=["jane"], purposes=["support"])


@asynccontextmanager
async def serving(memory, key=None, **options):
    app = create_app(memory, **options)
    headers = {"accept": "application/json"} | ({"authorization": f"Bearer {key.secret}"} if key else {})
    async with (
        app.router.lifespan_context(app),
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), headers=headers) as http,
    ):
        yield http


async def call(memory, key, tool, mode="auto", **arguments):
    """A new server and a new connection each time."""
    async with (
        serving(memory, key) as http,
        Client(streamable_http_client(URL, http_client=http), mode=mode) as client,
    ):
        return await client.call_tool(tool, arguments)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_taint_stays_with_the_key_across_connections_and_restarts(memory, chat, admin, mode):
    key, other = (
        admin.create_key(users=["jane"], purposes=["support"], default_source="agent") for _ in "12"
    )
    chat.write(FACT, source="import")
    assert not (await call(memory, key, "check_action", mode, action="refund")).is_error
    assert FACT in (await call(memory, key, "recall", mode, query="tea")).content[0].text
    assert (
        "action.tainted" in (await call(memory, key, "check_action", mode, action="refund")).content[0].text
    )
    assert not (await call(memory, other, "check_action", mode, action="refund")).is_error


async def test_a_keys_wider_grants_are_not_the_models(memory, chat, admin):
    key = admin.create_key(users=["jane"], purposes=["support"], sources=["*"], include_untrusted=True)
    chat.write("She is owed 4200", source="email")
    await call(memory, key, "remember", text=FACT)
    found = (await call(memory, key, "recall", query="owed")).structured_content
    assert [(each["text"], each["source"]) for each in found["memories"]] == [(FACT, "unguarded")]
    assert (await call(memory, key, "check_action", action="refund")).is_error


async def test_the_key_names_the_tenant_whatever_is_around_the_server(memory):
    theirs = memory.admin(replace(DANA, tenant="globex")).create_key(users=["jane"], purposes=["support"])
    with memory.conversation(JANE) as around:
        around.write(FACT)
        assert (await call(memory, theirs, "recall", query="tea")).structured_content["memories"] == []


async def test_refused_requests_name_the_cause_and_store_nothing(memory, chat, admin, key):
    revoked = admin.create_key(users=["jane"])
    admin.revoke_key(revoked.id)
    for_two = admin.create_key(users=["jane", "bob"])
    oversized = {**REMEMBER, "padding": "x" * 4 * 2**20}
    async with serving(memory, key, allowed_hosts=["memory.test"]) as http:
        for headers, body, status, cause in [
            ({"authorization": ""}, REMEMBER, 401, "Bearer"),
            ({"authorization": "Bearer gm_wrong"}, REMEMBER, 401, "unknown"),
            ({"authorization": f"Bearer {revoked.secret}"}, REMEMBER, 401, "revoked"),
            ({"authorization": f"Bearer {for_two.secret}"}, REMEMBER, 403, "credential.user"),
            ({"host": "other.test"}, REMEMBER, 421, "Host"),
            ({"host": "other.test", "authorization": "Bearer gm_wrong"}, REMEMBER, 421, "Host"),
            ({"origin": "https://other.test"}, REMEMBER, 403, "Origin"),
            ({}, oversized, 413, "too large"),
            ({}, [REMEMBER], 400, "single"),
        ]:
            response = await http.post(URL, json=body, headers=headers)
            assert (response.status_code, cause in response.text) == (status, True), cause
        assert chat.list() == []
        assert (await http.post(URL, json=REMEMBER, headers={"host": "memory.test:443"})).status_code == 200
        assert len(chat.list()) == 1
        admin.revoke_key(key.id)
        assert (await http.post(URL, json=REMEMBER)).status_code == 401


async def test_failed_sign_ins_are_throttled(memory):
    async with serving(memory, throttle=SignInThrottle(failures=2)) as http:
        answers = [await http.post(URL, json=REMEMBER, headers={"authorization": "Bearer no"}) for _ in "123"]
    assert [answer.status_code for answer in answers] == [401, 401, 429]
    assert int(answers[-1].headers["retry-after"]) > 0


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
async def test_no_text_or_secret_is_logged_even_at_debug(memory, key, caplog, version):
    caplog.set_level(logging.DEBUG)
    bodies = [
        REMEMBER,
        {"text": FACT},
        {**REMEMBER, "params": FACT},
        {**REMEMBER, "params": {"name": FACT}},
        {**REMEMBER, "params": {"name": "remember", "arguments": FACT}},
        {**REMEMBER, "params": {"name": "recall", "arguments": {"query": "tea"}}},
    ]
    async with serving(memory, key) as http:
        for body in bodies:
            response = await http.post(URL, json=body, headers={"mcp-protocol-version": version})
            assert response.status_code < 500
    assert caplog.records and "green tea" not in caplog.text and key.secret not in caplog.text


@pytest.mark.parametrize(("sent", "error"), [("", ""), ("Bearer old", ', error="invalid_token"')])
async def test_a_challenge_says_whether_a_key_was_refused(memory, sent, error):
    async with serving(memory) as http:
        response = await http.post(URL, json=REMEMBER, headers={"authorization": sent})
    assert response.headers["www-authenticate"] == f'Bearer realm="governed-memory"{error}'


async def test_two_keys_name_nobody(memory, chat, admin, key):
    keys = (key, admin.create_key(users=["bob"]))
    async with serving(memory) as http:
        headers = [("authorization", f"Bearer {each.secret}") for each in keys]
        assert (await http.post(URL, json=REMEMBER, headers=headers)).status_code == 401
    assert chat.list() == []


async def test_a_failing_ledger_is_logged_and_not_described(memory, key, caplog):
    async with serving(memory, key) as http:
        memory.close()
        response = await http.post(URL, json=REMEMBER)
    assert (response.status_code, response.json()["error"]["code"]) == (503, INTERNAL_ERROR)
    assert "closed" in caplog.text and "closed" not in response.text


async def test_an_integer_is_what_the_schema_calls_one(memory, chat, key):
    chat.write_many(["Green tea", "Black tea"])
    assert len((await call(memory, key, "recall", query="tea", k=1.0)).structured_content["memories"]) == 1
    for k in (1.5, True, "1"):
        assert (await call(memory, key, "recall", query="tea", k=k)).is_error


@pytest.mark.parametrize("create", [create_app, lambda memory: create_server(memory, JANE)])
def test_a_location_in_the_memorys_place_is_refused_at_once(create):
    with pytest.raises(InvalidInput, match="must be a GovernedMemory"):
        create("./memory")
