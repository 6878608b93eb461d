import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from governed_memory import Denied, GovernedMemory, Principal, StorageError
from governed_memory.index import models
from governed_memory.index.hybrid import HybridIndex
from integrations_tests.support import BOB, DANA, JANE, KEY, hashed_words, texts

LEDGER = Path("memory/ledger.sqlite3")


@pytest.fixture
def filled(run, monkeypatch):
    """A folder with its own key, where the default embedder is a quick one of another size."""
    monkeypatch.setattr(models.OnnxMiniLM, "encode", lambda _, texts: hashed_words(texts)[:, :16])
    with GovernedMemory("memory", embedder=hashed_words) as memory:
        memory.conversation(JANE).write_many(["likes tea", "owns a boat"], source="user")


@pytest.fixture
def doctor(run_json):
    def check(options="", *, failed=(), **more):
        report = run_json(f"doctor {options}", exit_code=int(bool(failed)), **more)
        checks = {each["check"]: each for each in report["checks"]}
        assert [name for name, each in checks.items() if each["status"] == "failed"] == list(failed)
        assert report["ok"] == (not failed)
        return {name: f"{each['status']}: {each['message']}" for name, each in checks.items()}

    return check


def tamper(statement):
    with closing(sqlite3.connect(LEDGER)) as connection, connection:
        connection.execute(statement)


def files():
    return {path.name: path.read_bytes() for path in LEDGER.parent.iterdir()}


def test_a_sound_memory_passes_and_is_unchanged(filled, run, doctor):
    before = files()
    checks = doctor()
    assert checks["keys.place"].startswith("warning: The master key lies beside")
    assert checks["embedder"].startswith("skipped: The ledger records hashed_words, of size 64")
    assert checks["index.space"].endswith("Records: 2.")
    assert len(run("doctor").stdout.splitlines()) == len(checks)
    assert files() == before


def test_it_checks_either_backend(run, doctor, location, chat):
    chat.write("likes tea", source="user")
    checks = doctor(f"--memory {location}", env={"GOVERNED_MEMORY_KEY": KEY})
    assert [name for name, said in checks.items() if not said.startswith("ok")] == [
        "keys.mode",
        "embedder",
        "index.chroma",
    ]
    checks = doctor(f"--memory {location}", failed=["keys.source"])
    assert checks["ledger.heads"] == "skipped: It needs the master key."
    assert checks["ledger.erasures"].startswith("ok")


def test_an_older_format_is_not_upgraded(run, doctor):
    LEDGER.parent.mkdir()
    LEDGER.write_bytes(
        gzip.decompress((Path(__file__).parents[1] / "formats/format_1.sqlite3.gz").read_bytes())
    )
    before = files()
    assert doctor(env={"GOVERNED_MEMORY_KEY": KEY})["ledger.format"].startswith("warning: Format 1")
    assert files() == before


def test_without_a_memory_the_rest_is_still_checked(filled, doctor, free_port):
    options = f"--memory absent --chroma http://127.0.0.1:{free_port()}"
    assert "Start it" in doctor(options, failed=["ledger.format", "index.chroma"])["index.chroma"]
    assert not Path("absent").exists()


@pytest.mark.parametrize(
    ("statement", "failed"),
    [
        ("UPDATE gm_tenants SET seq = seq - 1", "ledger.heads"),
        ("DELETE FROM gm_events WHERE seq = (SELECT max(seq) FROM gm_events)", "ledger.heads"),
        ("DELETE FROM gm_tenants", "ledger.heads"),
        ("UPDATE gm_records SET vector = content", "index.space"),
        ("DROP TABLE gm_flows", "ledger.integrity"),
        ("UPDATE gm_format SET version_num = '99'", "ledger.format"),
    ],
)
def test_damage_fails_its_own_check(filled, doctor, statement, failed):
    tamper(statement)
    doctor(failed=[failed])


def test_a_damaged_page_is_found(filled, doctor):
    with closing(sqlite3.connect(LEDGER)) as connection:
        where = (
            "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = 'gm_tags'"
        )
        (offset,) = connection.execute(where).fetchone()
    with LEDGER.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 64)
    doctor(failed=["ledger.integrity"])


def test_key_files_are_checked_and_left_alone(filled, doctor):
    key = Path("memory/master.key")
    key.chmod(0o644)
    assert "chmod 600" in doctor(failed=["keys.mode"])["keys.mode"]
    key.rename("memory/master.key.next")
    assert doctor()["ledger.rotation"].startswith("warning")
    assert not key.exists()


def test_an_unfinished_erasure_fails(filled, doctor, monkeypatch):
    def refuse(*_):
        raise StorageError("Chroma is down.")

    monkeypatch.setattr(HybridIndex, "erase_vectors", refuse)
    with GovernedMemory("memory") as memory:
        admin = memory.admin(DANA)
        receipt = admin.erase(admin.plan_erasure(subject="jane").id, idempotency_key="once")
    assert receipt.plan in doctor(failed=["ledger.erasures"])["ledger.erasures"]


def test_reindex_carries_on_and_the_doctor_follows(filled, run, run_json, doctor, monkeypatch):
    assert "--default-embedder" in run("reindex", exit_code=2).stderr
    doctor("--embedder another/model", failed=["embedder"])
    with GovernedMemory("memory") as memory, pytest.raises(ZeroDivisionError):
        memory.reindex(None, progress=lambda *_: 1 / 0)
    doctor(failed=["ledger.reindex"])
    assert run_json("reindex --default-embedder") == {
        "embedder": models.DEFAULT_MODEL,
        "size": 16,
        "records": 2,
    }
    assert "0 records" in run("reindex --default-embedder").stdout
    assert doctor()["embedder"].startswith("ok")
    with GovernedMemory("memory") as memory:
        assert texts(memory.conversation(JANE).search("boat", k=1)) == ["owns a boat"]
    monkeypatch.setattr(models.OnnxMiniLM, "encode", lambda _, texts: hashed_words(texts))
    assert "another model of that name" in doctor(failed=["embedder"])["embedder"]


def test_stats_counts_one_tenant(run, run_json, location, memory, chat, admin):
    chat.write("in Oslo", key="home", source="user")
    chat.write("in Rome", key="home", source="user")
    chat.write("in Lima", key="home", source="user", hold=True)
    memory.conversation(BOB).write("likes tea", source="user")
    admin.erase(admin.plan_erasure(subject="bob").id, idempotency_key="once")
    memory.conversation(Principal("olga", tenant="other")).write("elsewhere", source="user")
    line, env = f"stats --memory {location} --tenant acme", {"GOVERNED_MEMORY_KEY": KEY}
    counts = run_json(line, env=env)
    assert counts.pop("ledger_bytes") > 50_000
    assert counts == {
        "tenant": "acme",
        "records": {"active": 1, "held": 1, "purged": 1, "superseded": 1},
        "spaces": 1,
        "people": 2,
        "conversations": 1,
        "reviews": {"open": 1},
        "events": len(admin.events()),
        "erasures": 1,
    }
    assert "1 active, 1 held" in run(line, env=env).stdout
    assert memory.admin(Principal("ada", tenant="acme", roles=["auditor"])).stats().spaces == 1
    with pytest.raises(Denied):
        memory.admin(JANE).stats()


def test_a_lost_ledger_is_not_replaced_in_silence(filled, run):
    Path("memory/ledger.sqlite3").unlink()
    assert "restore that from a backup" in run("doctor", exit_code=1).stdout
    assert "missing or empty" in run("keys create --any-user", exit_code=1).stderr
