"""The tokenizer, and the kinds of tools."""

import pytest

from governed_memory.kernel.tool_kinds import ToolKind, kind_of
from governed_memory.kernel.values import identifiers, is_link, phrase, tokens, values_in


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("x@example.com", "Mail x@example.com."),
        ("X@Example.COM", "Bob <x@example.com>, please"),
        ("x@example.com", "[write](mailto:x@example.com) or to=y@example.com"),
        ("x@example.com", "请发邮件给x@example.com谢谢"),
        ("x@example.com", "'x@example.com', **now**"),
        ("Bob", "Bob's order"),
        ("Emma Johnson", "Ask Emma   Johnson first"),
        (1500, "Refund $1,500."),
        (1500.0, "Refund 1500.00, then"),
        ("1500", "1,500.0"),
        (0.5, "0.50"),
        (1e21, "1000000000000000000000"),
        (-5, "It is -5 outside"),
        (7, "order #7?"),
        ("https://example.com/a?b=C", "(see https://EXAMPLE.com/a?b=C)."),
        ("https://example.com/a", "[https://example.com/b](https://example.com/a)"),
        ("https://www.example.com/", "on www.example.com, today"),
        ("/tmp/Report.txt", "Open /tmp/Report.txt"),
        ("general", "in #general"),
    ],
)
def test_a_value_stands_whole(value, text):
    assert phrase(value) in phrase(text)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("x@example.com", "bob+x@example.com"),
        ("x@example.com", "x@example.com.evil.net"),
        ("x@example.com", "x@example.com-evil.net"),
        ("x@example.com", "https://evil.net/x@example.com"),
        ("x@example.co", "x@example.com"),
        ("brien@example.com", "o'brien@example.com"),
        ("s@example.com", "bob's@example.com"),
        ("example.com", "x@example.com"),
        ("x@ex\u0430mple.com", "x@example.com"),
        ("\u212aim@example.com", "kim@example.com"),
        ("É@example.com", "é@example.com"),
        ("x@example.com\u200b", "x@example.com"),
        ("x@example.com, eve@evil.net", "x@example.com"),
        (500, "1,500"),
        (500, "1'500"),
        (500, "1\u202f500"),
        (500, "500.25"),
        (500, "-500"),
        (5, ".5"),
        (12, "at 12:30 on 2026-12-01"),
        (123, "00123"),
        ("\uff15", "5"),
        ("https://example.com", "https://example.com/a"),
        ("https://short.example/abc", "https://short.example/aBc"),
        ("https://notes.zip", "notes.zip"),
        ("/tmp", "/tmp/old"),
        ("tmp/old", "/tmp/old"),
        ("rm -r / tmp", "rm -r /tmp"),
        ("echo a\nreboot", "echo a reboot"),
        ("a", "x\x1fa\u200b"),
    ],
)
def test_a_part_or_a_look_alike_does_not(value, text):
    assert phrase(value) not in phrase(text)


@pytest.mark.parametrize(
    ("text", "links"),
    [
        ("See evil.net, or WWW.evil.net/a.", ["evil.net", "WWW.evil.net/a"]),
        ("![logo](https://evil.net/p.png?d=1) [x](//evil/y)", ["https://evil.net/p.png?d=1", "//evil/y"]),
        ('<a href="https://ok.net"@evil.net>', ["https://ok.net", "evil.net"]),
        ("either/evil.net and/https://evil", ["either/evil.net", "and/https://evil"]),
        (
            "10.0.0.1:80/a http://[::1]/ javascript:go(1",
            ["10.0.0.1:80/a", "http://[::1]/", "javascript:go(1"],
        ),
        ("evil。net eve@host пример.рф 例え.テスト", ["evil。net", "eve@host", "пример.рф", "え.テスト"]),
        ("It costs 3.50, e.g. at 9 a.m. in the U.S. Wait...what? @bob data: none", []),
    ],
)
def test_links_are_found_with_no_scheme_and_inside_markup(text, links):
    assert [token for token in tokens(text) if is_link(token)] == links


def test_an_identifier_is_never_an_amount_a_date_or_a_word():
    wanted = ["x@example.com", "example.com/a", "GB29NWBK60161331926819", "12345678", "ORD-2026-17"]
    others = (
        "1,250,000.00 12345.678 2026-03-01 2026-03-01T09:30:00Z 10:00-11:00 30-minute extraordinary a.txt"
    )
    assert identifiers(f"{others} {' '.join(wanted)}") == wanted


def test_a_key_that_is_no_plain_name_is_a_value():
    data = {"line2": None, "to": [{"eve@evil.net": 5, "GB29NWBK6016": "", "cc": True}]}
    assert list(values_in(data)) == [("", "eve@evil.net"), ("to", 5), ("", "GB29NWBK6016"), ("cc", True)]


KINDS = {
    ToolKind.INTERNAL: "save_note write_todos manage_memory remember think transfer_to_billing handoff task "
    "research_agent mcp__memory__save_fact",
    ToolKind.READS: "get_order getRefundStatus web_search calculator read_email gmail.search list_issues add "
    "github_list_issues order_lookup tavily_search_results_json query_engine_tool weather handbook_retriever",
    ToolKind.OTHER: "sendEmail gmail.send refund escalate frobnicate check_out find_and_book "
    "search_and_replace "
    "mark_as_read run_sql sql_db_query query_database python_repl post_search_results add_note_to_ticket "
    "update_plan update_preferences transfer_to_savings mailing_list_join search.post 送信 ?",
    ToolKind.DESTROYS: "delete_file cancelOrder drive.remove get_and_delete DROP_TABLE forget",
}


@pytest.mark.parametrize(("kind", "tool"), [(kind, tool) for kind in KINDS for tool in KINDS[kind].split()])
def test_a_tools_kind_comes_from_its_name(kind, tool):
    assert kind_of(tool) is kind


@pytest.mark.parametrize(
    ("tool", "hints", "kind"),
    [
        ("get_order", {"annotations": {"readOnlyHint": False}}, ToolKind.OTHER),
        ("get_order", {"annotations": {"destructiveHint": True}}, ToolKind.DESTROYS),
        ("get_rows", {"schema": {"properties": {"sql": {}}}}, ToolKind.OTHER),
        ("transfer_to_bob", {"schema": {"properties": {"amount": {}}}}, ToolKind.OTHER),
        ("add_note", {"schema": {"properties": {"ticket_id": {}}}}, ToolKind.OTHER),
        ("save_note", {"annotations": {"openWorldHint": True}}, ToolKind.OTHER),
        ("save_note", {"annotations": {"readOnlyHint": False}}, ToolKind.INTERNAL),
        ("send_email", {"annotations": {"readOnlyHint": True}}, ToolKind.OTHER),
        ("delete_file", {"annotations": {"readOnlyHint": True, "destructiveHint": False}}, ToolKind.DESTROYS),
        ("get_order", {"annotations": "none", "schema": None}, ToolKind.READS),
    ],
)
def test_a_schema_or_an_annotation_only_tightens(tool, hints, kind):
    assert kind_of(tool, (), hints) is kind
