"""The report: what the gates stopped or would have stopped, summed up in one pass over the chain."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from governed_memory.engine.presentation import present_event
from governed_memory.engine.suggestions import ArgumentNeed, Need, argument_needs, policy_lines
from governed_memory.engine.work import Operation
from governed_memory.kernel.decisions import Rule, Verdict
from governed_memory.kernel.labels import Trust
from governed_memory.kernel.names import OWN
from governed_memory.kernel.policy import UNGUARDED, Policy
from governed_memory.results import Event

_MOST_FAILURES = 5
_FALSE_ALARM = "The scanner flagged text, which no policy lifts. For a false alarm, endorse the record."
_STATE_AN_ORIGIN = "Some text has no origin. Write it with a source, in a conversation or under the guard."
_ALREADY_PASSES = "The policy now in force accepts these origins."
_ADVICE: dict[str, str] = {
    Rule.PURPOSE_MISMATCH: "Call with a purpose that the records serve, or write them for wider purposes.",
    Rule.PURPOSE_NONE_LEFT: "Write from a conversation that has read no record bound to other purposes.",
    Rule.VERSION_OFF_PURPOSE: "Make the change with a purpose that the record serves.",
    Rule.RECORD_EXPIRED: "To keep records longer, write them with a later expiry.",
    Rule.RECORD_QUARANTINED: "A reviewer can release the quarantine.",
    Rule.ACTION_ROLES: "Give the caller one of the action's roles, or change them.",
    Rule.ACTION_TAINTED: (
        "A poisoned action looks like this, so trace the event with explain. Argument rules say where each "
        'value may come from, and otherwise = "review" asks a person. Neither needs more trust in a source.'
    ),
}


@dataclass(frozen=True, kw_only=True)
class ReportFinding:
    """All that one rule did to one kind of call.

    Attributes:
        enforced: False if monitor mode let the calls pass, and `verdict` is what they would have met.
        operation: "read" stands for every way of reading this memory.
        tool: The tool or action, if the calls were to run one.
        calls: How many there were. The calls that wait on one review count once.
        records: For reads, at least this many different records or texts, however often each was met.
        origins: The sources that the rule objected to, or all those involved if the policy has changed since.
        policy_lines: TOML that would let the calls pass; empty if no policy would.
    """

    verdict: Verdict
    enforced: bool
    rule: str
    operation: str
    tool: str | None
    calls: int
    records: int | None
    origins: tuple[str, ...]
    first_event: int
    last_event: int
    advice: str
    policy_lines: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """Findings, those with the most calls first.

    Attributes:
        events: How many were summed up.
        trimmed: How many older events the chain no longer holds.
        policy_lines: Those of all the findings, merged.
    """

    since: datetime | None
    events: int
    trimmed: int
    findings: tuple[ReportFinding, ...]
    policy_lines: str


class _Kind(NamedTuple):
    verdict: Verdict
    enforced: bool
    rule: str
    operation: str
    tool: str | None


@dataclass
class _Tally:
    first_event: int
    last_event: int = 0
    calls: int = 0
    flagged: bool = False
    policy_changed: bool = False
    remedy: str = ""
    reviews: set[str] = field(default_factory=set)
    needs: set[Need] = field(default_factory=set)
    arguments: set[ArgumentNeed] = field(default_factory=set)
    # Origins of calls that argument rules would let pass, so that no trust in them is suggested.
    excused: set[Need] = field(default_factory=set)
    failures: dict[str, None] = field(default_factory=dict)
    # The most that one read met in each space. None stands for reads that do not say where.
    most: Counter[str | None] = field(default_factory=Counter)

    @property
    def suggested(self) -> list[Need | ArgumentNeed]:
        return [*self.arguments, *self.needs]


def report(operation: Operation, since: datetime | None) -> Report:
    policy, tenant = operation.policy, operation.ledger.tenant
    tallies: dict[_Kind, _Tally] = {}
    events, first = 0, None
    for event in map(present_event, tenant.links()):
        first = first or event.seq
        if event.seq > tenant.head.seq:
            break
        if since is None or event.time >= since:
            events += 1
            _add(tallies, event, policy)
    findings = [_finding(kind, tally, policy) for kind, tally in tallies.items()]
    return Report(
        since=since,
        events=events,
        trimmed=(first or 1) - 1,
        findings=tuple(sorted(findings, key=lambda finding: -finding.calls)),
        policy_lines=policy_lines(policy, [need for tally in tallies.values() for need in tally.suggested]),
    )


def _add(tallies: dict[_Kind, _Tally], event: Event, policy: Policy) -> None:
    met: defaultdict[_Kind, Counter[str | None]] = defaultdict(Counter)
    for kind, objection in _objections(event):
        tally = tallies.get(kind) or tallies.setdefault(kind, _Tally(event.seq))
        needs = _needs(kind.rule, event, objection)
        is_tainted_call = kind.rule == Rule.ACTION_TAINTED
        if is_tainted_call:
            tally.failures |= dict.fromkeys(map(_failure, objection.get("arguments", ())))
        if is_tainted_call and (rules := argument_needs(policy, objection)):
            tally.arguments.update(rules)
            tally.excused.update(needs)
        elif kind.rule == Rule.TRUST_FLAGGED or (objection.get("flagged") and any(n.level for n in needs)):
            tally.flagged = True
        else:
            tally.needs.update(needs)
        tally.policy_changed |= event.policy != policy.hash
        if not needs and len(objection["causes"]) == 1:
            tally.remedy = objection.get("remedy", "")
        audience = objection.get("audience")
        met[kind][event.actor if audience == OWN else audience] += objection.get("count", 0)
    review = event.body.get("review") if event.verdict is Verdict.HOLD else None
    for kind, counts in met.items():
        tally = tallies[kind]
        tally.last_event = event.seq
        tally.calls += review not in tally.reviews
        if review:
            tally.reviews.add(review)
        for space, count in counts.items():
            tally.most[space] = max(count, tally.most[space])


def _failure(argument: dict[str, Any]) -> str:
    places = [f"the output of `{tool}`" for tool in argument["tools"]]
    seen = f"{' and '.join(places) or 'text'} ({', '.join(argument['sources'])})"
    where = f", with a value seen in {seen}" if argument["sources"] else ""
    return f"`{argument['name']}` failed `{argument['check']}`{where}."


def _objections(event: Event) -> Iterator[tuple[_Kind, dict[str, Any]]]:
    body = event.body
    if "would" in body or event.verdict is not Verdict.ALLOW:
        verdict, action = Verdict(body.get("would", event.verdict)), body.get("action")
        own = {"causes": [event.rule], **body}
        for rule in own["causes"]:
            yield _Kind(verdict, "would" not in body, rule, "act" if action else event.operation, action), own
    # Events of format 1 have only these counts.
    counted = (
        {"causes": [rule], "count": count, "would": name == "would_withhold"}
        for name in ("withheld", "would_withhold")
        for rule, count in body.get(name, {}).items()
    )
    operation = "screen" if event.operation == "screen" else "read"
    for each in body.get("objections") or counted:
        objection = {"origins": [body["source"]], **each} if "source" in body else each
        for rule in each["causes"]:
            yield _Kind(Verdict.WITHHOLD, not each.get("would"), rule, operation, None), objection


def _needs(rule: str, event: Event, objection: dict[str, Any]) -> list[Need]:
    lacking: dict[str, Any]
    if rule == Rule.TRUST_UNTRUSTED:
        lacking = {"level": Trust.UNVERIFIED}
    elif rule == Rule.ACTION_TAINTED:
        lacking = {"level": Trust.TRUSTED}
    elif rule == Rule.VERSION_LESS_TRUSTED:
        # The level that was needed depends on the displaced record, which only the remedy tells.
        is_enough = "[sources] unverified" in objection.get("remedy", "")
        lacking = {"level": Trust.UNVERIFIED if is_enough else Trust.TRUSTED}
    elif rule == Rule.PURPOSE_SOURCES:
        lacking = {"purpose": event.body.get("purpose")}
    elif rule == Rule.ACTION_SOURCES:
        lacking = {"action": event.body.get("action")}
    else:
        return []
    return [Need(origin, **lacking) for origin in objection.get("origins", ())]


def _finding(kind: _Kind, tally: _Tally, policy: Policy) -> ReportFinding:
    needs = tally.needs | tally.excused
    unmet = {need for need in needs if not need.is_met_by(policy)}
    is_mended = bool(needs) and not unmet and tally.policy_changed
    origins = {need.origin for need in (needs if is_mended else unmet)}
    advice = [
        *islice(tally.failures, _MOST_FAILURES),
        _ALREADY_PASSES if is_mended else _ADVICE.get(kind.rule, tally.remedy),
        _FALSE_ALARM * tally.flagged,
        _STATE_AN_ORIGIN * (UNGUARDED in origins),
    ]
    unplaced = tally.most[None]
    return ReportFinding(
        **kind._asdict(),
        calls=tally.calls,
        records=max(tally.most.total() - unplaced, unplaced) or None,
        origins=tuple(sorted(origins)),
        first_event=tally.first_event,
        last_event=tally.last_event,
        advice=" ".join(filter(None, advice)),
        policy_lines=policy_lines(policy, tally.suggested),
    )
