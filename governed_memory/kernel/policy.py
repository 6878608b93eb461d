"""The policy, and what it says about sources, tools, slots and actions."""

import hashlib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal, Self

import rfc8785
from pydantic import BaseModel, model_validator

from governed_memory.kernel.labels import REVIEWED, Label, RatedLabel, Taint, Trust
from governed_memory.kernel.names import OWN
from governed_memory.kernel.policy_sections import (
    ActionRule,
    Conflicts,
    Critical,
    Name,
    PurposeRule,
    Retention,
    Reviews,
    Scanners,
    Section,
    Sensitive,
    Slot,
    Sources,
    Spaces,
    spelling,
)

TOOL_PREFIX = "tool:"
READS = "@reads"
UNGUARDED = "unguarded"
PEER = "@peer"

_DEFAULT_TRUST = {
    **dict.fromkeys(("user", "system", "agent", REVIEWED, READS), Trust.TRUSTED),
    **dict.fromkeys(("import", UNGUARDED, PEER), Trust.UNVERIFIED),
}
# LangMem's tools return only what passed this memory's gates.
_DEFAULT_TOOLS = {"search_memory": READS, "manage_memory": READS}
_DEFAULT_ACTIONS = ("refund", "send_email", "escalate")


class Policy(BaseModel):
    """The rules of one tenant. `Policy()` is what holds when none is given.

    Its keys are public, with `hash`, `monitor`, `slot`, `action_rule`, `tool_source` and `trust_in_origin`.
    The other methods are the gates'.
    """

    model_config = Section.model_config

    mode: Literal["enforce", "monitor"] = "enforce"
    sources: Sources = Sources()
    spaces: Spaces = Spaces()
    tools: dict[Name, Name] = {}
    purposes: dict[Name, PurposeRule] = {}
    actions: dict[Name, ActionRule] = {}
    slots: dict[Name, Slot] = {}
    critical: Critical = Critical()
    conflicts: Conflicts = Conflicts()
    reviews: Reviews = Reviews()
    retention: Retention = Retention()
    scanners: Scanners = Scanners()
    sensitive: Sensitive = Sensitive()

    @model_validator(mode="after")
    def _knows_its_markers(self) -> Self:
        for tool, source in self.tools.items():
            if source.startswith("@") and source != READS:
                raise ValueError(f"tools.{tool} is {source!r}, but the only marker is {READS!r}")
        return self

    @model_validator(mode="after")
    def _has_one_slot_for_each_name(self) -> Self:
        for name, slot in self.slots.items():
            for alias in (name, *slot.aliases):
                if not spelling(alias):
                    raise ValueError(f"slots.{name}: {alias!r} is only separators; give it a letter or digit")
                if (other := self._slot_names[spelling(alias)]) != name:
                    raise ValueError(f"the slots {name!r} and {other!r} both claim {alias!r}; keep it in one")
        return self

    @cached_property
    def _slot_names(self) -> dict[str, str]:
        return {spelling(alias): name for name, slot in self.slots.items() for alias in (name, *slot.aliases)}

    @cached_property
    def canonical(self) -> bytes:
        """Without defaults, so that a setting added in a later release changes no hash."""
        return rfc8785.dumps(self.model_dump(mode="json", exclude_defaults=True))

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.canonical).hexdigest()

    @property
    def monitor(self) -> bool:
        return self.mode == "monitor"

    def slot(self, name: str) -> tuple[str, Slot] | None:
        """The declared name and section of the slot with this name or alias, whatever case and separators."""
        declared = self._slot_names.get(spelling(name)) if self.slots else None
        return None if declared is None else (declared, self.slots[declared])

    def is_critical(self, key: str | None) -> bool:
        found = self.slot(key) if key else None
        return found is not None and found[1].critical

    @cached_property
    def critical_keys(self) -> tuple[str, ...]:
        """The names and aliases of the critical slots, as the policy spells them."""
        return tuple(
            alias for name, slot in self.slots.items() if slot.critical for alias in (name, *slot.aliases)
        )

    def settles_conflicts_in(self, audience: str) -> bool:
        return audience != OWN and self.conflicts.resolve != "newest"

    def rank(self, source: str) -> int:
        """Its place in the ranking: 0 is the highest, and unlisted sources share the lowest."""
        ranking = self.conflicts.ranking
        pattern = _closest(self.source_behind(source), dict.fromkeys(ranking))
        return ranking.index(pattern) if pattern else len(ranking)

    def tool_source(self, tool: str) -> str | None:
        """What the tool's output counts as; None if the tool is unlisted."""
        pattern = _closest(tool, self.tools)
        return self.tools[pattern] if pattern else _DEFAULT_TOOLS.get(tool)

    def source_behind(self, origin: str) -> str:
        """A tool that was unlisted when it ran counts as whatever it is listed as now."""
        if origin.startswith(TOOL_PREFIX):
            return self.tool_source(origin.removeprefix(TOOL_PREFIX)) or origin
        return origin

    def trust_in_origin(self, origin: str) -> Trust:
        source = self.source_behind(origin)
        if source != READS and (pattern := _closest(source, self.sources.levels)):
            return self.sources.levels[pattern]
        unlisted = Trust.UNVERIFIED if source.startswith(TOOL_PREFIX) else Trust.UNTRUSTED
        return _DEFAULT_TRUST.get(source, unlisted)

    def trust(self, label: Label) -> Trust:
        if label.flagged:
            return Trust.UNTRUSTED
        levels = map(self.trust_in_origin, label.origins)
        return min(levels, key=lambda level: level.rank, default=Trust.TRUSTED)

    def rate(self, label: Label, trust: Trust | None = None) -> RatedLabel:
        rating = trust or self.trust(label)
        return RatedLabel(label.origins, label.purposes, self.sensitivity(label), label.flagged, trust=rating)

    def sensitivity(self, label: Label) -> frozenset[str]:
        """Like trust, it is derived, so that ignoring a kind heals the labels already stored."""
        return label.sensitivity and label.sensitivity - self.sensitive.ignored

    def origins_outside(self, label: Label, permitted: Iterable[str]) -> list[str]:
        patterns = dict.fromkeys((*permitted, READS))
        return sorted(name for name in label.origins if not _closest(self.source_behind(name), patterns))

    def taint_from(self, source: str, *, flagged: bool = False) -> Taint:
        """What seeing text from `source` amounts to."""
        pattern = _closest(source, self.sources.audiences)
        audiences = frozenset({self.sources.audiences[pattern]} if pattern else ())
        return Taint(Label(frozenset({source} - {READS}), flagged=flagged), audiences)

    def is_among_peers(self, audience: str) -> bool:
        return any(fnmatchcase(audience, pattern) for pattern in self.spaces.peers)

    def action_rule(self, action: str) -> tuple[str, ActionRule] | None:
        """The pattern and rule that make an action privileged. Case and outer spaces are ignored."""
        rules = {name.casefold(): rule for name, rule in self.actions.items()}
        name = action.strip().casefold()
        pattern = _closest(name, rules)
        if pattern and rules[pattern].privileged:
            return pattern, rules[pattern]
        # Only its own name, never a glob, takes a default action's privilege away.
        if name in _DEFAULT_ACTIONS and pattern != name:
            return name, ActionRule()
        return None


def _closest(name: str, patterns: Mapping[str, object]) -> str | None:
    """The name itself, else the longest glob that matches it."""
    if name in patterns:
        return name
    matching = [(len(pattern), pattern) for pattern in patterns if fnmatchcase(name, pattern)]
    return max(matching)[1] if matching else None
