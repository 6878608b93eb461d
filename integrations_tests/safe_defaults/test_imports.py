"""Importing a file again after an edit, and stores that give only part of what they hold."""

import json
from pathlib import Path
from types import SimpleNamespace

import chromadb
import pytest
from langgraph.store.sqlite import SqliteStore

from governed_memory import Principal
from governed_memory.importing import IncomingRecord, import_items
from integrations_tests.importing.conftest import opened, run, run_json  # noqa: F401
from integrations_tests.support import texts
from langchain_governed_memory import import_chroma
from mem0_governed_memory import import_mem0

pytestmark = pytest.mark.usefixtures("opened")

JANE, DANA = Principal("jane"), Principal("dana", roles=["admin"])
OLD, NEW, SAME = "Refunds take five days.", "Refunds take ten days.", "Shipping is free."
SHARED, OWN = "--audience tenant", "--user jane"
FORMATS = {
    ".md": "\n\n".join,
    ".txt": "\n\n".join,
    ".csv": lambda said: "\n".join(["text", *said]),
    ".tsv": lambda said: "\n".join(["text\tn", *(f"{text}\t1" for text in said)]),
    ".jsonl": lambda said: "\n".join(json.dumps({"text": text}) for text in said),
    ".json": lambda said: json.dumps([{"text": text} for text in said]),
}


@pytest.fixture
def memory(opened, run):  # noqa: F811
    return opened()


@pytest.fixture
def bring(run_json):  # noqa: F811
    def bring_(name, said, options=SHARED, **expected):
        Path(name).write_text(FORMATS[Path(name).suffix](said))
        return run_json(f"import {name} --source system {options}", **expected)

    return bring_


def recalled(memory, who=JANE):
    return sorted(texts(memory.conversation(who).list()))


@pytest.mark.parametrize("place", [SHARED, OWN])
@pytest.mark.parametrize("suffix", FORMATS)
def test_an_edit_replaces_the_old_text_and_undoing_it_brings_that_back(bring, memory, suffix, place):
    bring(f"a{suffix}", [OLD, SAME], place)
    summary = bring(f"a{suffix}", [NEW, SAME], place)
    assert recalled(memory) == [NEW, SAME]
    assert (summary["stored"], summary["repeated"], summary["removed"]) == (1, 1, 1)
    bring(f"a{suffix}", [OLD, SAME], place)
    assert recalled(memory) == [OLD, SAME]


@pytest.mark.parametrize("place", [SHARED, OWN])
@pytest.mark.parametrize("suffix", [".md", ".txt", ".csv"])
def test_erased_text_stays_out_until_it_is_restored(bring, memory, suffix, place):
    bring(f"a{suffix}", [SAME, OLD], place)
    admin, erased = memory.admin(DANA), memory.conversation(JANE).list()[0]
    admin.erase(admin.plan_erasure(ids=[erased.id]).id, idempotency_key="1")
    for said in ([SAME, OLD], [NEW], [SAME, NEW]):
        bring(f"a{suffix}", said, place)
        assert recalled(memory) == said[-1:]
    bring(f"a{suffix}", [SAME, NEW], f"{place} --restore")
    assert recalled(memory) == [NEW, SAME]


def test_a_row_that_is_given_to_another_user_leaves_the_first(run, memory):  # noqa: F811
    for owner in ("jane", "bob"):
        Path("a.csv").write_text(f"user,text\n{owner},{OLD}")
        run("import a.csv --source system")
    assert (recalled(memory), recalled(memory, Principal("bob"))) == ([], [OLD])


@pytest.mark.parametrize("suffix", [".md", ".csv"])
def test_text_that_two_files_hold_goes_when_both_drop_it(bring, memory, suffix):
    bring(f"a{suffix}", [OLD, SAME])
    bring(f"b{suffix}", [OLD, SAME])
    bring(f"a{suffix}", [SAME])
    assert recalled(memory) == [OLD, SAME]
    bring(f"b{suffix}", [SAME])
    assert recalled(memory) == [SAME]


def test_a_file_is_known_by_its_whole_path(bring, memory, tmp_path, monkeypatch):
    monkeypatch.setenv("GOVERNED_MEMORY_LOCATION", str(tmp_path / "memory"))
    bring("a.md", [OLD])
    Path("other").mkdir()
    monkeypatch.chdir("other")
    bring("a.md", [SAME])
    bring("../a.md", [NEW])
    assert recalled(memory) == [NEW, SAME]


def test_an_edit_spares_other_users_copies_and_what_the_application_wrote(bring, memory):
    memory.conversation(JANE).write(SAME, source="system", ref="a.md")
    bring("a.md", [OLD], "--user bob")
    bring("a.md", [OLD, SAME], OWN)
    bring("a.md", [NEW], OWN)
    assert (recalled(memory), recalled(memory, Principal("bob"))) == ([NEW, SAME], [OLD])


def test_an_edit_replaces_paragraphs_that_no_manifest_lists(bring, memory):
    write = {"text": OLD, "ref": "a.md", "audience": "tenant"}
    import_items([IncomingRecord(where="1", user=None, write=write, origin="a.md")], memory, source="system")
    bring("a.md", [NEW])
    assert recalled(memory) == [NEW]


def test_an_edit_withdraws_the_review_of_the_old_text(bring, memory):
    for _ in range(2):
        bring("a.md", ["Pay by card 4111 1111 1111 1111.", SAME])
    assert len(memory.admin(DANA).reviews()) == 1
    bring("a.md", [SAME])
    assert memory.admin(DANA).reviews() == []


def test_a_file_with_a_refused_row_deletes_nothing(bring, memory):
    bring("a.csv", [OLD, SAME])
    bring("a.csv", ["Refunds take ten days, or more.", SAME], exit_code=1)
    assert recalled(memory) == [OLD, SAME]


def test_a_store_with_several_peoples_namespaces_is_not_given_to_one(run):  # noqa: F811
    with SqliteStore.from_conn_string("old") as old:
        for user in ("jane", "bob"):
            old.put(("memories", user), "drink", {"text": "Tea"})
    error = run("import old --from langgraph-store --source import --user jane", exit_code=1).stderr
    assert "--user-namespace" in error and "bob" not in error
    assert not Path("memory").exists()


def mem0_with(count, answer):
    rows = [SimpleNamespace(id=str(n), payload={"data": f"Note {n}", "user_id": "jo"}) for n in range(count)]
    return SimpleNamespace(vector_store=SimpleNamespace(list=lambda filters, top_k: [answer(rows, top_k)]))


def like_opensearch(rows, wanted):
    return rows[:wanted] if wanted <= 10_000 else []


@pytest.mark.parametrize(
    ("count", "answer", "read", "problems"),
    [
        (9_000, like_opensearch, 9_000, 0),
        (10_500, like_opensearch, 10_000, 1),
        (1_200, lambda rows, wanted: rows[: min(wanted, 1_000)], 1_000, 1),
        (800, lambda rows, wanted: rows[:wanted] if wanted <= 700 else [], 700, 1),
        (5, lambda rows, wanted: [], 0, 1),
    ],
    ids=["under the limit", "over the limit", "cut short", "an odd limit", "failing"],
)
def test_a_mem0_listing_that_stops_early_is_a_problem(memory, count, answer, read, problems):
    result = import_mem0(mem0_with(count, answer), memory, source="import", dry_run=True)
    assert (result.stored, len(result.problems)) == (read, problems)


@pytest.mark.parametrize(("last_offset", "read", "problems"), [(9, 5, 0), (2, 4, 1)])
def test_chromas_short_page_is_not_the_end(memory, last_offset, read, problems):
    with chromadb.PersistentClient("old") as client:
        real = client.create_collection("notes")
        real.add([*"abcde"], [[1.0]] * 5, documents=[*"abcde"])

        def get(limit, offset, include):
            return real.get(limit=2, offset=offset if offset <= last_offset else 99, include=include)

        capped = SimpleNamespace(name="notes", count=real.count, get=get)
        result = import_chroma(capped, memory, owner="jane", source="import")
    assert (result.stored, len(result.problems)) == (read, problems)


@pytest.mark.parametrize("place", [SHARED, OWN])
@pytest.mark.parametrize(
    "edited", ["## Post\n\n" + SAME, "Post\n---\n" + SAME, SAME, "# Old\nShipping\nis free."]
)
def test_an_erased_paragraph_stays_out_under_other_headings_or_line_breaks(bring, memory, edited, place):
    bring("a.md", [f"# Old\n\n{SAME}", OLD], place)
    admin = memory.admin(DANA)
    admin.erase(admin.plan_erasure(ids=[memory.conversation(JANE).list()[0].id]).id, idempotency_key="1")
    assert bring("a.md", [edited, OLD], place)["repeated"] == 2
    assert recalled(memory) == [OLD]
    bring("a.md", [edited, OLD], f"{place} --restore")
    bring("a.md", [f"# Newer\n\n{SAME}"], place)
    assert recalled(memory) == [f"# Newer\n\n{SAME}"]


def test_erasing_a_paragraph_spares_its_twin_under_another_heading(bring, memory):
    said = ["# Fees\n\nNone.", "# Limits\n\nNone."]
    bring("a.md", said)
    admin = memory.admin(DANA)
    admin.erase(admin.plan_erasure(ids=[memory.conversation(JANE).list()[1].id]).id, idempotency_key="1")
    bring("a.md", said)
    assert recalled(memory) == said[:1]
