from pathlib import Path

import chromadb
import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver

from integrations_tests.support import INJECTION

pytestmark = pytest.mark.usefixtures("notes")


def test_a_rerun_adds_no_duplicates(run_json):
    first, second = (run_json("import notes.md --source user --user jane") for _ in range(2))
    assert (first["stored"], first["repeated"], first["notices"]) == (2, 0, [])
    assert (second["stored"], second["repeated"]) == (0, 2)
    hits = run_json("search refunds --user jane")["hits"]
    assert [(hit["text"], hit["ref"]) for hit in hits] == [
        ("# Refunds\n\nRefunds take five days.", "notes.md"),
        ("Shipping is free.", "notes.md"),
    ]


def test_every_batch_is_stored_under_a_progress_bar_on_stderr(run):
    Path("long.txt").write_text("\n\n".join(f"Note {number}" for number in range(70)))
    terminal = {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
    result = run("import long.txt --source user --user jane --json", env=terminal)
    assert "70/70" in result.stderr
    assert '"stored": 70' in result.stdout


@pytest.mark.parametrize(("source", "effect"), [("docs", "never recalled"), ("import", "cannot back")])
def test_the_policy_line_in_the_summary_trusts_the_source(run, run_json, source, effect):
    [notice] = run_json(f"import notes.md --source {source} --user jane")["notices"]
    assert effect in notice["message"]
    assert f'trusted = ["{source}"]' in run(f"import notes.md --source {source} --user jane").stdout
    Path("fix.toml").write_text(notice["policy_line"])
    assert run_json("search refunds --user jane --policy fix.toml")["hits"][0]["label"]["trust"] == "trusted"


def test_a_purpose_that_may_not_use_the_source_is_pointed_out(run_json):
    Path("sales.toml").write_text('[purposes.sales]\nsources = ["crm"]')
    [notice] = run_json("import notes.md --source user --user jo --purpose sales --policy sales.toml")[
        "notices"
    ]
    assert 'sources = ["crm", "user"]' in notice["policy_line"]


def test_a_flagged_paragraph_does_not_taint_the_others(run_json):
    Path("mixed.txt").write_text(f"{INJECTION}\n\nShipping is free.")
    assert run_json("import mixed.txt --source user --user jane")["flagged"] == 1
    found = run_json("search shipping --user jane")
    assert (len(found["hits"]), found["withheld"]) == (1, {"trust.flagged": 1})


@pytest.mark.parametrize(
    ("audience", "reader"), [("tenant", ""), ("team:cx", "--team cx"), ("agent:bot", "--agent bot")]
)
def test_a_shared_space_needs_no_user(run, run_json, audience, reader):
    run(f"import notes.md --source system --audience {audience}")
    assert run_json(f"search refunds --user bob {reader}")["hits"][0]["audience"] == audience


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", b"%PDF", ".pdf files are not supported"),
        ("a.csv", b"a,secret", "--text-field"),
        ("latin.txt", "a\nsecret café".encode("cp1252"), "not UTF-8 text (line 2)"),
        ("binary.txt", b"secret\0\0\0", "NUL bytes"),
        ("blank.md", b" \n\n", "no text"),
        pytest.param("huge.txt", b"secret " * 150_000, "blank lines", id="huge"),
        ("missing.md", None, "No such file"),
        (".", None, "is a folder"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_stored(run, name, content, cause):
    if content:
        Path(name).write_bytes(content)
    [line] = run(f"import notes.md {name} --source user --user jane", exit_code=1).stderr.splitlines()
    assert name in line and cause in line and "secret" not in line
    assert not Path("memory").exists()


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ("--source user", "--user NAME"),
        ("--user jane", "--source"),
        ("--user jane --source ''", "--source"),
        ("--source user --audience everyone", "team:NAME"),
        ("--source user --audience 'team: '", "team:NAME"),
        ("--source user --user jane --text-field body", "does not apply to text"),
    ],
)
def test_a_bad_option_creates_nothing(run, options, cure):
    assert cure in run(f"import notes.md {options}", exit_code=2).stderr
    assert not Path("memory").exists()


def old_chroma(owners):
    with chromadb.PersistentClient("old") as client:
        client.create_collection("notes").add(
            ["0", "1"], [[1.0], [2.0]], [{"User_ID": owner} for owner in owners], ["Tea", "Coffee"]
        )


def old_checkpoints(owners):
    with SqliteSaver.from_conn_string("old") as saver:
        for thread, owner in enumerate(owners):
            config = {"configurable": {"thread_id": str(thread), "checkpoint_ns": ""}}
            saver.put(config, empty_checkpoint(), {"User_ID": owner}, {})


@pytest.mark.parametrize(
    ("kind", "fill"), [("chroma", old_chroma), ("langgraph-checkpoints", old_checkpoints)]
)
def test_several_peoples_store_is_not_given_to_one_user(run, run_json, kind, fill):
    fill(["jane", "bob"])
    line = f"import old --from {kind} --source import"
    error = run(f"{line} --user jane", exit_code=1).stderr
    assert "--user-field User_ID" in error and "bob" not in error
    assert not Path("memory").exists()
    assert run_json(f"{line} --user-field User_ID")["stored"] == 2


def test_a_store_that_names_only_that_user_is_theirs(run_json):
    old_chroma(["jane", "jane"])
    assert run_json("import old --from chroma --source import --user jane")["stored"] == 2
