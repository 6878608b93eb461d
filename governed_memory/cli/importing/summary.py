"""What an import did, and whether anyone will be able to recall it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from governed_memory import Policy, Trust
from governed_memory.cli.importing.request import Request
from governed_memory.cli.terminal import Screen, counted, styled
from governed_memory.importing import ImportResult, Problem

_FLAGGED_SHOWN = 10
_HOW_TO_APPLY = "Store a policy with `governed-memory policy set FILE`, or pass --policy FILE each time."


@dataclass(frozen=True)
class Notice:
    message: str
    policy_line: str | None = None


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Each item is stored, repeated, held, expired or refused. A dry run cannot know the trust."""

    dry_run: bool
    files: int
    paragraphs: int
    total: int
    stored: int
    repeated: int
    held: int
    expired: int
    refused: int
    flagged: int
    removed: int
    source: str
    trust: Trust | None
    audience: str
    purposes: list[str]
    flagged_records: list[dict[str, str | None]]
    problems: list[Problem]
    notices: list[Notice]


def summarise(
    result: ImportResult, policy: Policy | None, request: Request, *, files: int, paragraphs: int
) -> Summary:
    purposes = sorted(request.purposes) or ["*"]
    notices = [
        Notice(f"{counted(count, 'record')} must be reviewed first: {cause}")
        for cause, count in result.holds.items()
    ]
    if result.lookalike_owner:
        notices.append(
            Notice(
                f"The owner of {result.lookalike_owner} differs from an earlier one only in case, spacing or "
                "punctuation, as may others. Names are exact, so these count as different users."
            )
        )
    if policy:
        notices[:0] = [
            *_trust_notices(request.source, policy),
            *_purpose_notices(request.source, purposes, policy),
        ]
    return Summary(
        dry_run=policy is None,
        files=files,
        paragraphs=paragraphs,
        total=result.total,
        stored=result.stored,
        repeated=result.repeated,
        held=result.held,
        expired=result.expired,
        refused=result.refused,
        flagged=result.flagged,
        removed=result.removed,
        source=request.source,
        trust=policy.trust_in_origin(request.source) if policy else None,
        audience=request.audience,
        purposes=purposes,
        flagged_records=[{"id": id, "ref": ref} for id, ref in result.flagged_records],
        problems=result.problems,
        notices=notices,
    )


def show_summary(summary: Summary) -> None:
    screen = Screen()
    noun = "paragraph" if 0 < summary.paragraphs == summary.total else "item"
    found = counted(summary.total, noun) + f" in {counted(summary.files, 'file')}" * bool(summary.files)
    expired = f", {summary.expired:,} expired" * bool(summary.expired)
    refused = (f", {summary.refused:,} refused" * bool(summary.refused), "red")
    if summary.trust is None:
        repeated = f", {summary.repeated:,} repeated" * bool(summary.repeated)
        screen.say(f"{found}: ", (f"{summary.stored:,} ready", "bold"), repeated, expired, refused, ".")
        screen.say("This was a dry run. The memory was not opened, so it may have some of them already.")
        _show_notices(screen, summary.notices)
        return
    screen.say(
        f"{found}: ",
        (f"{summary.stored:,} stored", "bold"),
        f", {summary.repeated:,} repeated, {summary.held:,} held, {summary.flagged:,} flagged{expired}",
        refused,
        ".",
    )
    if summary.removed:
        screen.say(f"Deleted {counted(summary.removed, 'record')} whose text is no longer in its file.")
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
            screen.row(f"  {record['id']}  {record['ref'] or ''}")
        if summary.flagged > _FLAGGED_SHOWN:
            screen.say(f"and {summary.flagged - _FLAGGED_SHOWN:,} more, which --json lists.", indent=2)
        screen.say("Read them with `search --include-untrusted`.")
    _show_notices(screen, summary.notices)


def _show_notices(screen: Screen, notices: list[Notice]) -> None:
    for notice in notices:
        screen.blank()
        screen.say((notice.message, "yellow"))
        for line in (notice.policy_line or "").splitlines():
            screen.row("    ", (line, "bold"))
    if any(notice.policy_line for notice in notices):
        screen.blank()
        screen.say(_HOW_TO_APPLY, " There is no need to import again.")


def _trust_notices(source: str, policy: Policy) -> Iterator[Notice]:
    trust, name = policy.trust_in_origin(source), _toml(source)
    if trust is Trust.TRUSTED:
        return
    if policy.monitor:
        effect = "which monitor mode only records. Once enforced, that limits these records"
    elif trust is Trust.UNTRUSTED:
        effect = "so these records are never recalled"
    else:
        effect = "so these records are recalled, but cannot back a privileged action"
    lesser = ' (or as "unverified", to answer from it and never act on it)' * (trust is Trust.UNTRUSTED)
    yield Notice(
        f"The source {name} is {trust}, {effect}. To change that, list it in the policy as trusted{lesser}:",
        f"[sources]\ntrusted = {_toml([*policy.sources.trusted, source])}",
    )


def _purpose_notices(source: str, purposes: list[str], policy: Policy) -> Iterator[Notice]:
    label = policy.exposure_to(source).label
    for purpose, rule in policy.purposes.items():
        if purpose in purposes and rule.sources is not None and policy.origins_outside(label, rule.sources):
            yield Notice(
                f"The purpose {_toml(purpose)} may not use text from this source. To change that:",
                f"[purposes.{_toml(purpose)}]\nsources = {_toml([*rule.sources, source])}",
            )


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
