"""What replacing one policy with another would allow and stop, setting by setting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

from governed_memory.authoring import toml_text as toml
from governed_memory.kernel.labels import Trust
from governed_memory.kernel.policy import BUILT_IN_SOURCES, TOOL_PREFIX, Policy
from governed_memory.kernel.policy_sections import ActionRule, ArgumentRule, PurposeRule, Slot

Effect = Literal["allows", "stops", "changes"]
Path = tuple[str, ...]

_MODES = {
    "monitor": "Everything that the rules of trust, purpose and actions stop. Untrusted text is recalled, "
    "and a poisoned action runs with no review. Each is only recorded.",
    "enforce": "All that the rules of trust, purpose and actions so far only recorded.",
}
_AT_LEVEL = {
    Trust.TRUSTED: "is recalled, and can back any privileged action",
    Trust.UNVERIFIED: "is recalled, but taints the conversation",
    Trust.UNTRUSTED: "is not recalled, and taints the conversation",
}
# For each key: what it governs, and what more of it does. More is true, a higher number or a longer list.
_KEYS: dict[str, tuple[str, Effect]] = {
    "privileged": ("Calls of {name}, whatever the conversation has seen", "stops"),
    "otherwise": ("Refused calls of {name}, once a reviewer approves them", "allows"),
    "always_allow": ("Calls of {name} within limits, whatever the conversation has seen", "allows"),
    "arguments": ("Calls of {name} in a tainted conversation, if each argument passes its rule", "allows"),
    "max_calls": ("Further calls of {name} within its limits, in one tainted conversation", "allows"),
    "max_vouched": ("Further calls of {name} whose arguments pass, in one tainted conversation", "allows"),
    "max": ("Calls of {name} with a larger {argument}, in a tainted conversation", "allows"),
    "min": ("Calls of {name} with a smaller {argument}, in a tainted conversation", "stops"),
    "one_of": ("Calls of {name} with other values of {argument}, in a tainted conversation", "allows"),
    "from": ("Calls of {name} whose {argument} came from other sources", "allows"),
    "links_from": ("Calls of {name} whose {argument} has links from other sources", "allows"),
    "not_from": ("Calls of {name} whose {argument} holds these sources' secrets", "stops"),
    "required": ("Calls of {name} with no {argument}, in a tainted conversation", "stops"),
    "roles": ("Calls of {name} by callers with other roles", "allows"),
    "sources": ("Text from other sources being used for {name}", "allows"),
    "undisputed": ("Calls of {name} that rest on a fact under review", "stops"),
    "current": ("Calls of {name} that rest on an outdated fact", "stops"),
    "min_confidence": ("Calls of {name} that rest on a less certain fact", "stops"),
    "max_age_days": ("Calls of {name} that rest on an older fact", "allows"),
    "unchanged_hours": ("Calls of {name} that rest on a fact that changed lately", "stops"),
    "confirm": ("Changes to the slot {name} with no review", "stops"),
    "verbatim": ("A model's paraphrase in the slot {name}", "stops"),
    "peers": ("Members of these shared spaces vouching for each other", "stops"),
    "protect_trusted": ("Unverified text replacing a trusted record with no review", "stops"),
    "injection": ("Text that looks like an injection being recalled and acted on", "stops"),
    "approval_minutes": ("Approved actions running after a longer wait", "allows"),
    "max_tokens": ("More text in critical slots", "allows"),
    "history_days": ("When a sweep destroys old versions, for good", "changes"),
    "conversation_days": ("When a sweep destroys idle conversations, for good", "changes"),
    "audit_days": ("When a sweep trims audit events, for good", "changes"),
}
_IN_ORDER = ("deny", "review"), ("ignore", "label", "redact", "deny")
_OPPOSITE: dict[Effect, Effect] = {"allows": "stops", "stops": "allows", "changes": "changes"}
_DEPTH_OF_AN_ARGUMENT = 4
# With no value, these limit nothing.
_UNLIMITED = {"max", "max_vouched", "max_age_days", "one_of", "from", "links_from", "roles", "sources"}


@dataclass(frozen=True)
class PolicyChange:
    """One difference in behaviour. `old` and `new` are TOML values, or words where there is none."""

    effect: Effect
    meaning: str
    setting: str
    old: str
    new: str


def policy_changes(old: Policy, new: Policy) -> list[PolicyChange]:
    """What `new` would allow, then stop, then only change. Order and stated defaults do not count."""
    changes = [*_of_sources(old, new), *_of_tools(old, new), *_of_actions(old, new)]
    if old.mode != new.mode:
        changes.insert(
            0, _change("allows" if new.monitor else "stops", _MODES[new.mode], ("mode",), old.mode, new.mode)
        )
    changes += _compared((), _the_rest(old, new), _the_rest(new, old))
    return sorted(changes, key=lambda change: get_args(Effect).index(change.effect))


def _of_sources(old: Policy, new: Policy) -> Iterator[PolicyChange]:
    for name in sorted({*old.sources.levels, *new.sources.levels, *BUILT_IN_SOURCES}):
        before, after = old.trust_in_origin(name), new.trust_in_origin(name)
        # A tool's own listing is reported with the tools.
        if before is not after and old.source_behind(name) == new.source_behind(name):
            meaning = f"Text from {toml.value(name)} becomes {after}: it {_AT_LEVEL[after]}."
            yield _change(
                _towards(after.rank - before.rank, "allows"), meaning, ("sources", name), before, after
            )
        elif (
            _is_glob(name)
            and (listed := [each.sources.levels.get(name) for each in (old, new)])[0] != listed[1]
        ):
            yield _change(
                "changes", "The level of sources that match several patterns.", ("sources", name), *listed
            )


def _of_tools(old: Policy, new: Policy) -> Iterator[PolicyChange]:
    for name in sorted({*old.tools, *new.tools}):
        origin, path = TOOL_PREFIX + name, ("tools", name)
        if (sources := [each.tool_source(name) for each in (old, new)])[0] != sources[1]:
            before, after = old.trust_in_origin(origin), new.trust_in_origin(origin)
            meaning = f"The output of {toml.value(name)} is {after}: it {_AT_LEVEL[after]}."
            yield _change(_towards(after.rank - before.rank, "allows"), meaning, path, *sources)
        if (fields := [each.tool_fields(name) or None for each in (old, new)])[0] != fields[1]:
            yield _change("changes", "The sources of parts of its result.", (*path, "fields"), *fields)


def _of_actions(old: Policy, new: Policy) -> Iterator[PolicyChange]:
    for name in sorted({each.casefold() for each in (*old.actions, *new.actions)}):
        before, after = old.action_section(name), new.action_section(name)
        if not (before and after):
            rules = ["its own rules" if each else "the default rules" for each in (before, after)]
            meaning = (
                f"Calls of {name} that the default rules admit in a tainted conversation, such as those on "
                "the user's own values" + (", unless its own rules admit them too." if after else ".")
            )
            yield PolicyChange("stops" if after else "allows", meaning, _dotted(("actions", name)), *rules)
        yield from _compared(
            ("actions", name), *(_rule(each[1] if each else ActionRule()) for each in (before, after))
        )


def _rule(rule: ActionRule) -> dict[str, Any]:
    arguments = {
        name: {field.alias or key: getattr(each, key) for key, field in ArgumentRule.model_fields.items()}
        for name, each in (rule.arguments or {}).items()
    }
    return rule.model_dump(exclude={"arguments"}) | {"arguments": arguments or None}


def _the_rest(policy: Policy, other: Policy) -> dict[str, Any]:
    """The sections that need no care, with defaults for the names that only `other` has."""
    rest = policy.model_dump(exclude={"mode", "sources", "tools", "actions"})
    rest["purposes"] = dict.fromkeys(other.purposes, PurposeRule().model_dump()) | rest["purposes"]
    rest["sensitive"] = dict.fromkeys(other.sensitive.kinds, "label") | rest["sensitive"]
    rest["slots"] = dict.fromkeys(other.slots, Slot().model_dump() | {"declared": False}) | {
        name: slot | {"declared": True} for name, slot in rest["slots"].items()
    }
    return rest | {"sources": {"audiences": policy.sources.audiences}}


def _compared(path: Path, old: Any, new: Any) -> Iterator[PolicyChange]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _compared((*path, key), old.get(key), new.get(key))
        return
    meaning, more = _meaning(path)
    if isinstance(old, tuple) and isinstance(new, tuple) and path != ("conflicts", "ranking"):
        # As TOML, since true and 1 are different choices.
        before, after = set(map(toml.value, old)), set(map(toml.value, new))
        effects = {
            effect for effect, added in ((more, after - before), (_OPPOSITE[more], before - after)) if added
        }
        yield from (_change(effect, meaning, path, old, new) for effect in effects)
    elif old != new:
        yield _change(_towards(_growth(path, old, new), more), meaning, path, old, new)


def _meaning(path: Path) -> tuple[str, Effect]:
    match path:
        case ("actions", name, "always_allow", argument):
            return f"Calls of {name} within its other limits, whatever their {argument}.", "stops"
        case ("actions", name, "arguments", argument):
            return f"Calls of {name} that pass {argument}, in a tainted conversation.", "allows"
        case ("sensitive", "phone_regions" | "custom_kinds") | ("sensitive", "patterns", _):
            return "What counts as sensitive data.", "changes"
        case ("sensitive", kind):
            return f"Freer storing or sharing of sensitive data of the kind {kind}.", "stops"
        case (section, *_, key) if key in _KEYS and section != "sources":
            governed, more = _KEYS[key]
            return governed.format(name=path[1], argument=path[-2]) + ".", more
    return "A setting that neither allows nor stops by itself.", "changes"


def _growth(path: Path, old: Any, new: Any) -> float:
    """Positive if there is more of the setting, negative if less, and 0 if that depends."""
    if path[-1] == "min" and None in (old, new):
        return 0  # No minimum may mean 0.
    return _size(path, new) - _size(path, old)


def _size(path: Path, value: Any) -> float:
    if value is None:
        return math.inf if path[-1] in _UNLIMITED and len(path) != _DEPTH_OF_AN_ARGUMENT else -math.inf
    if isinstance(value, str):
        order = _IN_ORDER[path[0] == "sensitive"]
        return order.index(value) if value in order else 0
    return value if isinstance(value, int | float) else 0


def _towards(growth: float, more: Effect) -> Effect:
    return "changes" if growth == 0 else more if growth > 0 else _OPPOSITE[more]


def _change(effect: Effect, meaning: str, path: Path, old: object, new: object) -> PolicyChange:
    return PolicyChange(effect, meaning, _dotted(path), _shown(old), _shown(new))


def _shown(value: object) -> str:
    return "not set" if value is None else toml.value(_stated(value))


def _stated(value: object) -> object:
    if isinstance(value, dict):
        return {key: _stated(each) for key, each in value.items() if each is not None and each is not False}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _dotted(path: Path) -> str:
    return ".".join(map(toml.key, path))


def _is_glob(name: str) -> bool:
    return not set(name).isdisjoint("*?[")
