"""Neither a forgotten `policy=` nor a clock that is set back allows what was refused."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from governed_memory import GovernedMemory, IdentityError, TamperedError
from integrations_tests.support import DANA, JANE

STRICT = {"actions": {"get_salary": {"roles": ["hr"]}}, "retention": {"history_days": 1}}
HOUR = timedelta(hours=1)


def is_strict(memory):
    return memory.conversation(JANE).authorize("get_salary").rule == "action.roles"


def test_a_memory_remembers_the_policy_that_it_was_last_given(open_memory, clock):
    chat = open_memory(STRICT).conversation(JANE)
    chat.write_many(["Old", "New"], key="k")
    clock.now += timedelta(days=2)
    reopened = open_memory()
    assert is_strict(reopened)
    reopened.admin(DANA).sweep()
    assert len(chat.history(key="k")) == 1
    open_memory({})
    assert not is_strict(open_memory())


def test_the_variable_names_a_policy_unless_one_is_passed(open_memory, tmp_path, monkeypatch):
    (tmp_path / "policy.toml").write_text('[actions.get_salary]\nroles = ["hr"]')
    monkeypatch.setenv("GOVERNED_MEMORY_POLICY", str(tmp_path / "policy.toml"))
    assert is_strict(open_memory())
    assert not is_strict(open_memory({}))


def test_a_remembered_policy_that_was_edited_is_refused_until_it_is_given_again(tmp_path):
    GovernedMemory(tmp_path, policy=STRICT).close()
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite3")) as database, database:
        database.execute("UPDATE gm_settings SET value = replace(value, 'get_salary', 'other')")
    with pytest.raises(TamperedError, match="policy"):
        GovernedMemory(tmp_path)
    GovernedMemory(tmp_path, policy=STRICT).close()
    with GovernedMemory(tmp_path) as memory:
        assert is_strict(memory)


def test_a_clock_that_is_set_back_revives_nothing(open_memory, clock):
    memory = open_memory({"actions": {"refund": {"otherwise": "review"}}})
    admin, chat = memory.admin(DANA), memory.conversation(JANE, id="ticket")
    key = admin.create_key(users=["jane"], expires=HOUR)
    record = chat.write("A code for one hour", expires=HOUR)
    chat.observe("email")
    admin.approve(chat.authorize("refund", {"amount": 9}).review_id)
    clock.now += 2 * HOUR
    assert chat.get(record.id) is None
    clock.now -= 2 * HOUR
    restarted = open_memory()
    chat = restarted.conversation(JANE, id="ticket")
    assert (chat.get(record.id), chat.search("code")) == (None, [])
    assert chat.authorize("refund", {"amount": 9}).verdict == "hold"
    with pytest.raises(IdentityError):
        restarted.authenticate(key.secret)
    times = [event.time for event in admin.events()]
    assert times == sorted(times)


@pytest.mark.parametrize(("limit", "is_allowed"), [({"max": 50}, False), ({"min": -5000, "max": 50}, True)])
def test_a_limit_admits_a_negative_amount_only_if_it_says_so(open_memory, limit, is_allowed):
    chat = open_memory({"actions": {"refund": {"always_allow": {"amount": limit}}}}).conversation(JANE)
    chat.observe("email")
    assert chat.authorize("refund", {"amount": -4200}).allowed == is_allowed


def test_a_clock_that_once_ran_ahead_destroys_nothing_and_can_be_put_right(
    memory, admin, chat, clock, caplog
):
    record = chat.write("A code for a month", expires=timedelta(days=30))
    clock.now += timedelta(days=365)
    chat.list()
    clock.now -= timedelta(days=365)
    admin.sweep()
    assert (chat.get(record.id), caplog.text.count("accept_clock")) == (None, 1)
    admin.accept_clock()
    assert chat.get(record.id).text == record.text
    assert admin.verify().ok
