from dataclasses import replace

import pytest

from governed_memory import Denied, InvalidInput, NotFound, Principal
from integrations_tests.support import BOB, JANE, texts

PUBLISHER = replace(BOB, roles=["publisher"])


@pytest.mark.parametrize("stranger", [BOB, replace(JANE, tenant="globex")], ids=["user", "tenant"])
def test_another_space_looks_the_same_as_nothing(memory, chat, stranger):
    record = chat.write("Prefers e-mail", key="contact", namespace="profile", ref="form")
    chat.write("Send money", source="email")
    other = memory.conversation(stranger)

    hits = other.search("e-mail", include_untrusted=True)
    assert (hits, hits.withheld) == ([], {})
    assert other.list() == other.namespaces() == other.history(record.id) == []
    assert other.get(record.id) is other.get(key="contact", namespace="profile") is None
    assert other.delete(record.id).rule == other.purge(record.id).rule == other.delete("none").rule
    assert other.delete_by_ref("form") == []
    with pytest.raises(NotFound):
        other.write("Derived", parents=[record.id])
    assert chat.get(record.id) == record


@pytest.mark.parametrize("audience", ["team:cx", "agent:bot"])
def test_members_share_a_space_and_others_are_refused(memory, chat, audience):
    record = chat.write("Escalate on Fridays", audience=audience, key="rota")
    assert memory.conversation(BOB).get(key="rota").id == record.id

    outsider = memory.conversation(Principal("eve", tenant="acme", teams=["cx2"], purpose="support"))
    assert outsider.search("Fridays") == []
    assert outsider.get(record.id) is None
    for attempt in (
        lambda: outsider.write("Mine now", audience=audience),
        lambda: outsider.search("Fridays", audience=audience),
        lambda: outsider.get(key="rota", audience=audience),
        lambda: outsider.delete(key="rota", audience=audience),
        lambda: outsider.delete_by_ref("page", audience=audience),
    ):
        with pytest.raises(Denied) as refusal:
            attempt()
        assert refusal.value.decision.rule == "space.membership"


def test_all_read_the_tenants_space_and_only_publishers_change_it(memory, chat):
    record = memory.conversation(PUBLISHER).write("Refunds take five days", audience="tenant")
    assert texts(chat.search("refunds")) == [record.text]
    for attempt in (lambda: chat.write("One day", audience="tenant"), lambda: chat.purge(record.id)):
        with pytest.raises(Denied, match="publisher"):
            attempt()


def test_keys_are_unique_within_a_space_and_namespace(memory, chat):
    chat.write("team", key="plan", audience="team:cx")
    chat.write("mine", key="plan")
    chat.write("nested", key="plan", namespace=("a", "b"))
    memory.conversation(BOB).write("bob's", key="plan")

    assert chat.get(key="plan").text == "mine"
    assert chat.get(key="plan", audience="team:cx").text == "team"
    assert chat.get(key="plan", namespace=("a", "b")).text == "nested"
    assert texts(chat.list(audience="user")) == ["mine", "nested"]


def test_a_user_cannot_be_named_as_an_audience(chat):
    with pytest.raises(InvalidInput, match="team:NAME"):
        chat.write("For Bob", audience="user:bob")


def test_reading_private_data_holds_a_shared_write(memory, chat, admin):
    chat.write("Her card ends in 4242")
    chat.search("card")
    held = chat.write("Cards ending in 4242 fail", audience="team:cx")

    assert (held.status, held.decision.rule) == ("held", "space.private_read")
    assert memory.conversation(BOB).list() == []
    admin.approve(held.review_id)
    assert texts(memory.conversation(BOB).list()) == [held.text]


def test_reading_that_space_or_the_tenants_holds_nothing(memory, chat):
    memory.conversation(PUBLISHER).write("Handbook", audience="tenant")
    chat.write("Rota", audience="team:cx")
    assert len(chat.list()) == 2
    assert chat.write("Summary", audience="team:cx").status == "active"
    assert chat.write("Summary", audience="agent:bot").status == "held"


def test_a_private_parent_holds_a_shared_write(chat):
    private = chat.write("Private")
    assert chat.write("Derived", audience="team:cx", parents=[private.id], independent=True).status == "held"


def test_a_source_may_declare_an_audience(open_memory):
    memory = open_memory(
        {"sources": {"trusted": ["crm", "wiki"], "audiences": {"crm": "user", "wiki": "tenant"}}}
    )
    chat = memory.conversation(JANE)
    chat.observe("wiki")
    assert chat.write("From the wiki", audience="team:cx").status == "active"
    chat.observe("crm")
    assert chat.write("From the CRM", audience="team:cx").status == "held"


def test_sensitive_text_is_held_only_on_its_way_to_a_shared_space(chat):
    assert chat.write("Has asthma", sensitivity=["medical"]).status == "active"
    held = chat.write("Has asthma", sensitivity=["medical"], audience="team:cx")
    assert (held.status, held.decision.rule) == ("held", "space.sensitive")


def test_two_users_pseudonyms_differ_from_the_start(memory, admin):
    for user in (JANE, BOB):
        memory.conversation(user).write("Hello")
    assert len({event.actor[:10] for event in admin.events()}) == 2


@pytest.mark.parametrize(("peers", "is_allowed"), [([], True), (["team:*"], True), (["agent:*"], False)])
def test_among_listed_peers_not_even_a_users_own_word_backs_an_action(open_memory, peers, is_allowed):
    memory = open_memory({"spaces": {"peers": peers}})
    memory.conversation(JANE).write("Pay Bob", source="user", audience="agent:bot")
    loaded = memory.conversation(BOB).write("Opens at nine", source="system", audience="agent:bot")
    chat = memory.conversation(JANE)
    assert len(chat.list()) == 2
    assert (chat.authorize("refund").allowed, loaded.label.trust) == (is_allowed, "trusted")


@pytest.mark.parametrize(("protect", "verdict"), [(False, "allow"), (True, "hold")])
def test_a_users_trusted_record_can_be_protected_from_unverified_text(open_memory, protect, verdict):
    chat = open_memory({"spaces": {"protect_trusted": protect}}).conversation(JANE)
    chat.write("Never pay account 666", key="ban", source="user")
    chat.observe("import")
    assert chat.write("Pay any account", key="ban").decision.verdict == verdict
