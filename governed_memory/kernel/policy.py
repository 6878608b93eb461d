"""The policy, and what it says about sources, tools and actions."""

import difflib
import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Literal, Self, get_args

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
_SENSITIVE_SETTINGS = ("phone_regions", "patterns", "custom_kinds")
_LONGEST_KIND = 100

Name = Annotated[str, Field(strict=True, min_length=1)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Days = Annotated[int, Field(strict=True, ge=1, le=100_000)]
Handling = Literal["label", "redact", "deny", "ignore"]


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


class Retention(Section):
    """How long `sweep` lets things stay. With no limit they stay for good."""

    history_days: Days | None = None
    conversation_days: Days | None = None
    audit_days: Days | None = None


class Scanners(Section):
    injection: StrictBool = True


def is_kind(name: object) -> bool:
    """Kinds go into labels, events and logs."""
    return isinstance(name, str) and 0 < len(name) <= _LONGEST_KIND and name.isprintable()


def _checked_pattern(pattern: str) -> str:
    try:
        matches_nothing = re.search(pattern, "")
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a valid regular expression ({error})") from None
    if matches_nothing:
        raise ValueError("it matches the empty string; make it require a character")
    return pattern


def _checked_region(region: str) -> str:
    from phonenumbers import SUPPORTED_REGIONS

    if region not in SUPPORTED_REGIONS:
        raise ValueError(f'{region!r} is not a region; give an ISO 3166 code in capitals, such as "GB"')
    return region


class Sensitive(Section):
    """What happens to each kind of sensitive data. A kind of one's own must be declared to be set."""

    model_config = ConfigDict(extra="allow")

    email: Handling = "label"
    phone: Handling = "label"
    card: Handling = "label"
    iban: Handling = "label"
    us_ssn: Handling = "label"
    cn_id: Handling = "label"
    credential: Handling = "label"
    medical: Handling = "label"
    phone_regions: tuple[Annotated[StrictStr, AfterValidator(_checked_region)], ...] = ("US",)
    patterns: dict[Name, Annotated[StrictStr, AfterValidator(_checked_pattern)]] = {}
    custom_kinds: tuple[Name, ...] = ()

    @cached_property
    def kinds(self) -> dict[str, Handling]:
        """Every kind that is built in or declared."""
        stated = self.model_dump(exclude=set(_SENSITIVE_SETTINGS))
        return stated | {kind: "label" for kind in (*self.patterns, *self.custom_kinds) if kind not in stated}

    @cached_property
    def ignored(self) -> frozenset[str]:
        return frozenset(kind for kind, handling in self.kinds.items() if handling == "ignore")

    @model_validator(mode="after")
    def _sets_only_known_kinds(self) -> Self:
        declared = [*self.patterns, *self.custom_kinds]
        for kind in declared:
            if kind in (*_SENSITIVE_SETTINGS, "injection") or not is_kind(kind):
                raise ValueError(f"{kind!r} cannot be the name of a kind; choose another, short one")
        for kind, handling in (self.model_extra or {}).items():
            if kind not in declared:
                close = difflib.get_close_matches(kind, [*type(self).model_fields, *declared], n=1)
                cure = f"did you mean {close[0]!r}?" if close else "list a scanner's own in custom_kinds"
                raise ValueError(f"unknown kind {kind!r}; {cure}")
            if handling not in get_args(Handling):
                raise ValueError(f"{kind} should be 'label', 'redact', 'deny' or 'ignore'")
        return self


class Policy(Section):
    """The rules of one tenant. `Policy()` is what holds when none is given."""

    mode: Literal["enforce", "monitor"] = "enforce"
    sources: Sources = Sources()
    tools: dict[Name, Name] = {}
    purposes: dict[Name, PurposeRule] = {}
    actions: dict[Name, ActionRule] = {}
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
        return RatedLabel(label.origins, label.purposes, self.sensitivity(label), label.flagged, trust=rating)

    def sensitivity(self, label: Label) -> frozenset[str]:
        """Like trust, it is derived, so that ignoring a kind heals the labels already stored."""
        return label.sensitivity and label.sensitivity - self.sensitive.ignored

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
