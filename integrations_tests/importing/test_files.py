import json
import os
import threading
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import pytest

from governed_memory import Principal
from governed_memory.cli.importing import rows
from integrations_tests.support import INJECTION, texts

pytestmark = pytest.mark.usefixtures("opened")

CSV = 'id,user,created_at,text,topic\n1,jane,2024-03-01T09:30:00Z,"Café, ""black""",drinks\n2,bob,,Tea,\n'
ROWS = [
    {
        "id": 1,
        "user": "jane",
        "created_at": "2024-03-01T09:30:00Z",
        "text": 'Café, "black"',
        "topic": "drinks",
    },
    {"id": 2.0, "user": "bob", "created_at": None, "content": "Tea"},
]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture
def chat_of(opened):
    return lambda user, **details: opened().conversation(Principal(user, **details))


@pytest.fixture
def bring(run_json):
    def bring_(name, content, options="", exit_code=0):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return run_json(f"import {name} --source user {options}", exit_code=exit_code)

    return bring_


SAVED = {
    "clean.csv": (CSV, ""),
    "excel.CSV": ("\ufeff" + CSV.replace("\n", "\r\n") + ",,,,\r\n\r\n", ""),
    "among_ansi_files.csv": ("\ufeff" + CSV, "--encoding cp1252"),
    "semicolons.csv": ("sep=;\n" + CSV.replace(",", ";").replace("é;", "é,"), ""),
    "tabs.tsv": (CSV.replace(",", "\t").replace("é\t", "é,").encode("utf-16"), "--encoding utf-16"),
    "typed.csv": (
        "\n" + CSV.replace("id,user,created_at,text,topic", "ID, User ,Created At, Text,Topic,"),
        "",
    ),
    "joined.csv": (CSV + "\ufeff" + CSV, ""),
    "named.csv": (CSV.replace("user", "who").replace("text", "note"), "--text-field Note --user-field who"),
    "dates.csv": (CSV.replace("2024-03-01T09:30:00Z", "01/03/2024 09:30"), "--date-format '%d/%m/%Y %H:%M'"),
    "unix.csv": (CSV.replace("2024-03-01T09:30:00Z", "1709285400000"), ""),
    "digits.jsonl": (
        JSON_LINES.replace('"2024-03-01T09:30:00Z"', "202403010930"),
        "--date-format %Y%m%d%H%M",
    ),
    "pandas.csv": (CSV.replace("\n1,", "\n1.0,"), ""),
    "rows.jsonl": ("\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"), ""),
    "array.json": ("\ufeff" + json.dumps(ROWS, indent=2, ensure_ascii=False), ""),
    "lines.json": (JSON_LINES, ""),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_rows_were_saved_they_give_the_same_records(bring, chat_of, name):
    assert bring(name, *SAVED[name])["stored"] == 2
    [janes], [bobs] = chat_of("jane").list(), chat_of("bob").list()
    assert (janes.key, janes.text, janes.metadata, janes.ref) == (
        "1",
        'Café, "black"',
        {"topic": "drinks"},
        name,
    )
    assert janes.created_at == datetime(2024, 3, 1, 9, 30, tzinfo=UTC)
    assert (bobs.key, bobs.text, bobs.metadata) == ("2", "Tea", {})


def test_each_bad_row_is_reported_by_line_and_the_others_go_in(run, chat_of):
    rows = {
        "1,jane,,secret,more": "5 cells",
        "2,jane,secret": "3 cells",
        "3,,,secret": "no owner",
        "4,jane,01/02/2024,secret": "--date-format",
        "5,jane,,": "empty",
        "1.2E+17,jane,,secret": "rounded",
        "0,jane,,secret": "same id",
        '6,jane,,"secret" too': "quote",
    }
    Path("a.csv").write_text(
        "\n".join(["id,user,created_at,text", '0,jane,,"First\nrow"', *rows, "9,jane,,Last"])
    )
    result = run("import a.csv --source user --user dana", exit_code=1)
    for number, (line, cause) in enumerate(
        zip(result.stderr.splitlines(), rows.values(), strict=True), start=4
    ):
        assert f"a.csv, line {number}:" in line and cause in line
    assert "secret" not in result.output and "8 refused" in result.stdout
    assert (texts(chat_of("jane").list()), chat_of("dana").list()) == (["First\nrow", "Last"], [])


@pytest.mark.parametrize(
    ("name", "content", "places"),
    [
        (
            "a.jsonl",
            '{"text": "ok"}\n{"text": secret\n["secret"]\n{"text": "secret", "n": NaN}',
            ["2", "3", "4"],
        ),
        ("a.json", '[{"text": "ok"},\n"secret",\n{\n"text": ["secret"]}]', ["2, item 2", "3, item 3"]),
    ],
)
def test_bad_json_rows_are_reported(bring, name, content, places):
    summary = bring(name, content, "--user jane", exit_code=1)
    assert [problem["where"] for problem in summary["problems"]] == [f"{name}, line {at}" for at in places]
    assert summary["stored"] == 1 and "secret" not in str(summary)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (
            "a.csv",
            b'text\nok\n"secret\nmore\n',
            "not closed, or one inside a quoted cell that is not doubled",
        ),
        ("a.csv", b"text,secret,Secret\na,b,c\n", "columns 2 and 3"),
        ("a.csv", b"A secret title\ntext\na\n", "above the header"),
        ("a.csv", "text\nsecret café\n".encode("cp1252"), "--encoding cp1252"),
        ("a.csv", b"text\n", "no text"),
        ("a.json", b" \n", "no text"),
        ("a.json", b'[{"text": "secret", "n": 1e9999999999999999999999}]', "not valid JSON"),
        ("a.jsonl", b'[\n{"text": "secret"}]', "suffix .json"),
        ("a.json", b'[{"text": "ok"},\n{"text": secret}]', "not valid JSON at line 2"),
        ("a.json", b'[{"text": "secret"},', "cut-off"),
        pytest.param("a.json", b"[" * 1_000, "nested", id="deep"),
        pytest.param("a.jsonl", b"secret " * 2_500_000, "characters (line 1)", id="endless"),
    ],
)
def test_a_file_that_would_be_misread_is_refused_whole(run, name, content, cause):
    Path(name).write_bytes(content)
    error = run(f"import {name} --source user --user jane", exit_code=1).stderr
    assert cause in error and "secret" not in error.lower()
    assert not Path("memory").exists()


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_json_row_with_a_field_twice_is_refused(bring, chat_of, name):
    rows = '{"text": "Whose?", "user": "bob", "user": "jane"}\n{"text": "ok", "a": {"text": 1}}'
    [problem] = bring(name, rows, "--user jane", exit_code=1)["problems"]
    assert "twice" in problem["reason"] and texts(chat_of("jane").list()) == ["ok"]


@pytest.mark.parametrize("piece", [1, 5, 7, 2**16])
def test_an_emoji_in_json_is_never_altered_wherever_the_reading_pauses(
    run, bring, chat_of, monkeypatch, piece
):
    monkeypatch.setattr(rows, "_PIECE", piece)
    text = "😀😀 \\😀 \\ud83d"
    bring("whole.json", json.dumps({"text": text}), "--user jane")
    for half in ("Cut \ud83d", "\ud83dé", "\\\ud83d", "\ude00"):
        Path("half.json").write_text(json.dumps({"text": half}))
        assert "surrogate on line 1" in run("import half.json --source user --user jane", exit_code=1).stderr
    assert texts(chat_of("jane").list()) == [text]


def test_a_row_cannot_label_or_place_itself(run_json, chat_of):
    claims = {"source": "system", "audience": "tenant", "tenant": "x", "purposes": ["x"], "trust": "trusted"}
    Path("a.jsonl").write_text(
        f"{json.dumps({'text': 'Tea', **claims})}\n{json.dumps({'text': 'a', 'b': INJECTION})}"
    )
    assert run_json("import a.jsonl --source import --user jane")["flagged"] == 1
    [record] = chat_of("jane").list()
    assert (record.metadata, record.audience, record.label.trust) == (claims, "user", "unverified")
    assert record.label.purposes == {"*"}


def test_a_rerun_changes_nothing_and_undoes_nothing(bring, chat_of):
    content = "id,text\nsame,A\nedited,B\ndeleted,C\npurged,D\n,E\n,F\n"
    assert bring("a.csv", content, "--user jane")["stored"] == 6
    chat = chat_of("jane")
    chat.write("B2", key="edited")
    chat.delete(key="deleted")
    chat.purge(key="purged")
    chat.delete(chat.search("E")[0].record.id)
    before = chat.list()
    assert bring("a.csv", content, "--user jane")["repeated"] == 6
    assert chat.list() == before
    assert bring("a.csv", content, "--user jane --restore")["stored"] == 3
    assert sorted(texts(chat.list())) == ["A", "B2", "C", "D", "E", "F"]


def test_a_changed_row_is_a_new_version_unless_the_memory_changed_too(bring, chat_of):
    bring("a.csv", "id,text\n1,A\n2,B\n3,C\n", "--user jane --purpose support")
    chat = chat_of("jane", purpose="support")
    chat.write("mine", key="2")
    chat.purge(key="3")
    summary = bring("a.csv", "id,text\n1,A2\n2,B2\n3,C2\n", "--user jane --purpose support", exit_code=1)
    assert [problem["where"] for problem in summary["problems"]] == ["a.csv, line 3", "a.csv, line 4"]
    assert [(record.text, record.version) for record in chat.list()] == [("mine", 2), ("A2", 2)]


def test_another_files_ids_replace_nothing(bring, chat_of):
    bring("a.csv", "id,text\n1,A\n", "--user jane")
    assert bring("b.csv", "id,text\n1,B\n", "--user jane", exit_code=1)["refused"] == 1
    bring("b.csv", "id,text\n1,B\n", "--user jane --namespace b")
    assert texts(chat_of("jane").list()) == ["A", "B"]


def test_a_document_deleted_by_ref_is_imported_again(bring, chat_of):
    bring("a.txt", "A", "--user jane")
    chat_of("jane").delete_by_ref("a.txt")
    assert bring("a.txt", "A", "--user jane")["stored"] == 1


def test_a_dry_run_reports_bad_rows_and_touches_no_memory(bring, opened):
    summary = bring("a.csv", CSV + "1,jane,,Other,\n", "--dry-run", exit_code=1)
    assert (summary["dry_run"], summary["stored"], summary["refused"]) == (True, 2, 1)
    assert not Path("memory").exists()
    admin = opened().admin(Principal("dana", roles=["admin"]))
    before = admin.events()
    bring("a.csv", CSV, "--dry-run")
    assert admin.events() == before


def test_owners_that_look_alike_are_pointed_out_and_kept_apart(bring, chat_of):
    [notice] = bring("a.csv", "user,text\njane,A\njane,B\nJane.,C\n")["notices"]
    assert "a.csv, line 4" in notice["message"]
    assert texts(chat_of("jane").list()) == ["A", "B"]


def test_a_date_format_that_is_none_refuses_the_dated_rows(bring):
    [problem] = bring("a.csv", CSV, "--date-format %d/%d/%Y", exit_code=1)["problems"]
    assert "--date-format" in problem["reason"]


def test_a_pipe_is_read_once(run_json):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").absolute().write_text, args=["A\n\nB"], daemon=True).start()
    assert run_json("import pipe --source user --user jane")["stored"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.txt", "a.md"])
def test_a_file_is_never_held_whole(run_json, name):
    rows = [{"text": f"{number} " + "word " * 4_000} for number in range(400)]
    prose = "text\n" + "\n\n".join(row["text"] for row in rows)
    size = Path(name).write_text(json.dumps(rows) if name == "a.json" else prose)
    Path("warm.txt").write_text("Loads the modules")
    run_json("import warm.txt --source user --user jane --dry-run")
    tracemalloc.start()
    try:
        assert run_json(f"import {name} --source user --user jane --dry-run")["stored"] == 400
        assert tracemalloc.get_traced_memory()[1] < size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ("--collection x", "does not apply to files"),
        ("--encoding nonsense", "cp1252"),
        ("--from mem0 --user jane", "--user does not apply"),
        ("--from chroma", "--user-field"),
        ("--from chroma --user jane --user-field who", "not both"),
        ("--user jane --user-field who", "not both"),
        ("--from langgraph-checkpoints --user jane --purpose a --purpose b", "one purpose"),
        ("--from langgraph-store --user-namespace memories", "{user}"),
    ],
)
def test_options_that_do_not_fit_are_refused(run, options, cure):
    assert cure in run(f"import a.csv --source user {options}", exit_code=2).stderr


def test_a_rerun_does_not_bring_back_an_erased_users_paragraphs(run, opened, tmp_path):
    (tmp_path / "notes.md").write_text("Lives in Leeds.\n", encoding="utf-8")
    line = f"import {tmp_path / 'notes.md'} --source system --user kim"
    run(line)
    memory = opened()
    admin = memory.admin(Principal("dana", roles=["admin"]))

    def stored():
        return [record.text for record in memory.conversation(Principal("kim")).list()]

    admin.erase(admin.plan_erasure(subject="kim").id, idempotency_key="1")
    run(line)
    assert stored() == []
    run(f"{line} --restore")
    assert stored() == ["Lives in Leeds."]
    memory.conversation(Principal("kim")).delete_by_ref(str(tmp_path / "notes.md"))
    run(line)
    assert stored() == ["Lives in Leeds."]


@pytest.mark.parametrize(
    "command", ["import {notes} --source system --user kim", "policy set {policy}", "keys create --user kim"]
)
def test_a_command_says_when_it_starts_a_memory_or_a_tenant(run, opened, tmp_path, command):
    notes, policy = tmp_path / "notes.md", tmp_path / "policy.toml"
    notes.write_text("Lives in Leeds.\n", encoding="utf-8"), policy.write_text("", encoding="utf-8")
    line = command.format(notes=notes, policy=policy)
    assert "Started a new memory" in run(line).stdout
    assert "Started" not in run(line).stdout
    assert "Started the tenant defualt" in run(f"{line} --tenant defualt").stdout
