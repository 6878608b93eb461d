import pytest

from governed_memory import InvalidInput, Principal
from governed_memory.engine import writes
from governed_memory.importing import IncomingRecord, import_items
from governed_memory.importing.receipts import Receipts
from integrations_tests.support import DANA, texts

JANE = Principal("jane", tenant="acme")
OPTIONS = {"source": "import", "tenant": "acme"}


def items(count):
    return [
        IncomingRecord(where=str(n), user="jane", write={"text": f"Note {n}", "key": str(n)}, origin="test")
        for n in range(count)
    ]


def test_a_run_that_died_before_filing_its_receipts_is_finished_by_the_next(memory, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Receipts, "file", lambda *_: 1 / 0)
        import_items(items(150), memory, **OPTIONS)
    result = import_items(items(150), memory, **OPTIONS)
    assert (result.repeated, result.stored) == (128, 22)
    assert [record.version for record in memory.conversation(JANE).list()] == [1] * 150


def test_a_denied_item_does_not_take_its_batch_with_it(memory, monkeypatch):
    gate = writes.label_write
    monkeypatch.setattr(writes, "label_write", lambda *given: 1 / 0 if given[2].sensitivity else gate(*given))
    batch = items(5)
    batch[3].write["sensitivity"] = ["health"]
    result = import_items(batch, memory, **OPTIONS)
    assert [(each.where, "gate.failed" in each.reason) for each in result.problems] == [("3", True)]
    assert texts(memory.conversation(JANE).list()) == ["Note 0", "Note 1", "Note 2", "Note 4"]


def test_a_record_that_no_read_shows_is_not_replaced(memory):
    chat = memory.conversation(JANE)
    memory.admin(DANA).quarantine(chat.write("Mine", key="0").id)
    chat = memory.conversation(JANE)
    chat.write("Mine", key="1", source="web")
    chat.delete(chat.write("Mine", key="2").id)
    assert import_items(items(3), memory, **OPTIONS).refused == 3


@pytest.mark.parametrize(
    "options", [{}, {"source": "user", "dry_run": "no"}, {"source": "user", "dryrun": True}]
)
def test_a_missing_or_mistyped_option_is_refused(memory, options):
    with pytest.raises(InvalidInput):
        import_items(items(1), memory, **options)


def test_a_rerun_does_not_undo_an_erasure(memory):
    import_items(items(2), memory, **OPTIONS)
    admin = memory.admin(DANA)
    assert len(admin.export("jane")["entries"]) == 2
    admin.erase(admin.plan_erasure(subject="jane").id, idempotency_key="jane asked")
    receipts = memory.conversation(Principal("import receipts", tenant="acme"), id="import receipts")
    assert receipts.state.items() == {}
    assert import_items(items(2), memory, **OPTIONS).repeated == 2
    assert memory.conversation(JANE).list() == []
