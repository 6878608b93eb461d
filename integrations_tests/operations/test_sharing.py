"""One record with a list of readers."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from fastapi.testclient import TestClient
from llama_index.core.schema import TextNode

import langchain_governed_memory as langchain
import llama_index_governed_memory as llama_index
from fastapi_governed_memory import Client, create_app
from governed_memory import Denied, InvalidInput, NotFound, Principal, Rule
from integrations_tests.support import DANA, hashed_words, texts

READERS = ["team:hr", "team:legal", "user:hana"]
TEXT = "Severance at Acme is three months"


def who(user, *teams, publisher=False):
    return Principal(user, tenant="acme", teams=teams, roles=["publisher"] * publisher)


LOADER = who("loader", "hr", "legal", "sales", publisher=True)
HR, LEGAL, BOTH = who("henry", "hr"), who("lea", "legal"), who("bo", "hr", "legal")
HANA, SALES = who("hana"), who("sam", "sales")


@pytest.fixture
def as_(memory):
    return memory.conversation


@pytest.fixture
def publish(as_):
    def write(audience=READERS, text=TEXT, **options):
        return as_(LOADER).write(text, **{"key": "doc", "source": "system", "audience": audience} | options)

    return write


def all_that_is_seen(chat, id, clock):
    reads = [
        chat.search("severance"),
        chat.search("severance", include_history=True),
        chat.search("severance", as_of=clock.now),
        chat.context("severance").records,
        chat.related("Acme").records,
        chat.list(),
        chat.get_many([id, {"key": "doc"}, {"key": "doc", "audience": READERS}]),
        chat.history(id),
        chat.history(key="doc"),
    ]
    assert not any(read.withheld for read in reads)
    return [texts(filter(None, read)) for read in reads]


def test_each_reader_gets_it_once_and_nobody_else_learns_of_it(as_, publish, clock):
    record = publish()
    assert record.audience == tuple(READERS)
    publish(key="other", source="email", audience=["user:nobody"])
    for reader in (HR, LEGAL, BOTH, HANA):
        assert all_that_is_seen(as_(reader), record.id, clock) == [[TEXT]] * 6 + [[TEXT] * 3, [TEXT], [TEXT]]
    for other in (SALES, who("Hana"), replace(BOTH, tenant="other"), DANA):
        assert not any(all_that_is_seen(as_(other), record.id, clock))
        assert as_(other).delete(record.id).rule is Rule.RECORD_ABSENT
        with pytest.raises(NotFound):
            as_(other).write("Child", parents=[record.id])


def test_a_new_list_holds_at_once_everywhere_and_embeds_nothing(open_memory, as_, clock):
    embedded = []
    loader = open_memory(embedder=lambda batch: embedded.extend(batch) or hashed_words(batch))
    text = f"{TEXT}. {'The rest is routine. ' * 30}"
    first = loader.conversation(LOADER).write(text, key="doc", source="system", audience=READERS)
    assert texts(as_(LEGAL).search("severance")) == texts(as_(HANA).search("severance")) == [text]
    embedded.clear()
    clock.now += timedelta(hours=1)
    options = {"key": "doc", "source": "system", "reinforce": True}
    second = loader.conversation(LOADER).write(text, audience=["team:hr", "team:sales"], **options)
    assert (second.version, embedded) == (2, [])
    for removed in (LEGAL, HANA):
        assert not any(all_that_is_seen(as_(removed), first.id, clock))
        assert as_(removed).search("severance", as_of=first.updated_at) == []
    assert [each.version for each in as_(HR).history(key="doc")] == [1, 2]
    assert [each.version for each in as_(SALES).history(key="doc")] == [2]
    assert TEXT in as_(SALES).search("severance")[0].passage


def test_a_rollback_keeps_todays_readers(as_, publish):
    publish()
    publish(["team:hr"], "Severance is two months")
    restored = as_(LOADER).rollback(key="doc", version=1, audience=["team:hr"], source="system")
    assert (restored.text, restored.audience, restored.version) == (TEXT, ("team:hr",), 3)
    assert as_(LEGAL).list() == []


@pytest.mark.parametrize(
    ("writer", "audience"),
    [
        (HR, ["team:hr", "team:legal"]),
        (HR, ["team:hr", "user:hana"]),
        (HR, ["user:hana"]),
        (HR, ["team:hr", "tenant"]),
        (who("loader", publisher=True), ["team:hr"]),
    ],
)
def test_the_writer_must_be_allowed_each_entry(as_, writer, audience):
    with pytest.raises(Denied, match=r"space\.membership"):
        as_(writer).write(TEXT, audience=audience)


def test_a_member_may_name_their_teams_and_themselves(as_):
    record = as_(BOTH).write(TEXT, audience=("team:legal", "user", "user:bo", "team:legal"), source="user")
    assert record.audience == ("team:legal", "user:bo")
    assert as_(who("bo")).get(record.id).label.trust == "trusted"
    assert as_(LEGAL).get(record.id).label.trust == "unverified"
    assert as_(BOTH).delete(record.id, source="user").allowed and as_(LEGAL).list() == []


@pytest.mark.parametrize(
    "audience", [[], {"team:hr": 1}, ["hr"], ["user: "], [None], '["team:hr"]', "person:p_1", ["listed"]]
)
def test_a_bad_list_is_refused(as_, audience):
    with pytest.raises(InvalidInput, match="audience"):
        as_(LOADER).write(TEXT, audience=audience)


def test_a_reader_cannot_change_it_for_the_others(as_, publish):
    record = publish()
    for change in (
        lambda chat: chat.write("Mine", key="doc", audience=["team:hr"], source="system"),
        lambda chat: chat.delete(key="doc", audience=["team:hr"], source="system"),
        lambda chat: chat.purge(record.id, source="system"),
        lambda chat: chat.rollback(record.id),
    ):
        with pytest.raises(Denied, match=r"space\.membership"):
            change(as_(HR))
    publish(["team:hr", "team:legal"])
    assert as_(BOTH).write(TEXT, key="doc", audience=["team:hr"], source="system").status == "held"
    assert texts(as_(LEGAL).list()) == [TEXT]


def test_strangers_use_one_key_without_meeting(as_, publish):
    own = as_(HANA).write("My diary", key="doc", audience=["user"], source="user")
    publish(["team:hr"])
    assert as_(SALES).write("Ours", key="doc", audience=["team:sales"], if_version=0).version == 1
    assert publish(["team:hr", "team:legal"]).version == 2
    assert [as_(each).get(key="doc").text for each in (HANA, HR, SALES)] == ["My diary", TEXT, "Ours"]
    assert as_(LOADER).purge(own.id, source="system").rule is Rule.RECORD_ABSENT


def test_one_batch_writes_versions_of_one_record(as_):
    items = [{"text": "One", "audience": READERS}, {"text": "Two", "audience": ["team:hr"]}]
    assert [each.version for each in as_(LOADER).write_many(items, key="doc", source="system")] == [1, 2]


def test_without_a_key_only_the_same_list_is_a_repeat(publish):
    first, again, other = (publish(each, key=None) for each in (READERS, READERS[::-1], ["team:hr"]))
    assert first.id == again.id != other.id


def test_a_publisher_who_is_no_reader_changes_and_removes_it(as_, publish):
    publish(["user:hana"], ref="hr.pdf")
    record = publish(["user:hana"], "Changed", ref="hr.pdf")
    assert (record.version, as_(LOADER).get(record.id)) == (2, None)
    assert as_(SALES).delete_by_ref("hr.pdf", audience=["team:sales"]) == []
    assert all(as_(LOADER).delete_by_ref("hr.pdf", audience=READERS, source="system"))
    assert as_(HANA).list() == []
    assert as_(LOADER).purge(key="doc", audience=READERS, source="system").allowed
    assert as_(HANA).history(key="doc") == []


@pytest.mark.parametrize(
    ("audience", "status"),
    [
        ("team:hr", "active"),
        (["team:legal", "user:hana"], "active"),
        (["team:hr", "team:sales"], "held"),
        ("tenant", "held"),
    ],
)
def test_what_was_read_goes_no_further_than_its_list(as_, publish, audience, status):
    publish()
    chat = as_(LOADER)
    chat.search("severance")
    assert chat.write("A summary", audience=audience).status == status


def test_what_one_team_knows_is_held_from_a_longer_list(as_, admin, publish):
    publish("team:hr")
    chat = as_(LOADER)
    chat.search("severance")
    held = chat.write("A summary", key="summary", audience=READERS)
    assert (held.status, as_(HANA).list()) == ("held", [])
    assert admin.review(held.review_id).record.audience == tuple(READERS)
    admin.approve(held.review_id)
    assert texts(as_(HANA).list()) == ["A summary"]


def test_an_approval_is_for_the_list_that_was_last_asked_for(as_, admin):
    chat = as_(LOADER)
    chat.write(TEXT, key="doc", audience=READERS, hold=True)
    admin.approve(chat.write(TEXT, key="doc", audience=["team:hr"], hold=True).review_id)
    assert (texts(as_(HR).list()), as_(HANA).list()) == ([TEXT], [])


def test_a_search_of_some_audiences_keeps_to_the_lists_that_name_them(as_, publish):
    publish(["team:hr", "user:bo"])
    found = {
        each: bool(as_(BOTH).search("x", audience=each))
        for each in ("team:hr", "team:legal", "user", "user:bo")
    }
    assert found == {"team:hr": True, "team:legal": False, "user": False, "user:bo": True}
    with pytest.raises(Denied):
        as_(LOADER).search("x", audience="user:bo")


def test_a_critical_slot_comes_first_for_its_readers_alone(open_memory):
    as_ = open_memory({"slots": {"doc": {"critical": True}}}).conversation
    as_(LOADER).write_many([{"text": TEXT, "key": "doc"}], audience=READERS, source="system")
    as_(LOADER).write("Lunch", audience=["team:sales"], source="system")
    assert [hit.critical for hit in as_(HANA).search("lunch")] == [True]
    assert texts(as_(SALES).search("lunch")) == ["Lunch"]
    assert texts(as_(LOADER).search("lunch", audience="team:sales")) == ["Lunch"]


def test_other_lists_change_no_score(as_, publish):
    publish()
    before = as_(HANA).search("severance months")[0].score
    for number in range(40):
        publish(["team:sales"], f"Severance {number}", key="churn")
        assert as_(HANA).search("severance months")[0].score == before


def test_it_is_quarantined_and_erased_once(as_, admin, publish):
    record = publish()
    admin.quarantine(record.id)
    assert as_(BOTH).search("severance").withheld == {"record.quarantined": 1}
    admin.release(record.id)
    assert admin.erase(admin.plan_erasure(ids=[record.id]).id, idempotency_key="once").complete
    assert [as_(each).search("severance") for each in (HR, HANA)] == [[], []]
    assert publish().version == 1 and admin.verify().ok


def test_a_named_user_is_not_on_the_chain_and_leaves_the_list_when_erased(as_, admin, publish):
    as_(LOADER).preview_write(TEXT, audience=READERS)
    record = publish()
    reader = as_(LOADER)
    reader.get(record.id)
    reader.write("A summary", audience="team:sales")
    assert "hana" not in json.dumps([event.body for event in admin.events()])
    assert admin.erase(admin.plan_erasure(subject="hana").id, idempotency_key="once").complete
    assert (as_(HR).get(record.id).audience, as_(HANA).list()) == (("team:hr", "team:legal"), [])
    assert as_(HR).attest("doc") and admin.report()


def test_a_reviewer_finds_it_under_each_team(admin, publish):
    publish()
    assert [len(admin.records(audience=f"team:{team}")) for team in ("hr", "legal", "sales")] == [1, 1, 0]


def test_through_langchains_store(memory):
    def store(principal, audience=None):
        return langchain.GovernedVectorStore(memory, principal=principal, audience=audience, source="system")

    store(LOADER, READERS).add_texts([TEXT], ids=["doc"])
    assert [each.page_content for each in store(HANA).similarity_search("severance")] == [TEXT]
    store(LOADER, ["team:hr"]).add_texts([TEXT], ids=["doc"])
    assert store(HANA).similarity_search("severance") == []
    assert [each.id for each in store(LOADER, READERS).get_by_ids(["doc"])] == ["doc"]
    assert store(LOADER, READERS).delete(["doc"]) and store(HR).similarity_search("severance") == []


def test_clearing_a_llama_index_store_takes_only_its_own(memory, as_):
    shared, team = (
        llama_index.GovernedVectorStore(memory, principal=LOADER, audience=each, source="system")
        for each in (READERS, "team:hr")
    )
    shared.add([TextNode(text="Shared")])
    team.add([TextNode(text="Ours")])
    team.clear()
    assert texts(as_(HR).list()) == ["Shared"]
    team.add([TextNode(text="Ours")])
    shared.clear()
    assert texts(as_(HR).list()) == ["Ours"]


def test_over_http(memory, admin):
    key = admin.create_key(users=["bo"], teams=["hr", "legal"])
    with TestClient(create_app(memory)) as http:
        chat = Client("http://testserver", key.secret, http=http).conversation("t", user="bo")
        assert chat.write(TEXT, key="doc", audience=READERS[:2]).audience == tuple(READERS[:2])
        assert chat.delete(key="doc", audience=READERS[:2]).allowed and chat.list() == []


@pytest.mark.parametrize("audience", [None, "team:hr"])
def test_a_delete_that_misses_the_list_does_not_pass_for_success(as_, publish, audience):
    publish()
    for remove in (as_(LOADER).delete, as_(LOADER).purge):
        with pytest.raises(InvalidInput, match="list of readers"):
            remove(key="doc", audience=audience)
    assert as_(SALES).delete(key="doc").rule == Rule.RECORD_ABSENT
