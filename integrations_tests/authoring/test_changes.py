"""What a change of policy would allow and stop."""

import pytest

from governed_memory import load_policy
from governed_memory.adapting import parse_policy, policy_changes

REFUND = "[actions.refund]\n"
LIMITED = f"{REFUND}always_allow.amount.max = 50\n"
RULED = f'{REFUND}arguments.to.from = ["user"]\n'


def changes(old, new):
    return [(each.effect, each.setting) for each in policy_changes(parse_policy(old), parse_policy(new))]


@pytest.mark.parametrize(
    ("stricter", "looser", "setting"),
    [
        ("", 'mode = "monitor"', "mode"),
        ("", 'sources.unverified = ["email"]', "sources.email"),
        ('sources.untrusted = ["user"]', "", "sources.user"),
        ("", 'tools.crm = "system"', "tools.crm"),
        (LIMITED, LIMITED.replace("50", "500"), "actions.refund.always_allow.amount.max"),
        (REFUND, LIMITED, "actions.refund.always_allow"),
        (f"{LIMITED}always_allow.max.max = 1", LIMITED, "actions.refund.always_allow.max"),
        (RULED, f'{RULED}arguments.max = "any"', "actions.refund.arguments.max"),
        (RULED, RULED.replace('"user"', '"user", "web"'), "actions.refund.arguments.to.from"),
        (RULED, f'{REFUND}arguments.to = "any"', "actions.refund.arguments.to.from"),
        (f'{RULED}arguments.to.not_from = ["crm"]', RULED, "actions.refund.arguments.to.not_from"),
        (f"{RULED}max_vouched = 2", RULED, "actions.refund.max_vouched"),
        (REFUND, f"{REFUND}privileged = false", "actions.refund.privileged"),
        (REFUND, f'{REFUND}otherwise = "review"', "actions.refund.otherwise"),
        (f'{REFUND}roles = ["clerk"]', REFUND, "actions.refund.roles"),
        (f"{REFUND}min_confidence = 0.5", REFUND, "actions.refund.min_confidence"),
        ('purposes.sales.sources = ["crm"]', "", "purposes.sales.sources"),
        ('sensitive.card = "deny"', 'sensitive.card = "redact"', "sensitive.card"),
        ("", "scanners.injection = false", "scanners.injection"),
        ('spaces.peers = ["tenant"]', "", "spaces.peers"),
    ],
)
def test_a_change_allows_one_way_and_stops_the_other(stricter, looser, setting):
    assert changes(stricter, looser) == [("allows", setting)]
    assert changes(looser, stricter) == [("stops", setting)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('sources.trusted = ["a", "b"]', 'sources.trusted = ["b", "a", "user"]'),
        (f"{LIMITED}[actions.pay]", f"[actions.PAY]\nmax_calls = 1\n{LIMITED.replace('50', '50.0')}"),
        (f'{REFUND}roles = ["a", "b"]', f'# Why\n{REFUND}roles = ["b", "a"]'),
        ('tools.crm = "system"', 'tools.crm = { source = "system" }'),
    ],
)
def test_the_same_rules_written_otherwise_are_no_change(old, new):
    assert changes(old, new) == []


@pytest.mark.parametrize(
    "setting",
    [
        REFUND,
        "slots.address = {}",
        "retention.audit_days = 30",
        'conflicts.resolve = "review"',
        'sources.untrusted = ["crm_*"]',
        'sources.audiences.crm = "tenant"',
        "sensitive.patterns.badge = 'B[0-9]+'",
        'tools.crm = { source = "x", fields = { id = "system" } }',
    ],
)
def test_no_setting_changes_unmentioned(setting):
    assert changes("", setting) and changes(setting, "")


def test_a_section_is_compared_with_the_pattern_that_covered_it():
    loose = '[actions."*"]\nprivileged = false\n'
    assert changes(loose, loose + REFUND) == [("stops", "actions.refund.privileged")]


def test_dropping_a_section_allows_what_the_default_rules_admit():
    own, default = load_policy({"actions": {"refund": {}}}), load_policy({})
    assert [change.effect for change in policy_changes(own, default)] == ["allows"]
    assert [change.effect for change in policy_changes(default, own)] == ["stops"]
