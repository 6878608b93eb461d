from io import StringIO

import pytest

from governed_memory import GovernedMemory, InvalidInput, Principal, StorageError
from governed_memory.cli.importing.markdown import markdown_paragraphs
from governed_memory.cli.importing.text import BadFile, text_paragraphs
from governed_memory.importing import read_time
from governed_memory.importing.records import import_batch

DOCUMENT = "# Café\n\nOne\nparagraph.\n\n```\na\n\nb\n```\n\nLast.\n"


@pytest.mark.parametrize(
    "saved",
    [
        DOCUMENT,
        "\ufeff" + DOCUMENT,
        DOCUMENT.replace("\n", "\r\n"),
        DOCUMENT.replace("\n", "\r"),
        DOCUMENT.replace("\n\n", "\n \t\u00a0\n"),
        "\n\n" + DOCUMENT.rstrip(),
        ("\ufeff" + DOCUMENT).encode("utf-16-le"),
        ("\ufeff" + DOCUMENT).encode("utf-16-be"),
        "---\ntitle: Notes\n\ntags:\n  - a\n---\n" + DOCUMENT,
        '+++\ntitle = "Notes"\n+++\n\n' + DOCUMENT,
        "<!-- draft\n\n```\n\nmore -->\n\n" + DOCUMENT + "<!-- end -->\n",
        DOCUMENT.replace("One\n", "One <!-- check -->\n<!-- and -- this -->\n"),
    ],
)
def test_however_a_file_was_saved_it_gives_the_same_records(tmp_path, run, saved):
    path = tmp_path / "NOTES.MD"
    path.write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    run("import NOTES.MD --source user --user jane")
    with GovernedMemory("memory") as memory:
        stored = [record.text for record in memory.conversation(Principal("jane")).list()]
    assert stored == ["# Café\n\nOne\nparagraph.", "```\na\n\nb\n```", "Last."]


@pytest.mark.parametrize(
    "paragraphs",
    [
        ["# A\n\n## B\n\nText", "More"],
        ["Title\n=====\n\nText", "More"],
        ["# A\nText", "More"],
        ["Text", "# A heading at the end"],
        ["#hashtag", "Text"],
        ["Run:\n```sh\n# a comment\n\nls\n```", "Text"],
        ["````\n```\n\n```\n````", "Text"],
        ["~~~\n```\n\na\n~~~", "Text"],
        ["1. ```\n   a\n\n   b\n   ```", "Text"],
        ["```inline``` code", "Text"],
        ["Text", "```\nnever closed, at the end"],
        ["```html\n<!-- code -->\n```", "Write `<!-- this -->`.", "    <!-- code -->"],
        ["!!! note", "    ```\n    a\n\n    b\n    ```", "Text"],
        ["<details>\n```\na\n\nb\n```", "Text"],
        ["    code\n    # a comment", "Text"],
    ],
)
@pytest.mark.parametrize("section", [1, 2**16])
def test_markdown_keeps_together_what_belongs_together(paragraphs, section, monkeypatch):
    monkeypatch.setattr("governed_memory.cli.importing.markdown._SECTION_CHARS", section)
    assert [*markdown_paragraphs(StringIO("\n\n".join(paragraphs) + "\n"))] == paragraphs


def test_a_heading_starts_a_record_and_a_divider_is_none():
    assert [*markdown_paragraphs(StringIO("a\n# B\nb\n\n---\n\nc"))] == ["a", "# B\nb", "c"]


def test_text_between_two_dividers_is_no_front_matter():
    assert [*markdown_paragraphs(StringIO("---\n\nNote: a\n\n---\n\nb"))] == ["Note: a", "b"]
    assert "Call us" in " ".join(markdown_paragraphs(StringIO("---\nNote: a\n\nCall us.\n\n---\nb")))


@pytest.mark.parametrize("section", [1, 2**16])
@pytest.mark.parametrize("opening", ["```sh", "~~~", "<!--"])
def test_what_is_never_closed_is_refused_by_its_line(opening, section, monkeypatch):
    monkeypatch.setattr("governed_memory.cli.importing.markdown._SECTION_CHARS", section)
    with pytest.raises(BadFile, match=r"never closed \(line 6\)"):
        [*markdown_paragraphs(StringIO(f"---\na: b\n---\nText\n\n{opening}\nls\n\n# Next\n\nMore\n"))]


def test_plain_text_has_no_markup():
    assert [*text_paragraphs(StringIO("# a\n\n~~~~\n\nb"))] == ["# a", "~~~~", "b"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pandas.csv", ",text,user\n0,hi,jane\n"),
        ("null.jsonl", '{"text": null, "content": "hi"}'),
        ("blank.csv", "text,content\n,hi\n"),
        ("title.csv", "Notes, March;;\nExported today\n\nid;user;text\n1;jane;hi\n"),
        ("hers.csv", "text,user_id\nhi,jane\n"),
    ],
)
def test_rows_as_tools_export_them(tmp_path, run, name, content):
    (tmp_path / name).write_text(content)
    run(f"import {name} --source user --user jane")
    with GovernedMemory("memory") as memory:
        assert [record.text for record in memory.conversation(Principal("jane")).list()] == ["hi"]


@pytest.mark.parametrize(
    ("header", "cure"), [("user_id", "--user-field"), ("userName", "--user-field"), ("", "no name")]
)
def test_a_row_that_may_be_someone_elses_is_refused(tmp_path, run, header, cure):
    (tmp_path / "rows.csv").write_text(f"{header},text\nbob,hi\n")
    said = " ".join(run("import rows.csv --source user --user jane", exit_code=1).stderr.split())
    assert cure in said and "bob" not in said


def janes_texts():
    with GovernedMemory("memory") as memory:
        return [record.text for record in memory.conversation(Principal("jane")).list()]


@pytest.mark.parametrize("separator", [",", ", ", ";", "\t"])
@pytest.mark.parametrize("between", ["", "2,bob,Has asthma\n"])
def test_a_cell_that_takes_in_other_rows_is_refused(tmp_path, run, separator, between):
    rows = f'id,user,text\n1,jane,"Big screen\n{between}3,ann,Wants 55"\n4,jane,Fine\n'
    (tmp_path / "rows.csv").write_text(rows.replace(",", separator))
    said = run("import rows.csv --source user", exit_code=1).stderr
    assert "line 2" in said and "whole rows" in said
    assert janes_texts() == ["Fine"]


@pytest.mark.parametrize("layout", ['user,text\njane,"{}"\n', 'text,user\n"{}",jane\n'])
def test_a_cell_may_have_lines_and_commas(tmp_path, run, layout):
    (tmp_path / "rows.csv").write_text(layout.format(text := "Hello, Bob\nYes, please, do"))
    run("import rows.csv --source user")
    assert janes_texts() == [text]


def test_quotes_in_a_file_with_tabs(tmp_path, run):
    (tmp_path / "rows.tsv").write_text('user\ttext\njane\t"Hello" she said\njane\t"Say ""hi"""\n')
    run("import rows.tsv --source user")
    assert janes_texts() == ['"Hello" she said', 'Say "hi"']


def test_rows_above_a_header_are_not_taken_for_its_title(tmp_path, run):
    (tmp_path / "rows.csv").write_text("jane,hello\njane,text\njane,bye\n")
    assert "line 1" in run("import rows.csv --source user --user jane", exit_code=1).stderr


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *(
            (each, "2026-03-04T09:30")
            for each in ("202603040930", 20260304093000, 1772616600, "1772616600000")
        ),
        *((each, "2026-03-04T00:00") for each in (20260304, "2026/03/04", "4 Mar 2026", "March 4th, 2026")),
        *((each, "2026-03-25T00:00") for each in ("25 March 2026", "25.03.2026", "3/25/2026")),
        ("2026030409", "2026-03-04T09:00"),
        ("Wed, 04 Mar 2026 09:30:00 GMT", "2026-03-04T09:30"),
        ("Wed Mar 04 2026 10:30:00 GMT+0100", "2026-03-04T09:30"),
        ("March 4, 2026 9:30 PM", "2026-03-04T21:30"),
    ],
)
def test_dates_with_one_reading(written, meant):
    assert read_time(written, "created_at").isoformat() == f"{meant}:00+00:00"


@pytest.mark.parametrize(
    "written",
    [
        "04/03/2026",
        "25/03/26",
        "March 2026",
        "25 March",
        "2026",
        "46085",
        "4 March 2026 09:30 CST",
        "20260231",
    ],
)
def test_any_other_date_is_refused(written):
    with pytest.raises(InvalidInput, match="created_at"):
        read_time(written, "created_at")


@pytest.mark.parametrize("error", [KeyboardInterrupt(), StorageError("The disk is full.")], ids=repr)
def test_an_import_that_stops_says_how_far_it_came(tmp_path, run, monkeypatch, error):
    def first_batch_only(job, *arguments):
        if job.result.stored:
            raise error
        import_batch(job, *arguments)

    monkeypatch.setattr("governed_memory.importing.run.import_batch", first_batch_only)
    (tmp_path / "rows.csv").write_text("text\n" + "".join(f"Note {number}\n" for number in range(200)))
    assert "at least 128 stored" in run("import rows.csv --source user --user jane", exit_code=1).stderr
    assert len(janes_texts()) == 128
