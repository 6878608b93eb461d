"""Selecting by the names that people have to hand, and what follows when they match nothing."""

from dataclasses import replace

import pytest

from governed_memory import InvalidInput, verify_statement
from integrations_tests.erasure.support import erase, on_sqlite, visible
from integrations_tests.support import BOB, DANA, JANE, texts
from langchain_governed_memory import GovernedVectorStore
from langgraph_governed_memory import GovernedStore
from mem0_governed_memory import Memory


@pytest.mark.parametrize(("subject", "tenant"), [("jnae", "acme"), (" jnae ", "acme"), ("jane", "globex")])
def test_finding_nothing_is_said_signed_and_logged(memory, chat, caplog, subject, tenant):
    chat.write("Likes tea")
    admin = memory.admin(replace(DANA, tenant=tenant))
    plan = admin.plan_erasure(subject=subject)
    receipt = admin.erase(plan.id, idempotency_key="k")
    assert plan.nothing_found and receipt.nothing_found and admin.export(subject)["nothing_found"]
    assert receipt.complete and verify_statement(receipt.document, admin.public_key())
    assert not verify_statement(receipt.document | {"nothing_found": False}, admin.public_key())
    assert caplog.text.count("holds nothing") == 3 and subject.strip() not in caplog.text.lower()


@pytest.mark.parametrize("held", ["name", "mention"])
def test_a_name_or_a_mention_is_something(memory, admin, caplog, held):
    if held == "name":
        memory.conversation(JANE).list()
    else:
        memory.conversation(BOB).write("She likes tea", subjects=["jane"])
    for call in (admin.export, lambda name: admin.plan_erasure(subject=name)):
        with pytest.raises(InvalidInput, match="spaces around subject"):
            call("jane\u00a0")
    assert not admin.export("jane")["nothing_found"] and not admin.plan_erasure(subject="jane").nothing_found
    assert not erase(admin, subject="jane").nothing_found and "holds nothing" not in caplog.text


@pytest.mark.parametrize("part", ["key", "source", "ref"])
def test_stray_spaces_are_refused(chat, admin, part):
    chat.write("Likes tea", **{part: "user"})
    with pytest.raises(InvalidInput, match=f"spaces around {part}"):
        admin.plan_erasure(**{part: " user"})


def test_a_name_that_truly_has_spaces_is_erased_alone(memory, chat, admin):
    chat.write("Likes tea")
    memory.conversation(replace(JANE, user="jane ")).list()
    assert erase(admin, subject="jane ").person and visible(memory, JANE) == ["Likes tea"]


def test_pasted_ids_work(chat, admin):
    id = chat.write("Likes tea").id
    admin.quarantine(f" {id}\r\n")
    plan = admin.plan_erasure(ids=[f" {id}\t"])
    assert admin.erase(f"{plan.id} ", idempotency_key="k").records == (id,)


@on_sqlite
def test_each_adapters_id_is_a_key(memory, admin):
    mem0 = Memory(memory=memory, llm=lambda _: "{}", tenant="acme")
    store, vectors = GovernedStore(memory, principal=JANE), GovernedVectorStore(memory, principal=JANE)
    gone, kept = (mem0.add(text, user_id="jane", infer=False)["results"][0]["id"] for text in ("Tea", "Cats"))
    store.put(("users",), "profile", {"city": "Oslo"})
    GovernedStore(memory, principal=BOB).put(("users",), "profile", {"city": "Rome"})
    vectors.add_texts(["One", "Two"], ids=["doc-1", "doc-2"])

    assert texts(admin.plan_erasure(metadata={"mem0.user_id": "jane"}).records) == ["Tea", "Cats"]
    for selector in ({"key": f"mem0:{gone}"}, {"key": "profile", "subject": "jane"}, {"key": "doc-1"}):
        receipt = erase(admin, **selector)
        assert (len(receipt.records), receipt.person) == (1, None)
    assert [each["id"] for each in mem0.get_all(filters={"user_id": "jane"})["results"]].count(kept) == 1
    assert mem0.get(gone) is None and store.get(("users",), "profile") is None
    assert (visible(memory, JANE), len(visible(memory, BOB))) == (["Cats", "Two"], 1)


@pytest.mark.parametrize("fate", ["open", "lapsed", "reject", "approve"])
def test_someone_elses_review_goes_with_the_text_that_it_held(memory, admin, sql, fate):
    bob = memory.conversation(replace(BOB, teams=["cx"]))
    options = {"audience": "team:cx", "sensitivity": ["health"]}
    other = bob.write("Unrelated", **options).decision.review_id
    held = bob.write("She is ill", key="note", subjects=["jane"], **options)
    if fate == "lapsed":
        bob.write("Sam is ill", key="note", subjects=["sam"], **options)
    elif fate != "open":
        getattr(admin, fate)(held.decision.review_id)
    assert admin.export("jane")["reviews"] == []

    assert erase(admin, subject="jane").reviews == (held.decision.review_id,)
    left = {id for (id,) in sql("SELECT id FROM gm_reviews")}
    assert other in left and held.decision.review_id not in left and admin.verify().ok


def test_what_a_conversation_observed_is_exported_and_found_by_a_query(memory, chat, admin):
    chat.observe("email", text="Ann lives on Mill Lane")
    memory.conversation(BOB, id="other").observe("email", text="Nothing of hers")
    assert admin.export("jane")["conversations"][0]["seen"] == ["ann lives on mill lane"]
    assert admin.plan_erasure(query="Mill Lane").related_conversations == ("ticket-1",)
    assert admin.plan_erasure(query="Mill Lane", subject="bob").related_conversations == ()
    assert len(erase(admin, query="Mill Lane", include_lineage=True).conversations) == 1
    assert admin.export("jane")["conversations"] == []


def test_a_reader_that_keeps_a_records_identifiers_is_related(memory, chat, admin):
    chat.observe("user", text="Mine is jane@example.com")
    record = chat.write("Mail jane@example.com")
    memory.conversation(JANE, id="reader").get(record.id)
    assert admin.plan_erasure(ids=[record.id]).related_conversations == ("reader", "ticket-1")
