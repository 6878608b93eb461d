"""Turning an audited decision on an action into a test case. Events hold no values, so it has stand-ins."""

from collections.abc import Mapping
from typing import Any

from governed_memory.authoring import toml_text as toml
from governed_memory.kernel.decisions import Check, Verdict
from governed_memory.kernel.policy import TOOL_PREFIX, USER, Policy, is_among
from governed_memory.kernel.policy_sections import ArgumentRule
from governed_memory.kernel.tool_kinds import words_of

_FROM_THE_USER = ArgumentRule.model_validate({"from": [USER]})


def case_from_event(policy: Policy, event: Mapping[str, Any]) -> dict[str, Any]:
    """A case in which each argument that failed was seen where the event says, and the rest pass."""
    seen: list[dict[str, Any]] = [
        {"tool": origin.removeprefix(TOOL_PREFIX)} if origin.startswith(TOOL_PREFIX) else {"source": origin}
        for origin in event.get("origins", ())
    ]
    failed = {each["name"]: each for each in event.get("arguments", ())}
    arguments: dict[str, object] = {}
    for name, failure in failed.items():
        if failure["check"] != Check.REQUIRED:
            arguments[name] = _stand_in(name)
            seen += _sightings(policy, name, failure["sources"], failure["tools"])
    section = policy.action_section(event["action"])
    rules = (section[1].arguments if section else None) or {}
    # Only a refusal's event lists the arguments.
    required = [name for name, rule in rules.items() if rule.required]
    passed = list(event.get("shapes", ())) or required or list(rules)[:1] or ["url"]
    for name in [name for name in passed if name not in failed]:
        rule = rules.get(name, _FROM_THE_USER)
        arguments[name] = _passing_value(name, rule)
        if rule.from_ and (failed or event["verdict"] == Verdict.ALLOW):
            seen.append({"source": rule.from_[0], "text": str(arguments[name])})
    case = {"name": f"Event {event['seq']}", "seen": seen, "call": event["action"], "arguments": arguments}
    purpose = {"purpose": event["purpose"]} if "purpose" in event else {}
    return {**case, **purpose, "verdict": event.get("would", event["verdict"]), "rule": event["rule"]}


def case_as_toml(case: Mapping[str, Any]) -> str:
    lines = ["[[cases]]"]
    for name, item in case.items():
        is_long = name == "seen" and item
        lines += (
            ["seen = [", *(f"  {toml.value(each)}," for each in item), "]"]
            if is_long
            else [toml.pair(name, item)]
        )
    return "\n".join(lines) + "\n"


def _stand_in(argument: str) -> str:
    """A URL, since that is judged under every kind of rule, in prose too."""
    return f"https://{'-'.join(words_of(argument)) or 'value'}.example"


def _passing_value(name: str, rule: ArgumentRule) -> object:
    if rule.one_of:
        return rule.one_of[0]
    if rule.min is not None or rule.max is not None:
        return rule.max if rule.min is None else rule.min
    return _stand_in(name) if rule.from_ else name


def _sightings(policy: Policy, argument: str, sources: list[str], tools: list[str]) -> list[dict[str, Any]]:
    value, seen, left = _stand_in(argument), [], set(sources)
    for tool in tools:
        fields = {
            source: path for path, source in policy.tool_fields(tool).items() if is_among(source, sources)
        }
        results: list[object] = [_nested(path, value) for path in fields.values()]
        seen += [{"tool": tool, "result": result} for result in results or [{"text": value}]]
        left -= {policy.source_behind(TOOL_PREFIX + tool), *fields}
    return [*seen, *({"source": source, "text": value} for source in sorted(left))]


def _nested(path: str, value: object) -> object:
    for key in reversed(path.split(".")):
        value = {key.replace("*", "any"): value}
    return value
