"""The sections of a policy: what each may hold."""

import difflib
import math
import re
import unicodedata
from functools import cached_property
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    SerializerFunctionWrapHandler,
    StrictBool,
    StrictStr,
    Tag,
    model_serializer,
    model_validator,
)

from governed_memory.kernel.labels import Trust
from governed_memory.kernel.names import checked_audience

_SENSITIVE_SETTINGS = ("phone_regions", "patterns", "custom_kinds")
_LONGEST_KIND = 100
Name = Annotated[str, Field(strict=True, min_length=1)]
SourceList = Annotated[tuple[Name, ...], Field(min_length=1)]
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


class Spaces(Section):
    """Stricter rules for changing what others rely on.

    Attributes:
        peers: Shared spaces whose writers must not vouch for each other, as globs such as "agent:*".
        protect_trusted: Unverified text displaces a trusted record in a user's own space only after review.
    """

    peers: tuple[Annotated[StrictStr, Field(pattern=r"^(?:(?:team|agent):.+|tenant)$")], ...] = ()
    protect_trusted: StrictBool = False


class PurposeRule(Section):
    sources: tuple[Name, ...] | None = None


class ToolRule(Section):
    """A tool's source, and the parts of its structured result that have sources of their own.

    What a field's name matches below the top level vouches for nothing, and counts for `not_from`. Listing a
    tool also gives its earlier output that source. For one that was listed, change the source's level.
    """

    source: Name
    fields: dict[Name, Name] = {}


# The tags stand in the location of a validation error.
TOOL_TAGS = ("(a source)", "(a table)")
Tool = Annotated[
    Annotated[Name, Tag(TOOL_TAGS[0])] | Annotated[ToolRule, Tag(TOOL_TAGS[1])],
    Discriminator(lambda value: TOOL_TAGS[isinstance(value, dict | ToolRule)]),
]


class _Bounds(Section):
    """Bounds on one argument of an action. With no `min`, a `max` of 0 or more admits no negative number."""

    min: Number | None = None
    max: Number | None = None
    one_of: tuple[StrictStr | StrictBool | Number, ...] | None = None

    @model_validator(mode="after")
    def _has_room_between(self) -> Self:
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
        most = math.inf if self.max is None else self.max
        least = self.min if self.min is not None else 0 if most >= 0 else -math.inf
        return least <= value <= most


class Limit(_Bounds):
    """Bounds on one argument of an action, for `always_allow`."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.min is None and self.max is None and self.one_of is None:
            raise ValueError("a limit needs min, max or one_of")
        return self


class ArgumentRule(_Bounds):
    """What one argument must be for a tainted conversation to make the call. "any" is a rule with no key.

    Attributes:
        from_: Each value stands whole in what one of these sources showed. The policy spells it `from`.
        links_from: Each URL, address and dotted name in a value does.
        not_from: No value contains a field value of these sources, also respaced or split over arguments.
            If one of them was observed with no text, every value fails, since any could be a copy.
        required: None, a blank text and an empty list fail.
    """

    from_: SourceList | None = Field(None, alias="from")
    links_from: tuple[Name, ...] | None = None
    not_from: SourceList | None = None
    required: StrictBool = False

    @model_validator(mode="before")
    @classmethod
    def _is_any_or_a_table(cls, value: object) -> object:
        if value == "any":
            return {}
        if not value or isinstance(value, str):
            raise ValueError('give "any", or a table such as { from = ["user"] }')
        return value

    @model_serializer(mode="wrap")
    def _written_as_in_a_policy(self, dump: SerializerFunctionWrapHandler) -> object:
        return {key.removesuffix("_"): value for key, value in dump(self).items()} or "any"


class ActionRule(Section):
    """When an action runs. Its name matches whatever the case, and it replaces the default rules.

    Attributes:
        always_allow: An argument that is missing, of the wrong type or not finite is outside its limits.
        max_calls: Counted, like `max_vouched`, over a conversation, its copies and its nested agents.
        arguments: The call needs at least one value. Lists and objects are judged value by value. Roles,
            sources, quarantine and demands bind a vouched call too.
        undisputed: This and the demands below cover what nested and continued conversations read. A record
            that the conversation deleted itself is not judged.
        max_age_days: A repeat counts only from a writer at least as trusted.
        unchanged_hours: A first value is no change, nor is the same value again.
    """

    privileged: StrictBool = True
    otherwise: Literal["deny", "review"] = "deny"
    always_allow: Annotated[dict[Name, Limit], Field(min_length=1)] | None = None
    max_calls: Annotated[int, Field(strict=True, ge=0, le=10**9)] = 1
    arguments: Annotated[dict[Name, ArgumentRule], Field(min_length=1)] | None = None
    max_vouched: Annotated[int, Field(strict=True, ge=0, le=10**9)] | None = None
    roles: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    sources: tuple[Name, ...] | None = None
    undisputed: StrictBool = False
    min_confidence: Annotated[Number, Field(gt=0, le=1)] | None = None
    current: StrictBool = False
    max_age_days: Annotated[Number, Field(gt=0)] | None = None
    unchanged_hours: Annotated[Number, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.max_vouched is not None and self.arguments is None:
            raise ValueError("max_vouched bounds the calls that `arguments` vouch for; add those")
        if self.arguments is not None and not self.privileged:
            raise ValueError("`arguments` are never judged with privileged = false; remove one")
        return self

    @property
    def judges_facts(self) -> bool:
        return any(
            (self.undisputed, self.min_confidence, self.current, self.max_age_days, self.unchanged_hours)
        )


class Slot(Section):
    """A key that holds one fact about its subject, such as an address.

    Attributes:
        description: What belongs in it, for a model's prompt.
        verbatim: `remember` stores only the user's exact words.
        confirm: A change, delete or purge waits for a reviewer, as does a value after a delete or an expiry.
            After a purge, an erasure or a sweep, the next value is a first one.
        critical: Searches return it with score 1, on their first page, and `offset` does not count it. While
            a conversation's own change is held, it gets both values.
        many: `remember` keeps several values side by side, as for allergies.
    """

    description: StrictStr = ""
    aliases: tuple[Name, ...] = ()
    verbatim: StrictBool = False
    confirm: StrictBool = False
    critical: StrictBool = False
    many: StrictBool = False


def spelling(name: str) -> str:
    """What is left of a slot's name without case and separators."""
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFC", name.casefold()))


class Critical(Section):
    max_tokens: Annotated[int, Field(strict=True, ge=1, le=10**9)] = 1_000


class Conflicts(Section):
    """Whose change stands in a shared space. `ranking` lists sources, the highest first.

    Where a change would be held, the same value again only reinforces the record. A change that wins a
    conflict can still be held for its trust.
    """

    resolve: Literal["newest", "rank", "review"] = "newest"
    ranking: tuple[Name, ...] = ()

    @model_validator(mode="after")
    def _ranks_only_to_resolve(self) -> Self:
        if (self.resolve == "rank") != bool(self.ranking):
            raise ValueError('resolve = "rank" and a ranking of sources go together; give both or neither')
        if len(set(self.ranking)) < len(self.ranking):
            raise ValueError("the ranking has a source twice; keep one")
        return self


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
