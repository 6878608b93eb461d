from types import SimpleNamespace

import pytest

from governed_memory import Conflict
from integrations_tests.support import BOB, JANE, texts


@pytest.fixture
def story(memory):
    root = memory.conversation(JANE).write("root", audience="team:cx", source="system")
    reader = memory.conversation(BOB, id="reader")
    reader.write("before")
    reader.get(root.id)
    child = reader.write("child")
    reader.write("typed", source="user", independent=True)
    second = memory.conversation(BOB, id="second")
    second.get(child.id)
    second.write("grandchild")
    memory.conversation(BOB).write("by parents", parents=[child.id])
    return SimpleNamespace(root=root, child=child, reader=reader, second=second)


def visible(memory):
    return texts(memory.conversation(BOB).list())


def test_lineage_follows_order_and_changes_nothing(memory, admin, story):
    found = admin.lineage(story.root.id)
    assert texts(found.descendants) == ["child", "grandchild", "by parents"]
    assert found.conversations == ("reader", "second")
    assert len(visible(memory)) == 6


def test_quarantine_cascades_taints_readers_and_is_undone_by_release(memory, admin, story):
    assert admin.quarantine(story.root.id, reason="planted").record.quarantine_reason == "planted"
    assert visible(memory) == ["before", "typed"]
    assert story.second.authorize("refund").rule == "action.quarantined"
    assert story.reader.get(story.child.id, include_untrusted=True) is None
    assert story.reader.write("afterwards").status == "quarantined"
    sequel = memory.conversation(BOB, continues=story.reader)
    assert not sequel.authorize("refund")

    admin.release(story.root.id)
    assert len(visible(memory)) == 7
    assert story.second.authorize("refund")
    assert sequel.authorize("refund")


def test_without_cascade_descendants_stay_but_readers_are_tainted(memory, admin, story):
    admin.quarantine(story.root.id, cascade=False)
    assert "root" not in visible(memory)
    assert "child" in visible(memory)
    assert not story.reader.authorize("refund")
    assert story.second.authorize("refund")


def test_release_undoes_one_quarantine_and_nothing_else(memory, admin, story):
    story.reader.observe("email")
    admin.quarantine(story.root.id)
    with pytest.raises(Conflict, match=story.root.id):
        admin.release(story.child.id)
    admin.quarantine(story.child.id)
    admin.release(story.root.id)
    assert visible(memory) == ["root", "before", "typed"]
    assert story.reader.authorize("refund").causes == ("action.tainted",)


def test_a_reader_of_quarantined_text_cannot_overwrite_a_good_record(admin, story):
    story.reader.write("good", key="k", independent=True)
    admin.quarantine(story.root.id)
    assert story.reader.write("bad", key="k").decision.rule == "version.quarantined"


def test_lineage_crosses_nested_agents_and_purged_records(memory, admin, story):
    outer = memory.conversation(BOB)
    inner = memory.conversation(BOB, within=outer)
    outer.write("outer, before")
    inner.get(story.child.id)
    outer.write("outer, after")
    memory.conversation(BOB).purge(story.child.id)
    assert texts(admin.lineage(story.root.id).descendants) == ["grandchild", "by parents", "outer, after"]


def test_a_copy_does_not_descend_from_what_its_original_read_later(memory, admin, story):
    original = memory.conversation(BOB, id="original")
    copy = memory.conversation(BOB, continues=original)
    original.get(story.root.id)
    copy.write("in the copy")
    assert "in the copy" not in texts(admin.lineage(story.root.id).descendants)


def test_a_purged_record_can_still_be_quarantined_and_released(memory, admin, story):
    memory.conversation(JANE).purge(story.root.id)
    assert admin.quarantine(story.root.id).record is None
    assert visible(memory) == ["before", "typed"]
    admin.release(story.root.id)
    assert "grandchild" in visible(memory)
    assert story.reader.authorize("refund")
