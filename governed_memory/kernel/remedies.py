"""The advice that decisions give. It reaches callers over HTTP too, so none of it is Python."""

import json
import re
from collections.abc import Collection, Iterable

from governed_memory.kernel.labels import Label, Trust
from governed_memory.kernel.policy import TOOL_PREFIX, UNGUARDED, Policy

RELEASE = "A reviewer can release the quarantine."


def listed(names: Iterable[str]) -> str:
    """Names as a TOML array, which also keeps control characters out of logs."""
    return json.dumps(sorted(names), ensure_ascii=False)


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def sensitive_lines(policy: Policy, kinds: Collection[str], handling: str) -> str:
    lines = [f'{toml_key(kind)} = "{handling}"' for kind in sorted(kinds)]
    if undeclared := set(kinds) - policy.sensitive.kinds.keys():
        lines.insert(0, f"custom_kinds = {listed({*policy.sensitive.custom_kinds, *undeclared})}")
    return f"[sensitive] {'; '.join(lines)}"


def origins_below(policy: Policy, label: Label, level: Trust) -> list[str]:
    return sorted(name for name in label.origins if policy.trust_in_origin(name).rank < level.rank)


def describe_doubt(policy: Policy, label: Label, level: Trust) -> str:
    """Why `label` falls short of `level`, to follow the words "text"."""
    origins = origins_below(policy, label, level)
    doubts = ["flagged by the injection scanner"] if label.flagged else []
    return " and ".join([*doubts, f"from {listed(origins)}"] if origins else doubts)


def to_reach(policy: Policy, label: Label, level: Trust) -> str:
    """What would lift `label` to `level`."""
    sources = {policy.source_behind(name) for name in origins_below(policy, label, level)}
    tools = sorted(name for name in sources if name.startswith(TOOL_PREFIX))
    lines = [f'[tools] {toml_key(name.removeprefix(TOOL_PREFIX))} = "system"' for name in tools]
    if others := sources - {*tools, UNGUARDED}:
        lines.append(f"[sources] {level} = {listed(others)}")
    advice = [f"If you vouch for that text, the policy is: {'; '.join(lines)}."] if lines else []
    if UNGUARDED in sources:
        advice.append("To state an origin, write with a source, in a conversation or under the guard.")
    if label.flagged:
        advice.append(
            "For a false alarm, endorse the record, or set the policy [scanners] injection = false."
        )
    return " ".join(advice)
