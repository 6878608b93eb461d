"""`policy`: draft, check and test a policy, or store one for the tenant."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import click

from governed_memory import Policy, Trust, Verdict, load_policy
from governed_memory.authoring.checks import policy_warnings
from governed_memory.authoring.drafts import draft_policy
from governed_memory.authoring.past_cases import case_as_toml, case_from_event
from governed_memory.authoring.tools import ToolSpec, read_tools
from governed_memory.cli.agents import inspect_agent
from governed_memory.cli.options import (
    Settings,
    as_operator,
    open_admin,
    open_or_start,
    operator,
    shared_options,
    using,
)
from governed_memory.cli.output import CommandError, Screen, counted, print_json, warn
from governed_memory.kernel.policy_sections import ArgumentRule
from governed_memory.testing import Case, load_cases

# Only names to ask the policy about: what it says of each is never assumed.
_COMMON_SOURCES = ("user", "system", "agent", "reviewed", "import", "unguarded", "email", "web")
_MODES = {"enforce": "enforce", "monitor": "monitor: trust, purpose and action rules only record"}
_AGENT_HELP = {
    "--agent": "MODULE:ATTRIBUTE of a graph, an agent or a list of tools. Importing it runs the module."
}
_tools_option = click.option(
    "--tools",
    "tools_file",
    metavar="FILE",
    help="An MCP tools/list result, or OpenAI function tools, as JSON.",
)


@click.group()
@shared_options
def policy() -> None:
    """Draft, check and test a policy, or store one for the tenant."""


@policy.command("init", short_help="Print a policy to start from, for your tools.")
@_tools_option
@using("--agent", helps=_AGENT_HELP)
def init(settings: Settings, tools_file: str | None) -> None:
    """Print a commented policy for the tools in --tools FILE, or those of --agent. No model is asked."""
    tools = _tools(settings, tools_file)
    if tools is None:
        raise click.UsageError("Name the tools, with --tools FILE or --agent MODULE:ATTRIBUTE.")
    if not tools:
        raise CommandError(f"No tool was found in {settings.agent}. Name a list of them, or use --tools.")
    _print_toml(settings, "policy", draft_policy(tools))


@policy.command(short_help="Check a policy, and summarise what it says.")
@click.argument("file", required=False)
@_tools_option
@using("--memory", "--policy", "--tenant", "--agent", helps=_AGENT_HELP)
def check(settings: Settings, file: str | None, tools_file: str | None) -> None:
    """Check and summarise FILE, else --policy, else the tenant's policy in force.

    It warns of a source that nothing produces and, given the tools, of an argument that none of them has.
    """
    path, tools = settings.policy if file is None else file, _tools(settings, tools_file)
    if path is not None:
        _report(settings, load_policy(path), f"{path} is valid.", file=path, tools=tools)
        return
    with open_admin(replace(settings, agent=None)) as admin:
        headline = f"The policy in force for the tenant {settings.tenant}:"
        _report(settings, admin.policy(), headline, file=None, tools=tools)


@policy.command("test", short_help="Check that a policy gives the verdicts that you expect.")
@click.argument("file", metavar="POLICY")
@click.argument("cases_file", metavar="CASES")
@using()
def run_cases(settings: Settings, file: str, cases_file: str) -> None:
    """Play each case of the TOML file CASES under POLICY, in a throwaway memory. Exits 1 if one differs."""
    rules, cases = load_policy(file), load_cases(cases_file)
    results = [{"name": case.name, "failure": case.failure(rules)} for case in cases]
    failed = sum(result["failure"] is not None for result in results)
    warnings = list(_unknown_calls(rules, cases))
    if settings.as_json:
        print_json({"ok": not failed, "cases": results, "warnings": warnings})
    else:
        for warning in warnings:
            warn(warning)
        screen = Screen()
        for result in results:
            failure = result["failure"]
            screen.row(("FAILED ", "bold red") if failure else ("ok     ", "green"), str(result["name"]))
            if failure:
                screen.say(failure, indent=7)
        screen.say(f"{len(cases) - failed:,} of {counted(len(cases), 'case')} passed.")
    if failed:
        click.get_current_context().exit(1)


@policy.command("case", short_help="Print a past decision on an action as a test case.")
@click.argument("event", type=click.IntRange(min=1))
@using("--memory", "--policy", "--tenant")
def print_case(settings: Settings, event: int) -> None:
    """Print the decision numbered EVENT in `audit list` as a case for `policy test`, with stand-in values."""
    with open_admin(settings) as admin:
        rules, found = admin.policy(), admin.events(after=event - 1, limit=1)
    if (
        not found
        or found[0].seq != event
        or found[0].operation != "authorize"
        or "action" not in found[0].body
    ):
        raise CommandError(
            f"Event {event} is not a decision on an action. Look for authorize in `audit list`."
        )
    case = case_from_event(rules, found[0].body)
    if failure := Case.model_validate(case).failure(rules):
        warn(f"The event does not say enough to repeat its decision, so edit the case. {failure}")
    _print_toml(settings, "case", case_as_toml(case))


@policy.command("schema", short_help="Print the JSON Schema of a policy, for editors.")
@using()
def print_schema(_: Settings) -> None:
    """Print the JSON Schema of a policy, for editors that check and complete TOML."""
    schema = Policy.model_json_schema()
    # A validator turns "any" into a rule, so the model's own schema lacks it.
    schema["$defs"]["ArgumentRule"] = {"anyOf": [{"const": "any"}, schema["$defs"]["ArgumentRule"]]}
    # Any other key of [sensitive] is a kind of one's own, and is set as the built-in ones are.
    sensitive = schema["$defs"]["Sensitive"]
    sensitive["additionalProperties"] = {"enum": sensitive["properties"]["email"]["enum"]}
    print_json({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema})


@policy.command("set", short_help="Store a policy for the tenant.")
@click.argument("file")
@as_operator()
def set_policy(settings: Settings, file: str) -> None:
    """Store FILE as the tenant's policy. Every process then uses it, whatever its --policy."""
    # Loaded first, so that a typo creates no memory.
    rules = load_policy(file)
    with open_or_start(settings) as memory:
        memory.admin(operator(settings)).set_policy(file)
    _report(settings, rules, f"{file} is now the policy of the tenant {settings.tenant}.", file=file)


def _tools(settings: Settings, file: str | None) -> list[ToolSpec] | None:
    if file is not None and settings.agent is not None:
        raise click.UsageError("Give --tools or --agent, not both.")
    if settings.agent is not None:
        return inspect_agent(settings.agent).tools()
    return None if file is None else read_tools(Path(file))


def _unknown_calls(rules: Policy, cases: list[Case]) -> Iterator[str]:
    """A misspelt tool gets the default rules, so a case that expects a refusal passes and tests nothing."""
    known = {seen.tool for case in cases for seen in case.seen}
    known |= {case.call for case in cases if case.verdict is Verdict.ALLOW}
    patterns = {name.casefold() for name in (*rules.tools, *rules.actions)} - {"*"}
    for case in cases:
        if case.call not in known and not any(fnmatchcase(case.call.casefold(), each) for each in patterns):
            yield (
                f"The case {case.name!r} calls {case.call!r}, which the policy does not name and no case "
                "lets run. Check its spelling, or list it under [tools]."
            )


def _print_toml(settings: Settings, name: str, text: str) -> None:
    if settings.as_json:
        print_json({name: text})
    else:
        # TOML is UTF-8, whatever the terminal's encoding.
        click.echo(text.encode(), nl=False)


def _report(
    settings: Settings, rules: Policy, headline: str, *, file: str | None, tools: list[ToolSpec] | None = None
) -> None:
    warnings = policy_warnings(rules, None if tools is None else {tool.name: tool.hints for tool in tools})
    if settings.as_json:
        about = {"file": file, "hash": rules.hash, "policy": rules.model_dump(mode="json")}
        print_json({"ok": True, **about, "warnings": warnings})
        return
    for warning in warnings:
        warn(warning)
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
        "Tools": _tool_lines(policy),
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


def _tool_lines(policy: Policy) -> Iterator[str]:
    for tool, rule in policy.tool_rules.items():
        fields = (f"its field {name} as {source}" for name, source in rule.fields.items())
        yield ", ".join([f"{tool} counts as {rule.source}", *fields])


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
    for name in policy.actions:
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
        if rule.arguments:
            calls = "any call" if rule.max_vouched is None else counted(rule.max_vouched, "call")
            clauses.append(f"{calls} allowed regardless if each argument passes:")
        yield "; ".join(clauses)
        yield from (f"- {name}: {_argument(each)}" for name, each in (rule.arguments or {}).items())
    if "*" not in policy.actions:
        yield "any other tool: the default rules for its kind, which `policy init` prints"


def _argument(rule: ArgumentRule) -> str:
    links = f"links only from {' or '.join(rule.links_from)}" if rule.links_from else "no links"
    demands = [
        rule.required and "required",
        rule.from_ and f"from {' or '.join(rule.from_)}",
        rule.links_from is not None and links,
        rule.not_from and f"nothing from {' or '.join(rule.not_from)}",
        rule.one_of is not None and f"one of {_format_value(rule.one_of)}",
        rule.min is not None and f"min {_format_value(rule.min)}",
        rule.max is not None and f"max {_format_value(rule.max)}",
    ]
    return ", ".join(demand for demand in demands if isinstance(demand, str)) or "anything"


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
