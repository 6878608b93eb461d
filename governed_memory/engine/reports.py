"""The report: what the gates stopped or would have stopped, and the policy that would let it pass."""

import glob
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from textwrap import wrap
from typing import Any, NamedTuple

from governed_memory.engine.presentation import present_event
from governed_memory.engine.work import Operation
from governed_memory.kernel.decisions import Rule, Verdict
from governed_memory.kernel.labels import Label, Trust
from governed_memory.kernel.names import OWN
from governed_memory.kernel.policy import UNGUARDED, Policy
from governed_memory.kernel.remedies import toml_key
from governed_memory.results import Event

_MEANINGS = {
    Trust.UNVERIFIED: (
        "Text from {} would be recalled, and could replace a user's own records. Whoever can write such text "
        "could plant memories, but could still not back a privileged action."
    ),
    Trust.TRUSTED: (
        "Text from {} would be recalled, and could back EVERY privileged action. Whoever can write such text "
        "could make the agent take those actions. Use this only if you control all that it can say."
    ),
}
_WIDTH = 74
_FALSE_ALARM = "The scanner flagged text, which no policy lifts. For a false alarm, use admin.endorse."
_STATE_AN_ORIGIN = "Some text has no origin. Write it with source=, in `with chat:` or under the guard."
_ALREADY_PASSES = "The policy now in force accepts these origins."
_ADVICE: dict[str, str] = {
    Rule.PURPOSE_MISMATCH: "Call with a purpose that the records serve, or write them with wider purposes=.",
    Rule.PURPOSE_NONE_LEFT: "Write from a conversation that has read no record bound to other purposes.",
    Rule.VERSION_OFF_PURPOSE: "Make the change with a purpose that the record serves.",
    Rule.RECORD_EXPIRED: "To keep records longer, write them with a later expires= or ttl=.",
    Rule.RECORD_QUARANTINED: "admin.release undoes a quarantine.",
    Rule.ACTION_ROLES: "Give the Principal one of the action's roles, or change them.",
    Rule.ACTION_TAINTED: (
        'A poisoned action looks like this, so trace the event with explain. With otherwise = "review" '
        "a person decides, and always_allow lets small calls run; neither needs more trust in a source."
    ),
}


class Need(NamedTuple):
    """What an origin lacked: a level of trust, or a place among the sources of a purpose or an action."""

    origin: str
    level: Trust | None = None
    purpose: str | None = None
    action: str | None = None

    def is_met_by(self, policy: Policy) -> bool:
        if self.level:
            return policy.trust_in_origin(self.origin).rank >= self.level.rank
        _, permitted = _list_for(policy, self)
        return permitted is None or not policy.origins_outside(Label(frozenset({self.origin})), permitted)


def policy_lines(policy: Policy, needs: Iterable[Need]) -> str:
    """TOML in which each key has its whole new value, so that it replaces that key of `policy`."""
    lifts: dict[str, Trust] = {}
    additions: defaultdict[tuple[str, tuple[str, ...]], set[str]] = defaultdict(set)
    for need in needs:
        source = policy.source_behind(need.origin)
        # Trusting what nobody watched would trust everything that nobody watches.
        if need.is_met_by(policy) or (source == UNGUARDED and need.level is Trust.TRUSTED):
            continue
        if need.level is None:
            section, permitted = _list_for(policy, need)
            additions[section, permitted or ()].add(source)
        elif lifts.get(source) is not Trust.TRUSTED:
            lifts[source] = need.level
    sections = [_sources_section(policy, lifts)] if lifts else []
    for (section, permitted), added in sorted(additions.items()):
        use = "serve this purpose" if section.startswith("purposes") else "back this action, if it is trusted"
        meaning = _comment(f"Text from {_names(added)} could {use}.")
        sections.append(f"[{section}]\n{meaning}sources = {_array(permitted, added)}\n")
    return "\n".join(sections)


def _sources_section(policy: Policy, lifts: dict[str, Trust]) -> str:
    section = "[sources]\n"
    for level in Trust:
        before: tuple[str, ...] = getattr(policy.sources, level)
        kept = tuple(name for name in before if name not in lifts)
        added = [name for name, lifted in lifts.items() if lifted is level]
        if added:
            section += _comment(_MEANINGS[level].format(_names(added)))
        if added or kept != before:
            section += f"{level} = {_array(kept, added)}\n"
    return section


def _list_for(policy: Policy, need: Need) -> tuple[str, tuple[str, ...] | None]:
    """The section that lists the sources permitted, and that list."""
    if need.purpose in policy.purposes:
        return f"purposes.{toml_key(need.purpose)}", policy.purposes[need.purpose].sources
    found = policy.action_rule(need.action) if need.action else None
    for name, rule in policy.actions.items():
        if found and rule is found[1]:
            return f"actions.{toml_key(name)}", rule.sources
    return "", None


def _array(kept: Iterable[str], added: Iterable[str]) -> str:
    """A TOML array of names. New ones are escaped, since a policy reads globs and a model can invent "*"."""
    return f"[{', '.join(map(_quoted, [*kept, *map(glob.escape, sorted(added))]))}]"


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_quoted, sorted(names)))


def _quoted(name: str) -> str:
    """A TOML string that is safe in a comment and in a terminal."""
    text = json.dumps(name, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in wrap(text, _WIDTH))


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
    # The most that one read met in each space. None stands for reads that do not say where.
    most: Counter[str | None] = field(default_factory=Counter)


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
        policy_lines=policy_lines(policy, (need for tally in tallies.values() for need in tally.needs)),
    )


def _add(tallies: dict[_Kind, _Tally], event: Event, policy: Policy) -> None:
    met: defaultdict[_Kind, Counter[str | None]] = defaultdict(Counter)
    for kind, objection in _objections(event):
        tally = tallies.get(kind) or tallies.setdefault(kind, _Tally(event.seq))
        needs = _needs(kind.rule, event, objection)
        if kind.rule == Rule.TRUST_FLAGGED or (objection.get("flagged") and any(n.level for n in needs)):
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
    unmet = {need for need in tally.needs if not need.is_met_by(policy)}
    is_mended = bool(tally.needs) and not unmet and tally.policy_changed
    origins = {need.origin for need in (tally.needs if is_mended else unmet)}
    advice = [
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
        policy_lines=policy_lines(policy, unmet),
    )
