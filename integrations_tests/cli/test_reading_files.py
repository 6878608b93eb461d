from io import StringIO

import pytest

from governed_memory import GovernedMemory, Principal
from governed_memory.cli.importing.text import markdown_paragraphs, text_paragraphs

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
    ],
)
def test_however_a_file_was_saved_it_gives_the_same_records(tmp_path, run, saved):
    path = tmp_path / "NOTES.MD"
    path.write_bytes(saved.encode())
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
        ["```\nnever closed\n\ntext"],
        ["!!! note", "    ```\n    a\n\n    b\n    ```", "Text"],
        ["<details>\n```\na\n\nb\n```", "Text"],
        ["    code\n    # a comment", "Text"],
    ],
)
@pytest.mark.parametrize("section", [1, 2**16])
def test_markdown_keeps_together_what_belongs_together(paragraphs, section, monkeypatch):
    monkeypatch.setattr("governed_memory.cli.importing.text._SECTION_CHARS", section)
    assert [*markdown_paragraphs(StringIO("\n\n".join(paragraphs) + "\n"))] == paragraphs


def test_a_heading_starts_a_record_and_a_divider_is_none():
    assert [*markdown_paragraphs(StringIO("a\n# B\nb\n\n---\n\nc"))] == ["a", "# B\nb", "c"]


def test_plain_text_has_no_markup():
    assert [*text_paragraphs(StringIO("# a\n\n~~~~\n\nb"))] == ["# a", "~~~~", "b"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pandas.csv", ",text,user\n0,hi,jane\n"),
        ("null.jsonl", '{"text": null, "content": "hi"}'),
        ("blank.csv", "text,content\n,hi\n"),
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
