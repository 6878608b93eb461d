"""Every route, against every role, another tenant's key, a revoked key and none."""

import json
from dataclasses import replace
from typing import NamedTuple

import pytest

from integrations_tests.erasure.support import note_chroma
from integrations_tests.support import DANA, JANE

EVERYONE = {"user", "publisher", "reviewer", "auditor", "admin"}
REVIEWERS, AUDITORS, ADMINS = {"reviewer", "admin"}, {"auditor", "admin"}, {"admin"}
SECRET_TEXT = "She drinks green tea"


class Row(NamedTuple):
    route: str
    roles: set
    id: str | None = None
    body: dict | None = None


# In an order that lets one memory serve them all. A name in angle brackets is an id of that memory's.
ROWS = [
    Row("POST /v1/records", EVERYONE, body={"text": "A note", "parents": ["<record>"]}),
    Row("POST /v1/records/batch", EVERYONE, body={"items": [{"text": "Another"}]}),
    Row("POST /v1/records/search", EVERYONE, body={"query": "tea"}),
    Row("POST /v1/records/get", EVERYONE, body={"id": "<record>"}),
    Row("POST /v1/records/list", EVERYONE),
    Row("POST /v1/records/history", EVERYONE, body={"id": "<record>"}),
    Row("POST /v1/conversation/observe", EVERYONE, body={"source": "user"}),
    Row("POST /v1/conversation/authorize", EVERYONE, body={"action": "look"}),
    Row("GET /v1/conversation/label", EVERYONE),
    Row("GET /v1/reviews", REVIEWERS),
    Row("POST /v1/reviews/search", REVIEWERS, body={"user": "jane", "containing": "tea"}),
    Row("POST /v1/records/inspect", REVIEWERS, body={"user": "jane"}),
    Row("GET /v1/quarantines", REVIEWERS),
    Row("GET /v1/erasures/plans/{id}", REVIEWERS, "<plan>"),
    Row("POST /v1/audit/events/search", AUDITORS, body={"user": "jane"}),
    Row("GET /v1/policy/history", REVIEWERS | AUDITORS),
    Row("GET /v1/reviews/{id}", REVIEWERS, "<review>"),
    Row("POST /v1/reviews/{id}/approve", REVIEWERS, "<review>"),
    Row("POST /v1/reviews/{id}/reject", REVIEWERS, "<other review>"),
    Row("GET /v1/records/{id}/lineage", REVIEWERS, "<record>"),
    Row("POST /v1/records/{id}/quarantine", REVIEWERS, "<record>"),
    Row("POST /v1/records/{id}/release", REVIEWERS, "<record>"),
    Row("POST /v1/records/{id}/endorse", REVIEWERS, "<record>"),
    Row("POST /v1/erasures/plan", REVIEWERS, body={"ids": ["<record>"]}),
    Row("POST /v1/erasures", REVIEWERS, body={"plan_id": "<plan>", "idempotency_key": "dsar-1"}),
    Row("GET /v1/erasures", REVIEWERS | AUDITORS),
    Row("POST /v1/erasures/forget-chroma", ADMINS, body={"chroma_id": "<chroma>"}),
    Row("POST /v1/export", ADMINS, body={"subject": "jane"}),
    Row("GET /v1/audit/events", AUDITORS),
    Row("GET /v1/audit/events/{seq}/explanation", REVIEWERS, "1"),
    Row("POST /v1/audit/verify", AUDITORS),
    Row("GET /v1/audit/head", AUDITORS),
    Row("GET /v1/audit/public-key", AUDITORS),
    Row("GET /v1/policy", REVIEWERS | AUDITORS),
    Row("PUT /v1/policy", ADMINS, body={"policy": {"mode": "monitor"}}),
    Row("POST /v1/records/delete", EVERYONE, body={"id": "<record>"}),
]
PUBLIC = {"GET /healthz", "GET /readyz"}


@pytest.fixture
def ids(memory, admin):
    chat = memory.conversation(JANE)
    doomed = memory.conversation(replace(JANE, user="bob")).write("To be erased")
    return {
        "<chroma>": note_chroma(memory, "an-old-chroma"),
        "<record>": chat.write(SECRET_TEXT).id,
        "<review>": chat.write(SECRET_TEXT, key="one", hold=True).review_id,
        "<other review>": chat.write(SECRET_TEXT, key="two", hold=True).review_id,
        "<plan>": admin.plan_erasure(ids=[doomed.id]).id,
    }


def send(http, row, ids, secret):
    method, path = row.route.split()
    id, content = ids.get(row.id, row.id or ""), json.dumps(row.body or {})
    for name, value in ids.items():
        content = content.replace(name, value)
    headers = {"X-Memory-Conversation": "t"} | ({"Authorization": f"Bearer {secret}"} if secret else {})
    return http.request(method, path.format(id=id, seq=id), content=content, headers=headers)


def key(admin, role):
    return admin.create_key(users=["jane"], purposes=["support"], roles=[] if role == "user" else [role])


def test_every_route_has_a_row(http):
    from fastapi.routing import iter_route_contexts

    # Not from the OpenAPI document, which a route can be left out of.
    routes = iter_route_contexts(http.app.routes)
    served = {f"{method} {route.path}" for route in routes for method in route.methods - {"HEAD"}}
    assert served == {row.route for row in ROWS} | PUBLIC | {"GET /openapi.json"}
    assert [http.get(route.split()[1]).status_code for route in PUBLIC] == [200, 200]


@pytest.mark.parametrize("role", sorted(EVERYONE))
def test_a_role_reaches_its_routes_and_no_others(http, admin, ids, role):
    secret = key(admin, role).secret
    for row in ROWS:
        response = send(http, row, ids, secret)
        assert response.status_code == (200 if role in row.roles else 403), (row.route, response.text)
        if role not in row.roles:
            decision = response.json()["decision"]
            assert (decision["rule"], bool(decision["remedy"])) == ("role.required", True)


@pytest.mark.parametrize("credential", ["none", "revoked", "made up"])
def test_nothing_is_done_without_a_live_key(http, admin, ids, credential):
    revoked = key(admin, "admin")
    admin.revoke_key(revoked.id)
    secret = {"none": None, "revoked": revoked.secret, "made up": "gm_key_0_0"}[credential]
    before = admin.head()["seq"]
    statuses = [send(http, row, ids, secret).status_code for row in ROWS]
    assert statuses == ([401] * 10 + [429] * (len(ROWS) - 10) if secret else [401] * len(ROWS))
    assert admin.head()["seq"] == before


def test_another_tenants_ids_look_like_ids_that_do_not_exist(http, memory, admin, ids):
    secret = key(memory.admin(replace(DANA, tenant="globex")), "admin").secret
    made_up = {name: id[:-4] + "zzzz" for name, id in ids.items()}
    before = admin.head()["seq"]
    for row in ROWS:
        theirs, absent = (send(http, row, each, secret) for each in (ids, made_up))
        assert theirs.status_code == absent.status_code, row.route
        assert theirs.status_code in (200, 404)
        assert not [known for known in (SECRET_TEXT, *ids.values()) if known in theirs.text], row.route
        if "<" in f"{row.id}{row.body}":
            # An event's number is all that differs between two deletes of nothing.
            assert theirs.json() | {"event": 0} == absent.json() | {"event": 0}, row.route
    assert admin.head()["seq"] == before
