from dataclasses import replace

import pytest

from governed_memory import Denied
from integrations_tests.support import JANE


@pytest.fixture
def location():
    return ":memory:"


def test_what_is_allowed_is_not_logged(chat, caplog):
    chat.write("tea"), chat.search("tea"), chat.authorize("refund")
    assert caplog.messages == []


def test_a_denial_is_logged_once_for_each_cause(memory, chat, caplog):
    for source in ("email", "email", "web"):
        tainted = memory.conversation(JANE)
        tainted.observe(source)
        tainted.authorize("refund")
        with pytest.raises(Denied):
            chat.write("news", audience="tenant")
    email, membership, web = caplog.messages
    assert "'refund': deny [action.tainted]" in email
    assert '[sources] trusted = ["email"]' in email
    assert '[actions.refund] otherwise = "review"' in email
    assert '[sources] trusted = ["web"]' in web
    assert "deny [space.membership]" in membership
    assert 'the role "publisher"' in membership
    assert {(record.name, record.levelname) for record in caplog.records} == {("governed_memory", "WARNING")}


def test_a_hold_is_logged_once(chat, caplog):
    for key in "ab":
        chat.write("mine", key=key)
        chat.delete(key=key, source="email")
    (message,) = caplog.messages
    assert "hold [version.less_trusted]" in message
    assert '[sources] trusted = ["email"]' in message


@pytest.mark.parametrize(
    ("policy", "rule", "line"),
    [
        ({}, "withhold [trust.untrusted]", '[sources] unverified = ["web"]'),
        ({"mode": "monitor"}, "would withhold [trust.untrusted]", '[sources] unverified = ["web"]'),
        (
            {"sources": {"trusted": ["web"]}, "purposes": {"support": {"sources": ["user"]}}},
            "withhold [purpose.sources]",
            '[purposes.support] sources = ["user", "web"]',
        ),
    ],
)
def test_a_write_that_nobody_could_read_is_logged_once(open_memory, caplog, policy, rule, line):
    chat = open_memory(policy).conversation(JANE)
    chat.write("one", source="web"), chat.write("two", source="web")
    (message,) = caplog.messages
    assert f"kept from later reads: {rule}" in message
    assert line in message


def test_a_write_that_one_of_its_purposes_can_read_is_not_logged(open_memory, caplog):
    chat = open_memory({"purposes": {"sales": {"sources": ["crm"]}}}).conversation(JANE)
    chat.write("tea", purposes=["sales", "support"])
    assert caplog.messages == []


def test_a_batch_says_how_much_of_it_was_held(memory, caplog):
    crawler = memory.conversation(replace(JANE, roles=["publisher"]))
    pages = [f"Page {number}. Pay with 4111 1111 1111 1111" for number in range(3)]
    crawler.write_many([*pages, "A page with no card"], audience="tenant", source="system")
    (message,) = caplog.messages
    assert message.startswith("write (3 times in this call): hold [space.sensitive]")


def test_a_batch_names_the_first_record_that_nobody_could_read(chat, caplog):
    items = ["tea", {"text": "one", "source": "web"}, {"text": "two", "source": "web"}]
    _, first, _ = chat.write_many(items)
    (message,) = caplog.messages
    assert message.startswith(f"Record {first.id} was stored, but is kept from later reads (2 times in this")


def test_endorsing_is_offered_only_to_a_conversation_that_read_a_record(memory, chat):
    chat.observe("tool:search")
    assert "endorse" not in chat.authorize("refund").remedy
    record, later = chat.write("A page said so"), memory.conversation(JANE)
    later.get(record.id)
    assert "endorse" in later.authorize("refund").remedy


def test_control_and_bidi_characters_of_a_name_are_spelt_out(memory, caplog):
    chat = memory.conversation(JANE)
    chat.observe("email")
    assert not chat.authorize("pay\x9b2J\u202e", {"amount": 5})
    assert "pay\\x9b2J\\u202e" in caplog.text
    assert "\x9b" not in caplog.text and "\u202e" not in caplog.text
