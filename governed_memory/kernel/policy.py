"""The policy, and what it says about sources, tools and actions."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Literal, Self

import rfc8785
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StrictStr, model_validator

from governed_memory.kernel.labels import REVIEWED, Exposure, Label, RatedLabel, Trust
from governed_memory.kernel.names import checked_audience

TOOL_PREFIX = "tool:"
READS = "@reads"
UNGUARDED = "unguarded"

_DEFAULT_TRUST = {
    **dict.fromkeys(("user", "system", "agent", REVIEWED, READS), Trust.TRUSTED),
    **dict.fromkeys(("import", UNGUARDED), Trust.UNVERIFIED),
}
# LangMem's tools return only what passed this memory's gates.
_DEFAULT_TOOLS = {"search_memory": READS, "manage_memory": READS}
_DEFAULT_ACTIONS = ("refund", "send_email", "escalate")

Name = Annotated[str, Field(strict=True, min_length=1)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class Section(BaseModel):
    # A mistyped rule would be a silently open door.
    model_config = ConfigDict(extra="forbid", frozen=True)


class Sources(Section):
    trusted: tuple[Name, ...] = ()
    unverified: tuple[Name, ...] = ()
    untrusted: tuple[Name, ...] = ()
    audiences: dict[Name, Annotated[str, AfterValidator(checked_audience)]] = {}

    @cached_property
    def levels(self) -> dict[str, Trust]:
        return {name: level for level in Trust for name in getattr(self, level)}

    @model_validator(mode="after")
    def _has_one_level_for_each_source(self) -> Self:
        for level in Trust:
            for name in getattr(self, level):
                if self.levels[name] is not level:
                    raise ValueError(f"{name!r} is listed as both {level} and {self.levels[name]}; keep one")
        return self


class PurposeRule(Section):
    sources: tuple[Name, ...] | None = None


class Limit(Section):
    """Bounds on one argument of an action."""

    min: Number | None = None
    max: Number | None = None
    one_of: tuple[StrictStr | StrictBool | Number, ...] | None = None

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.min is None and self.max is None and self.one_of is None:
            raise ValueError("a limit needs min, max or one_of")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self

    def admits(self, value: object) -> bool:
        if self.one_of is not None and not any(
            value == choice and isinstance(value, bool) == isinstance(choice, bool) for choice in self.one_of
        ):
            return False
        if self.min is None and self.max is None:
            return True
        if isinstance(value, bool) or not isinstance(value, int | float) or not -math.inf < value < math.inf:
            return False
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class ActionRule(Section):
    privileged: StrictBool = True
    otherwise: Literal["deny", "review"] = "deny"
    always_allow: Annotated[dict[Name, Limit], Field(min_length=1)] | None = None
    max_calls: Annotated[int, Field(strict=True, ge=0, le=10**9)] = 1
    roles: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    sources: tuple[Name, ...] | None = None


class Reviews(Section):
    approval_minutes: Annotated[Number, Field(gt=0, le=10**6)] = 60


class Scanners(Section):
    injection: StrictBool = True


class Policy(Section):
    """The rules of one tenant. `Policy()` is what holds when none is given."""

    mode: Literal["enforce", "monitor"] = "enforce"
    sources: Sources = Sources()
    tools: dict[Name, Name] = {}
    purposes: dict[Name, PurposeRule] = {}
    actions: dict[Name, ActionRule] = {}
    reviews: Reviews = Reviews()
    scanners: Scanners = Scanners()

    @model_validator(mode="after")
    def _knows_its_markers(self) -> Self:
        for tool, source in self.tools.items():
            if source.startswith("@") and source != READS:
                raise ValueError(f"tools.{tool} is {source!r}, but the only marker is {READS!r}")
        return self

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
        return RatedLabel(label.origins, label.purposes, label.sensitivity, label.flagged, trust=rating)

    def origins_outside(self, label: Label, permitted: Iterable[str]) -> list[str]:
        patterns = dict.fromkeys((*permitted, READS))
        return sorted(name for name in label.origins if not _closest(self.source_behind(name), patterns))

    def exposure_to(self, source: str, *, flagged: bool = False) -> Exposure:
        """What seeing text from `source` amounts to."""
        pattern = _closest(source, self.sources.audiences)
        audiences = frozenset({self.sources.audiences[pattern]} if pattern else ())
        return Exposure(Label(frozenset({source} - {READS}), flagged=flagged), audiences)

    def action_rule(self, action: str) -> tuple[str, ActionRule] | None:
        """The pattern and rule that make an action privileged. Case is ignored, to fail closed."""
        rules = {name.casefold(): rule for name, rule in self.actions.items()}
        name = action.casefold()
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
