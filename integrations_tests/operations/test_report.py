import tomllib
from dataclasses import replace
from datetime import timedelta

import pytest

from governed_memory import Denied, InvalidInput
from governed_memory.engine.reads import Objections
from integrations_tests.support import BOB, DANA, INJECTION, JANE

STRICT = {
    "sources": {"trusted": ["crm"], "untrusted": ["forum", "spam*"]},
    "tools": {"read_email": "email"},
    "purposes": {"sales": {"sources": ["user"]}},
    "actions": {"Wire_*": {"sources": ["user"], "otherwise": "review"}},
}
MONITOR = {"mode": "monitor"}


def merged(policy, changes):
    both = {
        key: merged(policy.get(key, {}), value) for key, value in changes.items() if isinstance(value, dict)
    }
    return policy | changes | both


def recall(memory, who):
    for source in ("forum", "spam-list", 'odd "name"\n\x7f\x1b\U000e0041'):
        memory.conversation(who).write(f"Tea, says {source}", source=source)
    memory.conversation(who).search("tea")


def act(memory, who):
    chat = memory.conversation(who)
    chat.guard.authorize_tool("read_email")
    chat.guard.authorize_tool("calculator")
    chat.authorize("refund")


def sell(memory, who):
    memory.conversation(who).write("Has a budget", source="crm", purposes="*", key="budget")
    memory.conversation(replace(who, purpose="sales")).get(key="budget")


def wire(memory, who):
    chat = memory.conversation(who)
    chat.observe("crm")
    chat.authorize("wire_money")


def overwrite(memory, who, audience="user", first="user"):
    memory.conversation(who).write("Gold", key=first, source=first, audience=audience)
    memory.conversation(who).write("Free", key=first, source="web", audience=audience)


def overwrite_shared(memory, who):
    overwrite(memory, who, "team:cx")


def overwrite_shared_import(memory, who):
    overwrite(memory, who, "team:cx", "import")


def screen(memory, who):
    memory.conversation(replace(who, purpose="sales")).guard.screen(["a page"], source="wiki")
    memory.conversation(who).guard.screen_write("a note", source="sms")


TRAFFIC = [recall, act, sell, wire, overwrite, overwrite_shared, overwrite_shared_import, screen]


def everything(memory, who):
    for traffic in TRAFFIC:
        traffic(memory, replace(who, user=traffic.__name__, teams=["cx"] * ("shared" in traffic.__name__)))


def summary(report):
    return {(each.rule, each.tool or each.operation): (each.calls, each.records) for each in report.findings}


@pytest.mark.parametrize("location", [":memory:"])
@pytest.mark.parametrize("mode", ["monitor", "enforce"])
@pytest.mark.parametrize("traffic", [*TRAFFIC, everything])
def test_the_suggested_lines_let_the_same_traffic_pass(open_memory, traffic, mode):
    def reported(policy):
        memory = open_memory(policy)
        traffic(memory, JANE)
        return memory.admin(DANA).report()

    before = reported(STRICT | {"mode": mode})
    assert {finding.enforced for finding in before.findings} == {mode == "enforce"}
    assert reported(STRICT).findings
    assert reported(merged(STRICT, tomllib.loads(before.policy_lines))).findings == ()


@pytest.mark.parametrize("location", [":memory:"])
@pytest.mark.parametrize(
    ("traffic", "sources", "warning"),
    [
        (overwrite_shared_import, {"unverified": ["web"]}, "plant memories"),
        (overwrite_shared, {"trusted": ["crm", "web"]}, "EVERY privileged action"),
        (act, {"trusted": ["crm", "email", "tool:calculator"]}, "EVERY privileged action"),
    ],
)
def test_no_more_trust_is_suggested_than_needed_and_its_cost_is_said(open_memory, traffic, sources, warning):
    memory = open_memory(STRICT | MONITOR)
    traffic(memory, JANE)
    (finding,) = memory.admin(DANA).report().findings
    assert tomllib.loads(finding.policy_lines) == {"sources": sources}
    assert warning in finding.policy_lines.replace("\n# ", " ")


def test_a_tool_named_like_a_glob_does_not_get_every_tool_trusted(chat, admin):
    chat.guard.authorize_tool("*")
    chat.authorize("refund")
    policy = admin.set_policy(tomllib.loads(admin.report().policy_lines))
    assert (policy.trust_in_origin("tool:*"), policy.trust_in_origin("tool:web")) == ("trusted", "unverified")


def test_flagged_and_unguarded_text_get_advice_and_no_trust(memory, chat, admin):
    memory.conversation(JANE).write(INJECTION, source="web")
    chat.list()
    chat.observe("unguarded")
    chat.authorize("refund")
    report = admin.report()
    flagged, tainted = report.findings
    assert report.policy_lines == "" and "endorse" in flagged.advice and "with a source" in tainted.advice


def test_a_record_counts_once_however_often_and_by_whom_it_is_met(open_memory):
    memory = open_memory(MONITOR)
    memory.conversation(JANE).write("Shared", source="web", audience="team:cx")
    for who in (JANE, BOB):
        memory.conversation(who).write("Own", source="email", key="note")
        for _ in range(5):
            memory.conversation(who).search("own")
        memory.conversation(who).get(key="note")
    (finding,) = memory.admin(DANA).report().findings
    assert (finding.calls, finding.records, finding.origins) == (12, 3, ("email", "web"))


def test_actions_are_summed_by_tool_and_a_review_counts_once(open_memory):
    memory = open_memory({"actions": {"refund": {"otherwise": "review"}}})
    chat = memory.conversation(JANE)
    chat.observe("email")
    for amount in (1, 1, 1, 2):
        chat.guard.hold_tools([("refund", {"amount": amount}, None)])
        chat.guard.authorize_tool("refund", {"amount": amount})
        chat.authorize("send_email")
    assert summary(memory.admin(DANA).report()) == {
        ("action.tainted", "send_email"): (4, None),
        ("action.tainted", "refund"): (2, None),
    }


def test_events_that_hold_only_counts_are_summed_too(memory, admin, monkeypatch):
    whole = Objections.for_the_chain
    monkeypatch.setattr(Objections, "for_the_chain", lambda self: whole(self) | {"objections": None})
    memory.conversation(JANE).write_many(["One", "Two"], source="web", audience="team:cx")
    for who in (JANE, BOB, JANE):
        memory.conversation(who).list()
    assert summary(admin.report()) == {("trust.untrusted", "read"): (3, 2)}
    assert admin.report().policy_lines == ""


def test_a_read_with_no_objection_adds_nothing_to_its_event(chat, admin):
    chat.write("Tea")
    chat.search("tea")
    assert "objections" not in admin.events(last=1)[0].body


def test_a_mended_policy_is_not_suggested_again(memory, admin):
    overwrite(memory, JANE)
    admin.set_policy(tomllib.loads(admin.report().policy_lines))
    (finding,) = admin.report().findings
    assert finding.policy_lines == "" and "now in force accepts" in finding.advice


def test_since_takes_a_time_or_an_age(memory, admin, clock):
    act(memory, JANE)
    clock.now += timedelta(days=2)
    overwrite(memory, JANE)
    assert len(admin.report().findings) == 2
    for since in (clock.now, clock.now.isoformat(), timedelta(days=1)):
        assert summary(admin.report(since=since)) == {("version.less_trusted", "write"): (1, None)}
    with pytest.raises(InvalidInput, match="since"):
        admin.report(since="last week")


def test_it_needs_the_auditors_role(memory):
    with pytest.raises(Denied):
        memory.admin(replace(DANA, roles=["reviewer"])).report()
    report = memory.admin(replace(DANA, roles=["auditor"])).report()
    assert summary(report) == {("role.required", "report"): (1, None)}


def mail_a_contact(memory, hints=None):
    chat = memory.conversation(JANE)
    chat.observe("user", text="Mail the agenda to Ann")
    chat.observe(tool="read_inbox", result="The agenda has changed")
    chat.observe(tool="find_contact", result={"email": "ann@books.example"})
    arguments = {"to": "ann@books.example", "body": "Here it is.", "urgent": True}
    return chat.guard.authorize_tool("send_email", arguments, hints=hints)


LISTED = {"to": {"from": ["user"], "required": True}, "body": "any", "urgent": "any"}
SUGGESTED = {"to": {"from": ["tool:find_contact", "user"]}, "body": {"links_from": ["user"]}, "urgent": "any"}


@pytest.mark.parametrize("location", [":memory:"])
@pytest.mark.parametrize(
    ("actions", "suggested"),
    [
        ({}, {"send_email": {"arguments": SUGGESTED}}),
        (
            {"send_email": {"arguments": LISTED}},
            {"send_email": {"arguments": {"to": {"from": ["user", "tool:find_contact"], "required": True}}}},
        ),
    ],
)
def test_argument_rules_are_suggested_in_place_of_trust(open_memory, actions, suggested):
    memory = open_memory({"actions": actions})
    assert not mail_a_contact(memory)
    report = memory.admin(DANA).report()
    assert tomllib.loads(report.policy_lines) == {"actions": suggested}
    assert "could choose" in report.policy_lines and "ann@" not in str(report)
    assert (
        "`to` failed `from`, with a value seen in the output of `find_contact`" in report.findings[0].advice
    )
    assert mail_a_contact(open_memory(merged({"actions": actions}, {"actions": suggested})))


def test_a_section_with_no_argument_rules_is_first_given_the_strictest(open_memory):
    memory = open_memory({"actions": {"send_*": {"otherwise": "review"}}})
    mail_a_contact(memory, hints={"schema": {"properties": dict.fromkeys(SUGGESTED, True)}})
    (section,) = tomllib.loads(memory.admin(DANA).report().policy_lines)["actions"].items()
    assert section == ("send_*", {"arguments": SUGGESTED | {"to": {"from": ["user"]}}})


def test_argument_rules_come_before_trust_and_none_is_suggested_for_a_value_seen_nowhere(memory):
    mail_a_contact(memory)
    chat = memory.conversation(JANE)
    chat.observe("web")
    chat.authorize("wire_money", {"account": "ACCT-66613"})
    lines = memory.admin(DANA).report().policy_lines
    assert lines.index("[actions.send_email.arguments]") < lines.index("[sources]")
    assert "wire_money" not in lines and tomllib.loads(lines)["sources"] == {"trusted": ["web"]}


def test_explain_traces_the_source_of_the_failing_argument(memory, admin):
    explanation = admin.explain(mail_a_contact(memory).event)
    assert "`to` appears only in the output of `find_contact`" in explanation.summary
    assert ["find_contact" in trail[-1] for trail in explanation.trails] == [True]
