"""Trimming, and what a head kept elsewhere finds in a live memory."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest

from governed_memory import TamperedError, verify_audit
from governed_memory.ledger import tenants
from integrations_tests.support import DANA, JANE


@pytest.fixture
def heads(chat, admin, clock):
    """Six events, a day apart, and the head after each."""
    found = {}
    while admin.head()["seq"] < 6:
        chat.observe("email")
        found[admin.head()["seq"]] = admin.head()
        clock.now += timedelta(days=1)
    return found


@pytest.fixture
def trim(memory, clock, heads):
    def trim_(most=100, days=0):
        with memory._core.ledger.transaction("acme") as ledger:
            return ledger.tenant.trim(clock.now - timedelta(days=days), most)

    return trim_


def left(admin):
    return [event.seq for event in admin.events()]


def test_it_takes_old_events_in_batches_and_never_the_head(trim, admin, chat, memory):
    memory.conversation(replace(JANE, tenant="globex")).observe("web")
    assert (trim(days=30), trim(most=0), trim(most=2), trim(days=3)) == (0, 0, 2, 1)
    assert left(admin) == [4, 5, 6]
    assert (trim(), trim(), left(admin)) == (2, 0, [6])
    chat.authorize("refund")
    result, report = admin.verify(), admin.report()
    assert (result.ok, result.events, result.trimmed) == (True, 2, 5)
    assert (report.events, report.trimmed, len(report.findings)) == (2, 5, 1)
    assert memory.admin(replace(DANA, tenant="globex")).events()[0].seq == 1


@pytest.mark.parametrize(
    "change", ["UPDATE gm_events SET body = replace(body, 'allow', 'deny')", "DELETE FROM gm_events"]
)
def test_it_stops_at_a_broken_link_which_the_export_shows_too(trim, admin, sql, tmp_path, change):
    sql(f"{change} WHERE seq = 3")
    assert (trim(), trim(), admin.verify().first_bad) == (2, 0, 3)
    admin.export_audit(tmp_path / "chain")
    assert verify_audit(tmp_path / "chain", admin.public_key()).first_bad == 3


def test_an_anchor_moved_over_deleted_events_is_found_and_not_signed_again(trim, admin, sql, heads):
    trim(most=1)
    sql("DELETE FROM gm_events WHERE seq <= 3")
    assert admin.verify().first_bad == 2
    sql("UPDATE gm_anchors SET seq = 3, hash = :hash", hash=heads[3]["hash"])
    assert trim() == 0 and "anchor" in admin.verify().problem
    sql("DELETE FROM gm_anchors")
    assert trim() == 0 and admin.verify().first_bad == 1


def test_an_altered_head_is_not_signed_exported_or_trimmed_to(trim, admin, sql, heads, tmp_path):
    sql("DELETE FROM gm_events WHERE seq > 4")
    sql("UPDATE gm_tenants SET seq = 4, hash = :hash", hash=heads[4]["hash"])
    for call in (trim, admin.head, lambda: admin.export_audit(tmp_path / "chain")):
        with pytest.raises(TamperedError):
            call()


def test_a_kept_head_is_compared_back_to_the_anchor(trim, admin, heads):
    trim(most=3)
    assert [admin.verify(head=heads[seq]).ok for seq in (2, 3, 4, 6)] == [False, True, True, True]
    assert "trimmed" in admin.verify(head=heads[2]).problem


def test_a_kept_head_finds_a_rollback_even_once_the_chain_has_grown_again(memory, trim, admin, chat, sql):
    (row,) = sql("SELECT * FROM gm_tenants")
    sql("CREATE TABLE saved AS SELECT * FROM gm_conversations")
    chat.get(key="absent")
    kept = admin.head()
    sql("UPDATE gm_conversations SET body = (SELECT body FROM saved WHERE saved.id = gm_conversations.id)")
    sql("DELETE FROM gm_events WHERE seq > 6")
    columns = ", ".join(f"{name} = :{name}" for name in row._fields)
    sql(f"UPDATE gm_tenants SET {columns}", **row._asdict())
    memory._core.ledger._known.heads.seen.clear()  # As a restart does.
    assert admin.verify().ok and admin.verify(head=kept).first_bad == 7
    for _ in range(2):
        chat.observe("user")
        assert admin.verify().ok and admin.verify(head=kept).first_bad == 7
    assert trim(days=-1) == 7 and "rewritten" in admin.verify(head=kept).problem


def test_a_trim_under_a_reader_is_not_taken_for_tampering(trim, admin, tmp_path, monkeypatch):
    monkeypatch.setattr(tenants, "_EVENTS", tenants._EVENTS.limit(1))

    def overtake(done, _):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(trim, 2 * (done == 0)).result()

    assert admin.verify(progress=overtake).ok
    admin.export_audit(tmp_path / "chain", progress=overtake)
    assert admin.verify().trimmed == 4 and verify_audit(tmp_path / "chain", admin.public_key()).trimmed == 2
