"""Rules of a valid policy that can never apply, and so are probably mistakes."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase

from governed_memory.kernel.policy import READS, TOOL_PREFIX, USER, Policy
from governed_memory.kernel.tool_kinds import schema_properties

Tools = Mapping[str, Mapping[str, object] | None]

# The library gives these to text that came through no tool.
_BUILT_IN = (USER, "system")


def policy_warnings(policy: Policy, tools: Tools | None = None) -> list[str]:
    """A sentence for each source that nothing produces, and each argument that no matching tool has.

    Args:
        tools: Each tool's hints, by its name. Without them, only sources are checked.
    """
    return [*_unproduced_sources(policy, tools), *_unknown_arguments(policy, tools or {})]


def _unproduced_sources(policy: Policy, tools: Tools | None) -> Iterator[str]:
    produced = {*_BUILT_IN, *policy.sources.levels}
    for rule in policy.tool_rules.values():
        produced |= {rule.source, *rule.fields.values()} - {READS}
    produced |= {TOOL_PREFIX + name for name in tools or () if policy.tool_source(name) is None}
    for place, source in _sources_in_rules(policy):
        # A tool that the policy does not list may exist all the same.
        may_be_a_tools = source.startswith(TOOL_PREFIX) and tools is None
        if not may_be_a_tools and not any(_overlap(source, each) for each in produced):
            yield (
                f"{place} names the source {source!r}, which no tool produces. "
                f"{_suggestion(source, produced)}If the application observes it, list it under [sources]."
            )


def _sources_in_rules(policy: Policy) -> Iterator[tuple[str, str]]:
    for action, section in policy.actions.items():
        for name, rule in (section.arguments or {}).items():
            sources = (*(rule.from_ or ()), *(rule.links_from or ()), *(rule.not_from or ()))
            yield from ((f"actions.{action}.arguments.{name}", each) for each in dict.fromkeys(sources))


def _unknown_arguments(policy: Policy, tools: Tools) -> Iterator[str]:
    for action, section in policy.actions.items():
        matching = [name for name in tools if _is_ruled_by(policy, name, action)]
        schemas = [schema_properties(tools[name]) for name in matching]
        # A tool with no schema may take any argument.
        if not schemas or not all(schemas):
            continue
        known = {name for schema in schemas for name in schema}
        for table, rules in (("arguments", section.arguments), ("always_allow", section.always_allow)):
            for name in [name for name in rules or () if name not in known]:
                yield (
                    f"actions.{action}.{table} names the argument {name!r}, which no matching tool has. "
                    f"{_suggestion(name, known)}"
                ).rstrip()


def _is_ruled_by(policy: Policy, tool: str, action: str) -> bool:
    found = policy.action_section(tool)
    return found is not None and found[0] == action.casefold()


def _overlap(one: str, other: str) -> bool:
    """Either may be a glob."""
    return one == other or fnmatchcase(one, other) or fnmatchcase(other, one)


def _suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, sorted(known), n=1)
    return f"Did you mean {close[0]!r}? " if close else ""
