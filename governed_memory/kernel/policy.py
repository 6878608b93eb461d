"""The policy, and what it says about sources, tools, slots and actions."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal, Self

import rfc8785
from pydantic import BaseModel, model_validator

from governed_memory.kernel.labels import REVIEWED, Label, RatedLabel, Taint, Trust
from governed_memory.kernel.names import OWN, members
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
    Tool,
    ToolRule,
    spelling,
)
from governed_memory.kernel.tool_kinds import ToolKind, kind_of

TOOL_PREFIX = "tool:"
USER = "user"
READS = "@reads"
UNGUARDED = "unguarded"
PEER = "@peer"

_DEFAULT_TRUST = {
    **dict.fromkeys(("user", "system", "agent", REVIEWED, READS), Trust.TRUSTED),
    **dict.fromkeys(("import", UNGUARDED, PEER), Trust.UNVERIFIED),
}
BUILT_IN_SOURCES = tuple(_DEFAULT_TRUST)
# LangMem's tools return only what passed this memory's gates.
_DEFAULT_TOOLS = {"search_memory": READS, "manage_memory": READS}


class Policy(BaseModel):
    """The rules of one tenant. `Policy()` is what holds when none is given.

    Its keys are public, with `hash`, `monitor`, `slot`, `action_rule`, `tool_source` and `trust_in_origin`.
    The other methods are the gates'.
    """

    model_config = Section.model_config

    mode: Literal["enforce", "monitor"] = "enforce"
    sources: Sources = Sources()
    spaces: Spaces = Spaces()
    tools: dict[Name, Tool] = {}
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
        for tool, rule in self.tool_rules.items():
            if rule.source.startswith("@") and rule.source != READS:
                raise ValueError(f"tools.{tool} is {rule.source!r}, but the only marker is {READS!r}")
            if any(name.startswith("@") for name in rule.fields.values()):
                raise ValueError(f"tools.{tool}.fields takes sources, and no marker")
            if rule.fields and rule.source == READS:
                raise ValueError(
                    f"tools.{tool} is {READS!r}, whose output vouches for nothing; remove fields"
                )
        return self

    @cached_property
    def tool_rules(self) -> dict[str, ToolRule]:
        """`tools`, with each in the form of a table."""
        return {
            name: ToolRule(source=tool) if isinstance(tool, str) else tool
            for name, tool in self.tools.items()
        }

    @cached_property
    def secret_sources(self) -> tuple[str, ...]:
        """Those that some `not_from` names."""
        rules = [rule for action in self.actions.values() for rule in (action.arguments or {}).values()]
        return tuple(sorted({source for rule in rules for source in rule.not_from or ()}))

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
        """The policy as canonical JSON. Defaults are left out, so that a new setting changes no hash."""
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
        """A source's place in `[conflicts] ranking`: 0 is the highest; unlisted ones share the lowest."""
        ranking = self.conflicts.ranking
        pattern = _closest(self.source_behind(source), dict.fromkeys(ranking))
        return ranking.index(pattern) if pattern else len(ranking)

    def tool_source(self, tool: str) -> str | None:
        """What the tool's output counts as; None if the tool is unlisted."""
        pattern = _closest(tool, self.tools)
        return self.tool_rules[pattern].source if pattern else _DEFAULT_TOOLS.get(tool)

    def tool_fields(self, tool: str) -> Mapping[str, str]:
        """The sources of the parts of the tool's result that have their own."""
        pattern = _closest(tool, self.tools)
        return self.tool_rules[pattern].fields if pattern else {}

    def source_behind(self, origin: str) -> str:
        """The source that an origin counts as. For a tool that ran unlisted, that is its listing now."""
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
        """The lowest trust among a label's origins. Flagged text is untrusted."""
        if label.flagged:
            return Trust.UNTRUSTED
        levels = map(self.trust_in_origin, label.origins)
        return min(levels, key=lambda level: level.rank, default=Trust.TRUSTED)

    def rate(self, label: Label, trust: Trust | None = None) -> RatedLabel:
        rating = trust or self.trust(label)
        return RatedLabel(label.origins, label.purposes, self.sensitivity(label), label.flagged, trust=rating)

    def sensitivity(self, label: Label) -> frozenset[str]:
        """The label's sensitive kinds, less those that the policy now ignores."""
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
        return any(fnmatchcase(each, pattern) for pattern in self.spaces.peers for each in members(audience))

    def action_section(self, action: str) -> tuple[str, ActionRule] | None:
        """The pattern and section that name an action. Case and outer spaces are ignored."""
        rules = {name.casefold(): rule for name, rule in self.actions.items()}
        pattern = _closest(action.strip().casefold(), rules)
        return (pattern, rules[pattern]) if pattern else None

    def default_kind(
        self, action: str, arguments: Collection[str] = (), hints: Mapping[str, object] | None = None
    ) -> ToolKind:
        """The kind that sets the default rules of an action with no section."""
        return ToolKind.INTERNAL if self.tool_source(action) == READS else kind_of(action, arguments, hints)

    def action_rule(self, action: str) -> tuple[str, ActionRule] | None:
        """The pattern and rule that make an action privileged, going by its name. A default rule is empty."""
        if found := self.action_section(action):
            return found if found[1].privileged else None
        is_privileged = self.default_kind(action) >= ToolKind.OTHER
        return (action.strip().casefold(), ActionRule()) if is_privileged else None


def is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _closest(name: str, patterns: Mapping[str, object]) -> str | None:
    """The name itself, else the longest glob that matches it."""
    if name in patterns:
        return name
    matching = [(len(pattern), pattern) for pattern in patterns if fnmatchcase(name, pattern)]
    return max(matching)[1] if matching else None
