"""The client gives what the library gives."""

import inspect
from datetime import timedelta

import httpx
import pytest

from fastapi_governed_memory import Client, RemoteAdmin, RemoteConversation, wire
from governed_memory import (
    Admin,
    Conflict,
    Conversation,
    Denied,
    IdentityError,
    InvalidInput,
    NotFound,
    Policy,
    Principal,
    StorageError,
    Throttled,
    verify_statement,
)
from governed_memory.types import WriteOptions
from integrations_tests.support import JANE, texts


@pytest.fixture
def client(connect):
    return connect(any_user=True, purposes=["*"], sources=["user", "email"], roles=["admin"])


@pytest.fixture
def remote(client):
    return client.conversation("remote", user="jane", purpose="support")


def test_reads_and_writes_give_the_librarys_results(client, remote, memory, chat, clock):
    options = {"key": "drink", "namespace": ("food",), "metadata": {"cups": [1, 2.5, None]}}
    first = remote.write("Coffee", source="user", expires=timedelta(days=400), at=clock.now, **options)
    assert first == chat.get(first.id) and first.decision.allowed
    assert (first.expires, first.at) == (clock.now + timedelta(days=400), clock.now)
    second = remote.write("Green tea", if_version=1, ttl=timedelta(days=500), **options)
    assert (second.label.origins, second.label.trust) == ({"unguarded"}, "unverified")
    chat.write("Tea with poison", source="email")
    reader = memory.conversation(JANE)

    hits, local = remote.search("tea"), reader.search("tea")
    assert (hits, hits.withheld, hits.decisions) == (local, {"trust.untrusted": 1}, local.decisions)
    assert remote.list() == reader.list() == [remote.get(key="drink", namespace="food")]
    assert remote.history(second.id) == reader.history(second.id)
    untainted = client.conversation(user="jane", purpose="support")
    assert untainted.delete(second.id, source="user").allowed and remote.get(second.id) is None

    batch = remote.write_many(["A", {"text": "B", "source": "email"}], source="user", subjects=iter(["bob"]))
    assert [(record.source, record.subjects) for record in batch] == [("user", ("bob",)), ("email", ("bob",))]


def test_a_keyed_write_may_reinforce(remote):
    first = remote.write("Tea", key="drink")
    assert remote.write("Tea", key="drink", reinforce=True).id == first.id


@pytest.mark.parametrize(
    ("body", "method", "local_only"),
    [
        (wire.Write, Conversation.write, {"vector", "identifiers", "created_at", "updated_at"}),
        (wire.Search, Conversation.search, {"vector"}),
        (wire.Get, Conversation.get, set()),
        (wire.Listing, Conversation.list, set()),
        (wire.History, Conversation.history, set()),
        (wire.Delete, Conversation.delete, set()),
        (wire.Observe, Conversation.observe, set()),
        (wire.Authorize, Conversation.authorize, set()),
        (wire.ReviewSearch, Admin.reviews, set()),
        (wire.Decide, Admin.approve, {"review_id"}),
        (wire.Inspect, Admin.records, set()),
        (wire.Quarantine, Admin.quarantine, {"record_id"}),
        (wire.PlanErasure, Admin.plan_erasure, set()),
        (wire.Erase, Admin.erase, set()),
        (wire.Export, Admin.export, set()),
        (wire.EventSearch, Admin.events, {"on_altered"}),
        (wire.SetPolicy, Admin.set_policy, set()),
    ],
)
def test_each_of_the_librarys_options_travels_or_is_kept_back_by_name(body, method, local_only):
    options = set(inspect.signature(method).parameters) - {"self"}
    if "options" in options:
        options = options - {"options"} | WriteOptions.__optional_keys__
    assert set(body.model_fields) == options - local_only


@pytest.mark.parametrize(("remote", "local"), [(RemoteConversation, Conversation), (RemoteAdmin, Admin)])
def test_the_clients_methods_take_what_the_librarys_take(remote, local):
    def taken(method):
        parameters = inspect.signature(method).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters if each.name != "on_altered"]

    # The library's `verify` also reads files.
    names = {name for name, _ in inspect.getmembers(remote, inspect.isfunction)} - {"__init__", "verify"}
    assert {name: taken(getattr(remote, name)) for name in names} == {
        name: taken(getattr(local, name)) for name in names
    }


def test_a_url_may_be_pasted_and_a_bad_one_is_named(http, admin):
    secret = admin.create_key(roles=["admin"]).secret
    assert Client(f"\ufeff{http.base_url}/\r\n", secret, http=http).admin().policy() == Policy()
    for url in ("memory.test:8000", "http://memory.test:port", "", None):
        with pytest.raises(InvalidInput, match="http://"):
            Client(url, secret, http=http)


async def test_taint_carries_across_requests_to_a_review(client, remote, memory):
    admin = client.admin(user="dana")
    assert admin.set_policy({"actions": {"refund": {"otherwise": "review"}}}) == admin.policy() != Policy()
    assert await remote.aauthorize("refund", {"amount": 4200})
    assert remote.observe("email", ref="msg-1").trust == "untrusted"
    assert remote.label == memory.conversation(JANE, "remote").label
    assert remote.write("She is owed 4200", source="user").label.trust == "untrusted"

    held, other = (remote.authorize("refund", {"amount": amount}) for amount in (4200, 1))
    assert (held.verdict, held.rule) == ("hold", "action.tainted")
    assert admin.reviews()[0] == admin.review(held.review_id)
    assert "email" in str(admin.explain(held.event))
    assert admin.approve(held.review_id).status == "approved"
    assert admin.reject(other.review_id).status == "rejected"
    assert remote.authorize("refund", {"amount": 4200}).rule == "review.approved"
    assert admin.set_policy(None) == Policy()


def test_curation_erasure_and_audit(client, remote, admin, monkeypatch):
    record, there = remote.write("Green tea"), client.admin()
    assert there.lineage(record.id) == admin.lineage(record.id)
    assert there.quarantine(record.id, "Odd").record.quarantine_reason == "Odd"
    assert there.release(record.id).record.status == "active" and there.endorse(record.id).endorsed
    assert [each["text"] for each in there.export("jane")["records"]] == ["Green tea"]

    plan = there.plan_erasure(subject="jane")
    receipt = there.erase(plan.id, idempotency_key="dsar-1")
    assert texts(plan.records) == ["Green tea"] and there.receipts() == admin.receipts() == [receipt]
    assert verify_statement(receipt.document, there.public_key())
    assert there.verify(head=there.head()) == admin.verify()

    monkeypatch.setattr("fastapi_governed_memory.client.MOST_EVENTS", 2)
    for options in ({}, {"last": 5}, {"after": 1, "limit": 4}, {"limit": 0}):
        assert there.events(**options) == admin.events(**options)


@pytest.mark.parametrize("name", ["Zoë 山田", " 100%25 ", "a\r\nX-Memory-User: bob"])
def test_any_name_travels_in_a_header(client, memory, name):
    client.conversation(name, user=name).write("Tea")
    assert memory.conversations(Principal(name, tenant="acme")) == [name]


def test_errors_are_the_librarys(client, remote, http):
    remote.write("Tea", key="drink")
    with pytest.raises(Conflict):
        remote.write("Coffee", key="drink", if_version=0)
    with pytest.raises(InvalidInput, match="empty"):
        remote.write(" ")
    circular = {}
    circular["a"] = circular
    for metadata in ({"a": object()}, {(1, 2): "a"}, circular):
        with pytest.raises(InvalidInput, match="not JSON"):
            remote.write("Tea", metadata=metadata)
    with pytest.raises(InvalidInput, match="vector"):
        remote.search("tea", vector=[1.0])
    for id in ("rev_0", "..", "a/b?c"):
        with pytest.raises(NotFound):
            client.admin().review(id)
    intruder = client.conversation("remote", user="bob", purpose="support")
    with pytest.raises(Denied) as denied:
        intruder.list()
    assert denied.value.decision.rule == "conversation.owner" and denied.value.decision.event
    assert client.conversation().authorize("refund").rule == "credential.user"

    stranger = Client(str(http.base_url), "gm_key_0_0\n", http=http).admin()
    for kind in [IdentityError] * 10 + [Throttled]:
        with pytest.raises(kind) as raised:
            stranger.policy()
    assert raised.value.retry_after > 0


def refuse(request):
    raise httpx.ConnectError("Refused")


@pytest.mark.parametrize(
    "answer", [refuse, lambda _: httpx.Response(502, text="<html>"), lambda _: httpx.Response(200, json={})]
)
def test_what_is_not_the_server_never_authorizes(answer):
    client = Client("http://memory.test", "key", http=httpx.Client(transport=httpx.MockTransport(answer)))
    with pytest.raises(StorageError):
        client.conversation().authorize("refund")
