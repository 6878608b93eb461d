"""A large space's index is saved, gives the same answers, and dies with any of its records."""

import shutil
import stat
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from governed_memory.index import saving
from governed_memory.index.space import Space
from integrations_tests.support import BOB, DANA, JANE, hashed_words, texts

SIZE = 30


@pytest.fixture
def location(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "SAVED_FROM", SIZE)
    return str(tmp_path / "memory")


@pytest.fixture
def built(monkeypatch):
    """The texts that were indexed from the ledger, and not from a file."""
    seen, append = [], Space._append
    monkeypatch.setattr(
        Space, "_append", lambda self, new: seen.append(new.content.text) or append(self, new)
    )
    return seen


@pytest.fixture
def saved(memory, chat, location, built):
    """A space's file, and the space's records."""
    records = chat.write_many({"text": f"Walrus fact {n}", "key": str(n)} for n in range(SIZE))
    memory.warm(JANE)
    built.clear()
    (file,) = Path(location, "index").iterdir()
    return file, records


def restart(open_memory, **options):
    return texts(open_memory(**options).conversation(JANE).search("walrus", 99))


@pytest.mark.parametrize("audience", ["user", "team:cx", ["team:cx", "agent:bot"]], ids=str)
def test_a_restored_space_answers_as_a_rebuilt_one(
    open_memory, memory, chat, location, clock, built, audience
):
    def write(text, by=chat, **options):
        return by.write(text, **{"audience": audience, "source": "user"} | options)

    for n in range(SIZE):
        write(
            f"{'Ana' if n % 2 else 'Ben'}: tea with Acme {n}{'?' * (n % 3)}",
            at="2023-05-08",
            metadata={"n": n},
        )
    write("Acme sells tea. " + "Nothing else is known about that. " * 20, namespace=("a", "b"))
    write("Brief tea", expires=timedelta(hours=1))
    write("Bob's tea", memory.conversation(BOB))
    write("Other tea", memory.conversation(replace(BOB, teams=["x"])), audience=["team:x"])
    write("Doubtful tea", memory.conversation(JANE), source="email")
    write("Doubtful tea", source="email")
    write("Old tea", key="k")
    write("Held tea", key="k", hold=True)
    memory.warm(JANE)
    clock.now += timedelta(hours=2)

    def answers():
        reader = open_memory().conversation(JANE, id=chat.id)
        options = [
            {"k": 99},
            {"k": 2, "hops": 2},
            {"filter": {"n": 3}},
            {"namespace": "a"},
            {"trusted_only": True},
        ]
        found = [reader.search("When did Ana have tea?", **each) for each in options]
        return [(list(hits), hits.withheld) for hits in found]

    built.clear()
    from_the_file = answers()
    assert not any("Acme" in text for text in built)
    shutil.rmtree(Path(location, "index"))
    assert from_the_file == answers()
    assert any("Acme" in text for text in built)


def test_only_what_changed_since_is_read(open_memory, chat, admin, saved, built):
    chat.write("Walrus news", key="0")
    chat.delete(key="1")
    admin.quarantine(saved[1][2].id, cascade=False)
    assert set(restart(open_memory)) == {"Walrus news", *texts(saved[1][3:])}
    assert built == ["Walrus news"]


def test_a_space_of_several_pages_is_restored_after_an_old_record_changed(
    open_memory, memory, chat, admin, location, built
):
    oldest, *others = chat.write_many(f"Walrus {n}" for n in range(600))
    memory.warm(JANE)
    admin.quarantine(oldest.id, cascade=False)
    built.clear()
    assert set(texts(open_memory().conversation(JANE).search("walrus", 999))) == set(texts(others))
    assert built == []


def test_the_file_is_private_and_shows_no_text_or_id(saved):
    file, records = saved
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert not any(each in file.read_bytes() for each in (b"walrus", b"Walrus", records[0].id.encode()))


@pytest.mark.parametrize("how", ["purge", "erase"])
def test_destroying_one_record_destroys_every_copy_of_the_file(
    open_memory, chat, admin, saved, monkeypatch, how
):
    file, (doomed, *others) = saved
    copy, opened, restore = file.read_bytes(), [], Space.restore
    if how == "purge":
        chat.purge(doomed.id)
    else:
        admin.erase(admin.plan_erasure(ids=[doomed.id], include_lineage=False).id, idempotency_key="once")
        assert not file.exists()
    file.write_bytes(copy)
    monkeypatch.setattr(Space, "restore", lambda *given: restore(*given) or opened.append(given))
    assert (set(restart(open_memory)), opened) == (set(texts(others)), [])


def test_what_was_purged_before_is_not_saved(memory, chat, monkeypatch):
    parts = []
    monkeypatch.setattr(saving.IndexFile, "write", lambda _, revision, given: parts.extend(given))
    doomed = chat.write("Zebra", namespace="zebra", metadata={"zebra": 1})
    memory.warm(JANE)
    chat.purge(doomed.id)
    chat.write_many(f"Walrus {n}" for n in range(SIZE))
    memory.warm(JANE)
    assert b"walrus" in b"".join(parts) and b"zebra" not in b"".join(parts).lower()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[:8] + b"\xff" * 99,
    ],
    ids=["empty", "cut", "flipped", "huge"],
)
def test_a_damaged_file_is_rebuilt(open_memory, saved, built, damage):
    saved[0].write_bytes(damage(saved[0].read_bytes()))
    assert len(restart(open_memory)) == len(restart(open_memory)) == len(built) == SIZE


def test_a_new_embedder_or_master_key_outdates_it(open_memory, memory, saved, built):
    def negated(batch):
        return -hashed_words(batch)

    memory.reindex(negated)
    assert len(restart(open_memory, embedder=negated)) == len(built) == SIZE
    memory.rotate_key(key := "another master key that only this test uses")
    assert 2 * len(restart(open_memory, embedder=negated, key=key)) == len(built)


def test_a_folder_that_cannot_take_it_costs_only_a_warning(memory, chat, location, caplog):
    Path(location, "index").touch()
    chat.write_many(f"Walrus {n}" for n in range(SIZE))
    assert len(chat.search("walrus")) == 5 and "could not be saved" in caplog.text
    assert memory.admin(DANA).verify().ok
