"""Changes made in the database itself, by someone without the master key."""

from dataclasses import replace

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from governed_memory import StorageError, TamperedError
from integrations_tests.support import BOB, DANA, JANE

SIX = [f"note {n}" for n in range(6)]
places = st.integers(1, 6)


def test_any_edit_removal_or_swap_of_events_is_located(memory, admin, sql):
    memory.conversation(JANE).write_many(SIX)
    sql("CREATE TABLE saved AS SELECT * FROM gm_events")
    tamperings = {
        "edit": "UPDATE gm_events SET body = REPLACE(body, 'allow', 'deny') WHERE seq IN (:a, :b)",
        "remove": "DELETE FROM gm_events WHERE seq IN (:a, :b)",
        "cut": "DELETE FROM gm_events WHERE seq >= :a OR seq >= :b",
        "swap": "UPDATE gm_events SET (body, signature) = (SELECT body, signature FROM saved "
        "WHERE saved.seq + gm_events.seq = :a + :b) WHERE seq IN (:a, :b)",
    }

    @settings(max_examples=40, suppress_health_check=[HealthCheck.too_slow])
    @given(st.sampled_from(sorted(tamperings)), places, places)
    def check(kind, a, b):
        assume(kind != "swap" or a != b)
        sql("DELETE FROM gm_events")
        sql("INSERT INTO gm_events SELECT * FROM saved")
        assert admin.verify().ok
        sql(tamperings[kind], a=a, b=b)
        result = admin.verify()
        assert (result.ok, result.first_bad) == (False, min(a, b))

    check()


@pytest.mark.parametrize(
    ("change", "first_bad"), [("seq = 4, hash = :hash", 5), ("""policy = '{"mode":"monitor"}'""", 7)]
)
def test_an_altered_head_is_found_and_stops_the_tenant(memory, admin, sql, change, first_bad):
    chat = memory.conversation(JANE)
    chat.write_many(SIX)
    sql(f"UPDATE gm_tenants SET {change}", hash=admin.events()[3].hash)
    sql("DELETE FROM gm_events WHERE seq >= :seq", seq=first_bad)
    assert admin.verify().first_bad == first_bad
    with pytest.raises(TamperedError, match="audit verify"):
        chat.write("papering over it")


@pytest.mark.parametrize("columns", ["content", "state", "vector", "space", "space, slot, state, content"])
def test_a_row_edited_or_moved_is_never_served(memory, sql, columns):
    janes, bobs = (memory.conversation(who).write(f"{who.user}'s", key="k") for who in (JANE, BOB))
    copy = (
        f"UPDATE gm_records SET ({columns}) = (SELECT {columns} FROM gm_records WHERE id = :a) WHERE id = :b"
    )
    sql(copy, a=janes.id, b=bobs.id)
    with pytest.raises(TamperedError, match=f"record {bobs.id} was changed"):
        memory.conversation(JANE if "space" in columns else BOB).search("anything")


def test_a_deleted_row_is_not_revived(chat, sql):
    record = chat.write("gone")
    chat.delete(record.id)
    sql("UPDATE gm_records SET status = 'active'")
    with pytest.raises(TamperedError):
        chat.get(record.id)


def test_a_conversation_cannot_borrow_a_clean_label(open_memory, memory, chat, sql):
    ((tainted,),) = sql("SELECT id FROM gm_conversations")
    chat.observe("email")
    memory.conversation(JANE, id="clean")
    sql("UPDATE gm_conversations SET body = (SELECT body FROM gm_conversations WHERE id != :id)", id=tainted)
    with pytest.raises(TamperedError):
        open_memory().conversation(JANE, id=chat.id).authorize("refund")


def test_an_update_neither_approves_a_review_nor_hands_it_to_another_tenant(open_memory, sql):
    memory = open_memory({"actions": {"refund": {"otherwise": "review"}}})
    chat = memory.conversation(JANE)
    chat.observe("email")
    held = chat.authorize("refund")
    sql("UPDATE gm_reviews SET status = 'approved'")
    with pytest.raises(TamperedError):
        open_memory().conversation(JANE, id=chat.id).authorize("refund")
    sql("UPDATE gm_reviews SET status = 'open', tenant = 'globex'")
    with pytest.raises(TamperedError):
        memory.admin(replace(DANA, tenant="globex")).approve(held.review_id)


def test_no_audit_event_no_result(chat, admin, sql, dump):
    record = chat.write("kept", key="k")
    # The next event's place is taken, so appending it fails after all else has been written.
    sql("INSERT INTO gm_events SELECT tenant, seq + 1, body, signature FROM gm_events WHERE seq = 2")
    before = dump()
    for call in (
        lambda: chat.write("lost", key="k"),
        lambda: chat.search("kept"),
        lambda: chat.get(record.id),
        lambda: chat.purge(record.id),
        lambda: chat.authorize("refund"),
        lambda: admin.quarantine(record.id),
    ):
        with pytest.raises(StorageError):
            call()
    assert dump() == before
    sql("DELETE FROM gm_events WHERE seq = 3")
    assert [hit.record for hit in chat.search("lost")] == [record]
    assert admin.verify().ok
