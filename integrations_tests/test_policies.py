import re

import pytest

from governed_memory import GovernedMemory, Policy, PolicyError, load_policy
from integrations_tests.support import JANE

TOML = '[sources]\ntrusted = ["crm", "café"]\n\n[actions.pay]\nalways_allow = { amount = { max = 50 } }\n'
AS_DICT = {
    "sources": {"trusted": ["crm", "café"]},
    "actions": {"pay": {"always_allow": {"amount": {"max": 50}}}},
}


@pytest.fixture
def location():
    return ":memory:"


@pytest.fixture
def tainted(open_memory):
    def conversation(**actions):
        chat = open_memory({"actions": actions}).conversation(JANE)
        chat.observe("email")
        return chat

    return conversation


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_and_a_dict_give_the_same_policy(tmp_path, encoding, newline):
    path = tmp_path / "policy.toml"
    path.write_text(TOML, encoding=encoding, newline=newline)
    assert load_policy(path).hash == load_policy(str(path)).hash == load_policy(AS_DICT).hash != Policy().hash


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('mdoe = "monitor"', "'mdoe'; did you mean 'mode'?"),
        ("zzz = 1", "'zzz'; the keys there are mode, sources"),
        ("sources.trustd = []", "'sources.trustd'; did you mean 'trusted'?"),
        ("purposes.sales.source = []", "'purposes.sales.source'; did you mean 'sources'?"),
        ('actions.pay.otherwize = "deny"', "'actions.pay.otherwize'; did you mean 'otherwise'?"),
        ("actions.pay.always_allow.sum.maxx = 1", "'actions.pay.always_allow.sum.maxx'; did you mean 'max'?"),
        ("reviews.approval_minute = 1", "did you mean 'approval_minutes'?"),
        ("scanners.injections = false", "did you mean 'injection'?"),
        ('mode = "off"', "mode: Input should be 'enforce' or 'monitor'"),
        ('sources.trusted = "crm"', "sources.trusted: Input should be a list"),
        ('sources = { trusted = ["a"], untrusted = ["a"] }', "'a' is listed as both trusted and untrusted"),
        ('sources.audiences.crm = "all"', "sources.audiences.crm: audience must be"),
        ('tools.docs = "@read"', "tools.docs is '@read', but the only marker is '@reads'"),
        ('actions.pay.privileged = "no"', "actions.pay.privileged: "),
        ("actions.pay.max_calls = -1", "actions.pay.max_calls: "),
        ("actions.pay.roles = []", "actions.pay.roles: "),
        ("actions.pay.always_allow = {}", "actions.pay.always_allow: "),
        ("actions.pay.always_allow.sum = {}", "sum: a limit needs min, max or one_of"),
        ("actions.pay.always_allow.sum = { min = 2, max = 1 }", "sum: min is above max"),
        ('actions.pay.always_allow.sum.max = "50"', "sum.max: "),
        ("actions.pay.always_allow.sum.max = nan", "sum.max: "),
        ("mode = monitor", "not valid TOML: Invalid value (at line 1"),
        ("mode = 'monitor'".encode("utf-16"), "Save it as UTF-8"),
        (None, "cannot be read: No such file"),
    ],
)
def test_a_mistake_is_named_and_creates_nothing(tmp_path, content, message):
    path = tmp_path / "policy.toml"
    if content:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(PolicyError, match=f"policy.toml.*{re.escape(message)}"):
        GovernedMemory(tmp_path / "memory", policy=path)
    assert not (tmp_path / "memory").exists()


@pytest.mark.parametrize(
    ("limit", "inside", "outside"),
    [
        ({"min": 1}, [1, 1e9], [0.99, True, "2", None, float("inf")]),
        ({"min": 0, "max": 50}, [0, 50], [-1, 50.01, float("nan"), 10**400]),
        ({"one_of": ["EUR", 1]}, ["EUR", 1], ["eur", "1", True, ["EUR"]]),
        ({"one_of": [False]}, [False], [0, None]),
    ],
)
def test_limits(tainted, limit, inside, outside):
    chat = tainted(pay={"always_allow": {"value": limit}, "max_calls": 99})
    allowed = [chat.authorize("pay", {"value": value}).allowed for value in inside + outside]
    assert allowed == [True] * len(inside) + [False] * len(outside)


def test_an_actions_own_name_wins_and_then_the_longest_glob(tainted):
    chat = tainted(**{"db_*": {}, "db_read*": {"privileged": False}, "db_reader": {"otherwise": "review"}})
    expected = {"db_drop": "deny", "DB_Drop": "deny", "db_reads": "allow", "db_reader": "hold", "db": "deny"}
    assert {action: chat.authorize(action).verdict for action in expected} == expected


def test_a_section_replaces_the_default_rules_only_for_what_it_names(tainted):
    chat = tainted(**{"esc*": {"privileged": False}})
    assert (chat.authorize("escalate").allowed, chat.authorize("refund").allowed) == (True, False)


def test_sources_and_tools_take_globs(open_memory):
    sources = {"trusted": ["crm:*"], "untrusted": ["crm:inbox*"]}
    memory = open_memory({"sources": sources, "tools": {"get_*": "crm:api", "get_mail": "crm:inbox"}})
    expected = {"get_order": "trusted", "get_mail": "untrusted", "other": "unverified"}
    assert {tool: memory.conversation(JANE).observe(tool=tool).trust for tool in expected} == expected


@pytest.mark.parametrize(("level", "source"), [("trusted", "system"), ("unverified", "import")])
def test_a_level_is_no_source_for_a_tool(level, source):
    with pytest.raises(PolicyError, match=f"tools.calculator takes a source.*write '{source}'"):
        load_policy({"tools": {"calculator": level}})
    assert load_policy({}).trust_in_origin(source) == level
    listed = load_policy({"tools": {"calculator": level}, "sources": {level: [level]}})
    assert listed.trust_in_origin("tool:calculator") == level
