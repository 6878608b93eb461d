"""What an import did, and whether anyone will be able to recall it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import governed_memory as gm
from governed_memory.cli.terminal import Screen, counted, styled

_FLAGGED_SHOWN = 10
_HOW_TO_APPLY = "Store a policy with `governed-memory policy set FILE`, or pass --policy FILE each time."


@dataclass(frozen=True)
class Notice:
    message: str
    policy_line: str | None = None


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Each paragraph is stored, repeated or held. Any of those may be flagged as well."""

    files: int
    paragraphs: int
    stored: int
    repeated: int
    held: int
    flagged: int
    source: str
    trust: gm.Trust
    audience: str
    purposes: list[str]
    flagged_records: list[dict[str, str | None]]
    notices: list[Notice]


def summarise(records: Sequence[gm.Record], policy: gm.Policy, *, files: int) -> Summary:
    outcomes = Counter(map(_outcome, records))
    flagged = [record for record in records if record.label.flagged]
    first = records[0]
    return Summary(
        files=files,
        paragraphs=len(records),
        stored=outcomes["stored"],
        repeated=outcomes["repeated"],
        held=outcomes["held"],
        flagged=len(flagged),
        source=first.source,
        trust=policy.trust_in_origin(first.source),
        audience=first.audience,
        purposes=sorted(first.label.purposes),
        flagged_records=[{"id": record.id, "ref": record.ref} for record in flagged],
        notices=[
            *_trust_notices(first.source, policy),
            *_purpose_notices(first, policy),
            *_hold_notices(records),
        ],
    )


def show_summary(summary: Summary) -> None:
    screen = Screen()
    screen.say(
        f"{counted(summary.paragraphs, 'paragraph')} in {counted(summary.files, 'file')}: ",
        (f"{summary.stored:,} stored", "bold"),
        f", {summary.repeated:,} repeated, {summary.held:,} held, {summary.flagged:,} flagged.",
    )
    purposes = "any" if summary.purposes == ["*"] else ", ".join(summary.purposes)
    screen.say(
        f"Source: {summary.source} (",
        styled(summary.trust),
        f"). Audience: {summary.audience}. Purposes: {purposes}.",
    )
    if summary.flagged:
        screen.blank()
        screen.say(("The injection scanner flagged these, which makes them untrusted:", "yellow"))
        for record in summary.flagged_records[:_FLAGGED_SHOWN]:
            screen.row(f"  {record['id']}  {record['ref']}")
        if summary.flagged > _FLAGGED_SHOWN:
            screen.say(f"and {summary.flagged - _FLAGGED_SHOWN:,} more, which --json lists.", indent=2)
        screen.say("Read them with `search --include-untrusted`.")
    for notice in summary.notices:
        screen.blank()
        screen.say((notice.message, "yellow"))
        for line in (notice.policy_line or "").splitlines():
            screen.row("    ", (line, "bold"))
    if any(notice.policy_line for notice in summary.notices):
        screen.blank()
        screen.say(_HOW_TO_APPLY, " There is no need to import again.")


def _outcome(record: gm.Record) -> str:
    if record.status is gm.Status.HELD:
        return "held"
    is_repeat = record.decision is not None and record.decision.rule is gm.Rule.VERSION_REPEAT
    return "repeated" if is_repeat else "stored"


def _trust_notices(source: str, policy: gm.Policy) -> Iterator[Notice]:
    trust, name = policy.trust_in_origin(source), _toml(source)
    if trust is gm.Trust.TRUSTED:
        return
    if policy.monitor:
        effect = "which monitor mode only records. Once enforced, that limits these records"
    elif trust is gm.Trust.UNTRUSTED:
        effect = "so these records are never recalled"
    else:
        effect = "so these records are recalled, but cannot back a privileged action"
    lesser = ' (or as "unverified", to answer from it and never act on it)' * (trust is gm.Trust.UNTRUSTED)
    yield Notice(
        f"The source {name} is {trust}, {effect}. To change that, list it in the policy as trusted{lesser}:",
        f"[sources]\ntrusted = {_toml([*policy.sources.trusted, source])}",
    )


def _purpose_notices(record: gm.Record, policy: gm.Policy) -> Iterator[Notice]:
    for purpose, rule in policy.purposes.items():
        is_meant_for_it = purpose in record.label.purposes
        if (
            is_meant_for_it
            and rule.sources is not None
            and policy.origins_outside(record.label, rule.sources)
        ):
            yield Notice(
                f"The purpose {_toml(purpose)} may not use text from this source. To change that:",
                f"[purposes.{_toml(purpose)}]\nsources = {_toml([*rule.sources, record.source])}",
            )


def _hold_notices(records: Sequence[gm.Record]) -> Iterator[Notice]:
    held = (record.decision for record in records if record.status is gm.Status.HELD)
    for cause, count in Counter(map(str, held)).items():
        yield Notice(f"{counted(count, 'record')} must be reviewed first: {cause}")


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
