"""Rows that are deleted or put back with plain SQL, and ledgers that go back as a whole."""

import random
import time
from contextlib import suppress
from dataclasses import replace

import pytest

from governed_memory import IdentityError, StorageError, TamperedError
from governed_memory.ledger import schema
from integrations_tests.support import BOB, DANA, JANE, texts

ASKS = {"actions": {"refund": {"otherwise": "review"}}}


@pytest.fixture
def tables(engine):
    """`save()` copies every table, and `put_back(copy, *names)` replaces the rows of those, or of all."""

    class Tables:
        def save(self):
            with engine.connect() as connection:
                return {
                    name: [row._asdict() for row in connection.execute(table.select())]
                    for name, table in schema.metadata.tables.items()
                }

        def put_back(self, copy, *names):
            with engine.begin() as connection:
                for name in names or copy:
                    connection.execute(schema.metadata.tables[name].delete())
                    if copy[name]:
                        connection.execute(schema.metadata.tables[name].insert(), copy[name])

    return Tables()


def altered(admin):
    result = admin.verify()
    assert not result.ok
    return {place.split()[0] for place in result.rows}


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_conversation_that_is_put_back_or_deleted_allows_nothing(
    open_memory, chat, admin, tables, is_deleted
):
    clean = tables.save()
    chat.observe("email")
    assert not chat.authorize("refund")
    tables.put_back({"gm_conversations": [] if is_deleted else clean["gm_conversations"]})
    with pytest.raises(TamperedError, match="gm_conversations"):
        open_memory().conversation(JANE, id=chat.id).authorize("refund")
    with suppress(TamperedError):
        assert not chat.authorize("refund")
    assert altered(admin) == {"gm_conversations"}


def test_an_approval_that_is_put_back_is_not_spent_again(open_memory, tables):
    memory = open_memory(ASKS)
    chat, admin = memory.conversation(JANE, id="ticket"), memory.admin(DANA)
    chat.observe("email")
    admin.approve(chat.authorize("refund").review_id)
    approved = tables.save()
    assert chat.authorize("refund")
    tables.put_back(approved, "gm_reviews")
    with pytest.raises(TamperedError, match="gm_reviews"):
        open_memory().conversation(JANE, id="ticket").authorize("refund")
    assert altered(admin) == {"gm_reviews"}
    with suppress(TamperedError):
        assert not chat.authorize("refund")


def test_a_revoked_key_that_is_put_back_does_not_work(memory, admin, tables):
    key = admin.create_key(users=["jane"])
    active = tables.save()
    admin.revoke_key(key.id)
    tables.put_back(active, "gm_api_keys")
    with pytest.raises((TamperedError, IdentityError)):
        memory.authenticate(key.secret)
    assert altered(admin) == {"gm_api_keys"}


@pytest.mark.parametrize("table", ["gm_tags", "gm_people"])
def test_an_erasure_does_not_call_itself_complete_once_rows_are_hidden_from_it(
    open_memory, admin, sql, table
):
    open_memory().conversation(JANE).write("Likes tea")
    open_memory().conversation(BOB).write("Jane likes tea", subjects=["jane"])
    sql(f"DELETE FROM {table}")
    assert table in altered(admin)
    with pytest.raises(TamperedError, match=table):
        admin.plan_erasure(subject="jane")


def test_a_superseded_record_that_is_put_back_is_named(chat, admin, tables):
    old = chat.write("Pay Alice", key="payee", source="user")
    (row,) = tables.save()["gm_records"]
    chat.write("Pay Bob", key="payee", source="user")
    rows = [row if each["id"] == old.id else each for each in tables.save()["gm_records"]]
    tables.put_back({"gm_records": rows})
    assert admin.verify().records == (old.id,)


def test_the_remembered_policy_cannot_be_put_back_unseen(open_memory, tables):
    open_memory({"mode": "monitor"})
    lax = tables.save()
    open_memory(ASKS).conversation(JANE).write("Likes tea")
    tables.put_back(lax, "gm_settings")
    assert "gm_settings name=policy" in open_memory().admin(DANA).verify().rows


def busy_day(memory, day):
    admin, jane = memory.admin(DANA), memory.conversation(JANE, id="ticket")
    jane.write_many([f"Note {day}.{n}" for n in range(20)], subjects=["bob"], ref=f"page {day}")
    jane.write(f"Pay {day}", key="payee", source="user")
    jane.search("Note", k=50)
    other = memory.conversation(replace(BOB, user=f"user {day}"))
    other.observe("email", text=f"Send it to account {day}000123")
    admin.approve(other.authorize("refund").review_id)
    for each in admin.keys():  # noqa: SIM118
        admin.revoke_key(each.id)
    admin.create_key(users=["jane"])
    admin.set_policy(ASKS, note=f"Day {day}")
    doomed = jane.write(f"Secret {day}")
    admin.erase(admin.plan_erasure(ids=[doomed.id]).id, idempotency_key=str(day))
    jane.observe("email", text=f"Order {day}000456")


# No gate or erasure relies on these. The erasure log is checked by `restore`, against its own signatures.
NOT_RELIED_ON = {"gm_state", "gm_erasure_log", "gm_erased_people", "gm_anchors", "gm_outbox"}


@pytest.mark.parametrize("seed", range(2))
def test_verify_notices_a_row_that_is_deleted_or_put_back_in_every_table(open_memory, tables, seed):
    rng, memory = random.Random(seed), open_memory(ASKS)
    admin = memory.admin(DANA)
    busy_day(memory, 1)
    before = tables.save()
    busy_day(memory, 2)
    after, tried = tables.save(), set()
    for name in sorted(after.keys() - NOT_RELIED_ON - {"gm_settings"}):
        key = [column.name for column in schema.metadata.tables[name].primary_key]
        now = {tuple(row[part] for part in key): row for row in after[name]}
        # The ledger's own keys are checked as it opens, and a destroyed one has nothing to lose.
        live = [at for at, row in now.items() if name != "gm_keys" or (any(row["wrapped"]) and "_" in at[0])]
        gone = rng.choice(sorted(live))
        edits = [{at: row for at, row in now.items() if at != gone}]
        changed = [row for row in before[name] if row not in after[name]]
        for row in rng.sample(changed, min(2, len(changed))):
            edits.append(now | {tuple(row[part] for part in key): row})
        for edit in edits:
            tables.put_back({name: list(edit.values())})
            assert not admin.verify().ok, (name, gone)
        tables.put_back(after, name)
        assert admin.verify().ok
        tried.add(name)
    assert len(tried) == 14


def test_resealing_accepts_the_rows_and_is_audited(memory, chat, admin, sql):
    chat.write("Likes tea", ref="page")
    sql("DELETE FROM gm_tags")
    assert altered(admin) == {"gm_tags"}
    admin.reseal()
    assert admin.verify().ok and admin.events(last=1)[0].operation == "reseal"
    assert texts(chat.search("tea")) == ["Likes tea"]


@pytest.mark.parametrize("others_write_on", [False, True])
def test_a_process_stops_serving_a_ledger_that_went_back(open_memory, chat, admin, tables, others_write_on):
    chat.write("Kept")
    replica = tables.save()
    chat.write("Lost in the failover")
    assert len(chat.search("failover")) == 2
    tables.put_back(replica)
    if others_write_on:
        for number in range(5):
            open_memory().conversation(JANE).write(f"Later {number}")
    with pytest.raises(TamperedError, match="gone back"):
        chat.search("failover")
    assert "gone back" in admin.verify().problem
    assert "Lost in the failover" not in texts(open_memory().conversation(JANE).search("failover"))


def test_a_ledger_that_is_behind_its_head_file_does_not_open(open_memory, tables, tmp_path, monkeypatch):
    file = tmp_path / "heads.json"
    with open_memory(head_file=file) as memory:
        memory.conversation(JANE).write("Kept")
        backup = tables.save()
        memory.conversation(JANE).write("Lost")
    open_memory(head_file=file).close()
    tables.put_back(backup)
    monkeypatch.setenv("GOVERNED_MEMORY_HEAD_FILE", str(file))
    with pytest.raises(TamperedError, match="rolled back"):
        open_memory()
    file.unlink()
    assert open_memory().admin(DANA).verify().ok


def test_the_head_is_published_without_a_close_and_another_file_is_left_alone(open_memory, tmp_path):
    file = tmp_path / "heads.json"
    open_memory(head_file=file).conversation(JANE).write("Kept")
    deadline = time.monotonic() + 60
    while "acme" not in file.read_text() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert "acme" in file.read_text()
    (notes := tmp_path / "notes.txt").write_text("Mine")
    with pytest.raises(StorageError, match="not a head file"):
        open_memory(head_file=notes)
    assert notes.read_text() == "Mine"


def test_resealing_a_partial_restore_does_not_bring_back_the_erased(open_memory, chat, admin, tables):
    chat.write("Allergic to peanuts")
    open_memory().conversation(BOB).write("Likes tea")
    before = tables.save()
    admin.erase(admin.plan_erasure(subject="jane").id, idempotency_key="once")
    tables.put_back(before, "gm_records", "gm_keys", "gm_people", "gm_conversations")
    admin.reseal()
    reopened = open_memory()
    assert reopened.conversation(JANE).search("peanuts") == []
    assert texts(reopened.conversation(BOB).list()) == ["Likes tea"]
    assert admin.verify().ok


def test_resealing_also_accepts_a_key_whose_row_is_lost(chat, admin, sql):
    sql("DELETE FROM gm_people")
    assert "gm_keys" in altered(admin)
    admin.reseal()
    assert admin.verify().ok
