"""What travels over HTTP, for the server and the client alike. The library checks the values.

The fields are listed by hand, so that a new option of the library reaches no remote caller unconsidered.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter

from governed_memory import Decision, Record, Results, Rule, Verdict, types
from governed_memory.types import ReviewStatus

Item = TypeVar("Item")
Strings = Annotated[list[str], Field(fail_fast=True)]
Names = str | Strings

USER, PURPOSE, CONVERSATION = "X-Memory-User", "X-Memory-Purpose", "X-Memory-Conversation"
MOST_EVENTS = 1_000

_DURATION = TypeAdapter(timedelta)


def _time_or_duration(given: str) -> str | timedelta:
    """Parse an ISO 8601 duration, and leave a time. Pydantic would take "12:30" for a duration."""
    return _DURATION.validate_python(given) if given.startswith("P") else given


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def given(self) -> dict[str, Any]:
        """As keyword arguments. Null is the same as leaving a field out."""
        return {name: value for name, value in self if value is not None}


class Write(Body):
    # Not here, since they would let a caller dodge the scanners or forge a record's past or its meaning:
    # identifiers, created_at, updated_at and vector.
    text: str
    source: str | None = None
    ref: str | None = None
    key: str | None = None
    namespace: Names | None = None
    if_version: int | None = None
    audience: Names | None = None
    purposes: Names | None = None
    subjects: Names | None = None
    sensitivity: Names | None = None
    parents: Names | None = None
    independent: bool | None = None
    reinforce: bool | None = None
    hold: bool | None = None
    metadata: dict[str, Any] | None = None
    kind: str | None = None
    confidence: float | None = None
    at: str | None = Field(None, description="An ISO 8601 time.")
    expires: Annotated[str, AfterValidator(_time_or_duration)] | None = Field(
        None, description="An ISO 8601 time, or a duration such as P30D."
    )
    ttl: timedelta | None = None
    index: bool | str | None = None
    entities: Names | None = None
    relations: Annotated[list[tuple[str, str, str]], Field(fail_fast=True)] | None = None


class WriteMany(Body):
    items: Annotated[list[Write], Field(fail_fast=True)]


class _Read(Body):
    filter: dict[str, Any] | None = None
    namespace: Names | None = None
    audience: Names | None = None
    offset: int | None = None
    include_untrusted: bool | None = None
    trusted_only: bool | None = None
    renew: bool | None = None


class Search(_Read):
    query: str
    k: int | None = None
    hops: int | None = None
    min_score: float | None = None
    diversity: float | None = None
    fetch_k: int | None = None
    as_of: str | None = Field(None, description="An ISO 8601 time.")
    include_history: bool | None = None


class Listing(_Read):
    limit: int | None = None
    newest_first: bool | None = None


class _Address(Body):
    id: str | None = None
    key: str | None = None
    namespace: Names | None = None
    audience: Names | None = None


class History(_Address):
    include_untrusted: bool | None = None
    trusted_only: bool | None = None


class Get(History):
    renew: bool | None = None


class Delete(_Address):
    source: str | None = None
    hold: bool | None = None


class Observe(Body):
    source: str | None = None
    ref: str | None = None
    tool: str | None = None
    text: str | None = None
    result: Any = None
    vouch: bool = Field(True, description="It vouches only if the credential is also granted the source.")


class Authorize(Body):
    action: str
    arguments: dict[str, Any] | None = None


class Paged(Body):
    limit: int | None = None
    offset: int | None = None


class Queue(Paged):
    status: ReviewStatus = ReviewStatus.OPEN
    newest_first: bool | None = None


class ReviewSearch(Paged):
    status: Names | None = None
    user: str | None = None
    kind: str | None = None
    containing: str | None = None
    newest_first: bool | None = None


class Decide(Body):
    note: str | None = None


class Inspect(Paged):
    user: str | None = None
    audience: str | None = None
    purpose: str | None = None
    containing: str | None = None
    withheld: bool | None = None


class Quarantine(Body):
    reason: str | None = None
    cascade: bool | None = None


class PlanErasure(Body):
    subject: str | None = None
    ids: Strings | None = None
    key: str | None = None
    source: str | None = None
    ref: str | None = None
    metadata: dict[str, Any] | None = None
    query: str | None = None
    min_score: float | None = None
    include_lineage: bool | None = None
    several_people: bool | None = None
    keep: Strings | None = None


class Erase(Body):
    plan_id: str
    idempotency_key: str
    reference: str | None = None


class ForgetChroma(Body):
    chroma_id: str


class Export(Body):
    subject: str
    release: Strings | None = None


class Events(Body):
    after: int = 0
    limit: int = Field(MOST_EVENTS, le=MOST_EVENTS)
    last: int | None = None
    before: int | None = None
    verdict: Verdict | None = None
    call: str | None = None
    since: str | None = Field(None, description="An ISO 8601 time.")
    until: str | None = Field(None, description="An ISO 8601 time.")


class EventSearch(Events):
    user: str | None = None


class Verify(Body):
    # Never a string, which the library would take for the path of a file on the server.
    head: dict[str, Any] | None = None


class SetPolicy(Body):
    # Never a string, which the library would take for the path of a file on the server.
    policy: dict[str, Any] | None = Field(description="As in a policy file. Null removes the stored one.")
    toml: str | None = Field(None, description="The text that it was read from, to keep its comments.")
    note: str | None = None
    if_version: int | None = None


@dataclass(frozen=True)
class Counted(Generic[Item]):
    """A page of items, and how many match in all."""

    items: list[Item]
    total: int

    @classmethod
    def of(cls, listing: types.Listing[Item]) -> Self:
        return cls(list(listing), listing.total)

    def as_listing(self) -> types.Listing[Item]:
        return types.Listing(self.items, self.total)


@dataclass(frozen=True)
class Page(Generic[Item]):
    """Items, and what was kept out of them."""

    items: list[Item]
    withheld: dict[Rule, int]
    would_withhold: dict[Rule, int]
    decisions: tuple[Decision, ...]

    @classmethod
    def of(cls, results: Results[Item]) -> Self:
        return cls(list(results), results.withheld, results.would_withhold, results.decisions)

    def as_results(self) -> Results[Item]:
        results = Results(self.items)
        results.withheld, results.would_withhold = self.withheld, self.would_withhold
        results.decisions = self.decisions
        return results


@dataclass(frozen=True)
class Found:
    """`record` is null if it is absent or withheld."""

    record: Record | None


@dataclass(frozen=True)
class Problem:
    """`error` names one of the library's errors. `decision` comes with `Denied`."""

    error: str
    message: str
    decision: Decision | None = None
