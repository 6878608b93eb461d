"""`policy`: check a policy and summarise it in plain words, or store one for the tenant."""

from collections.abc import Iterable, Iterator

import click

from governed_memory import Policy, Trust, load_policy
from governed_memory.cli.options import (
    Settings,
    as_operator,
    open_admin,
    open_or_start,
    operator,
    shared_options,
    using,
)
from governed_memory.cli.output import Screen, counted, print_json

# Only names to ask the policy about: what it says of each is never assumed.
_COMMON_SOURCES = ("user", "system", "agent", "reviewed", "import", "unguarded", "email", "web")
_COMMON_ACTIONS = ("refund", "send_email", "escalate")
_MODES = {"enforce": "enforce", "monitor": "monitor: trust, purpose and action rules only record"}


@click.group()
@shared_options
def policy() -> None:
    """Check a policy, or store one for the tenant."""


@policy.command(short_help="Check a policy, and summarise what it says.")
@click.argument("file", required=False)
@using("--memory", "--policy", "--tenant")
def check(settings: Settings, file: str | None) -> None:
    """Check and summarise FILE, else --policy, else the tenant's policy in force."""
    path = settings.policy if file is None else file
    if path is not None:
        _report(settings, load_policy(path), f"{path} is valid.", file=path)
        return
    with open_admin(settings) as admin:
        _report(settings, admin.policy(), f"The policy in force for the tenant {settings.tenant}:", file=None)


@policy.command("set", short_help="Store a policy for the tenant.")
@click.argument("file")
@as_operator()
def set_policy(settings: Settings, file: str) -> None:
    """Store FILE as the tenant's policy. Every process then uses it, whatever its --policy."""
    # Loaded first, so that a typo creates no memory.
    rules = load_policy(file)
    with open_or_start(settings) as memory:
        memory.admin(operator(settings)).set_policy(rules)
    _report(settings, rules, f"{file} is now the policy of the tenant {settings.tenant}.", file=file)


def _report(settings: Settings, rules: Policy, headline: str, *, file: str | None) -> None:
    if settings.as_json:
        print_json({"ok": True, "file": file, "hash": rules.hash, "policy": rules.model_dump(mode="json")})
        return
    screen = Screen()
    screen.say((headline, "bold green"))
    screen.blank()
    _show_policy(screen, rules)


def _show_policy(screen: Screen, policy: Policy) -> None:
    sections: dict[str, Iterable[str]] = {
        "Mode": [_MODES[policy.mode]],
        **{level.capitalize(): [_sources(policy, level)] for level in Trust},
        "Audiences": [f"{name} belongs to {space}" for name, space in policy.sources.audiences.items()],
        "Spaces": _spaces(policy),
        "Tools": [f"{tool} counts as {source}" for tool, source in policy.tools.items()],
        "Purposes": [f"{name} may use {_allowed(rule.sources)}" for name, rule in policy.purposes.items()],
        "Actions": _actions(policy),
        "Slots": _slots(policy),
        "Conflicts": _conflicts(policy),
        "Approvals": [f"expire after {policy.reviews.approval_minutes:g} minutes"],
        "Retention": [f"{name} {days}" for name, days in policy.retention if days],
        "Scanner": [f"injection {'on' if policy.scanners.injection else 'off'}"],
        "Sensitive": _sensitive(policy),
        "Hash": [policy.hash],
    }
    for title, lines in sections.items():
        for number, line in enumerate(lines):
            screen.field("" if number else title, line, width=12)


def _sources(policy: Policy, level: Trust) -> str:
    known = dict.fromkeys([*policy.sources.levels, *_COMMON_SOURCES])
    names = [name for name in known if policy.trust_in_origin(name) is level]
    others = {"tool:(unlisted)": "any unlisted tool", "(unlisted)": "any other source"}
    names += [words for probe, words in others.items() if policy.trust_in_origin(probe) is level]
    return ", ".join(names) or "none"


def _spaces(policy: Policy) -> Iterator[str]:
    yield from (f"what users and agents write to {space} counts as @peer" for space in policy.spaces.peers)
    if policy.spaces.protect_trusted:
        yield "unverified text needs a review to displace a user's trusted record"


def _sensitive(policy: Policy) -> Iterator[str]:
    rules = policy.sensitive
    for handling in sorted(set(rules.kinds.values())):
        yield f"{handling} {', '.join(kind for kind, its in rules.kinds.items() if its == handling)}"
    yield from (f"{kind} matches {pattern}" for kind, pattern in rules.patterns.items())
    yield f"national phone numbers of {', '.join(rules.phone_regions) or 'no region'}"


def _allowed(sources: tuple[str, ...] | None) -> str:
    if sources is None:
        return "any source"
    return f"only {', '.join(sources)}" if sources else "no source"


def _actions(policy: Policy) -> Iterator[str]:
    for name in dict.fromkeys([*policy.actions, *_COMMON_ACTIONS]):
        found = policy.action_rule(name)
        if found is None:
            yield f"{name}: not privileged"
            continue
        rule = found[1]
        clauses = [f"{name}: needs a trusted conversation, else {rule.otherwise}"]
        if rule.always_allow:
            bounds = (
                f"{argument} {bound.replace('_', ' ')} {_format_value(value)}"
                for argument, limit in rule.always_allow.items()
                for bound, value in limit.model_dump(exclude_none=True).items()
            )
            clauses.append(f"{counted(rule.max_calls, 'call')} allowed regardless with {', '.join(bounds)}")
        if rule.roles:
            clauses.append(f"needs the role {' or '.join(rule.roles)}")
        if rule.sources is not None:
            clauses.append(f"may draw on {_allowed(rule.sources)}")
        demands = {
            "undisputed": rule.undisputed,
            f"of confidence {_format_value(rule.min_confidence)} or more": rule.min_confidence,
            "current": rule.current,
            f"at most {_format_value(rule.max_age_days)} day(s) old": rule.max_age_days,
            f"unchanged for {_format_value(rule.unchanged_hours)} hour(s)": rule.unchanged_hours,
        }
        if rule.judges_facts:
            clauses.append(f"facts read must be {', '.join(words for words, on in demands.items() if on)}")
        yield "; ".join(clauses)


def _slots(policy: Policy) -> Iterator[str]:
    for name, slot in policy.slots.items():
        traits = [trait for trait in ("many", "verbatim", "confirm", "critical") if getattr(slot, trait)]
        also = f" (also {', '.join(slot.aliases)})" if slot.aliases else ""
        yield f"{name}{also}: {', '.join(traits) or 'plain'}"
    if policy.critical_keys:
        yield f"critical slots may take {counted(policy.critical.max_tokens, 'token')}"


def _conflicts(policy: Policy) -> Iterator[str]:
    if policy.conflicts.resolve == "review":
        yield "in a shared space wait for review"
    elif policy.conflicts.resolve == "rank":
        yield f"in a shared space go to the higher source: {' > '.join(policy.conflicts.ranking)}"


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return " / ".join(map(_format_value, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
