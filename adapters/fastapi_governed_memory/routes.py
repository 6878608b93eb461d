"""The routes of `Conversation` and `Admin`. A user's text goes in a body, and never in a URL."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Path, Query

from fastapi_governed_memory import wire
from fastapi_governed_memory.handler import AdminCaller, Caller, ConversationCaller, new_router
from fastapi_governed_memory.wire import Counted, Page
from governed_memory import Conversation, Decision, Hit, InvalidInput, Policy, Record, Review
from governed_memory.adapting import may_vouch
from governed_memory.types import (
    ErasurePlan,
    Event,
    Explanation,
    Lineage,
    PolicyVersion,
    Quarantine,
    RatedLabel,
    Receipt,
    Verification,
)

conversation_router = new_router("conversation")
admin_router = new_router("admin")


@conversation_router.post("/records")
def write(caller: ConversationCaller, body: wire.Write) -> Record:
    """Store a memory. If it is held for review, its `status` says so."""
    return _write_all(caller, [body])[0]


@conversation_router.post("/records/batch")
def write_many(caller: ConversationCaller, body: wire.WriteMany) -> list[Record]:
    """Store all of the items, or none."""
    return _write_all(caller, body.items)


@conversation_router.post("/records/search")
def search(caller: ConversationCaller, body: wire.Search) -> Page[Hit]:
    """The best of the records that the conversation may read."""
    return Page.of(_reader(caller, body).search(**body.given()))


@conversation_router.post("/records/get")
def get(caller: ConversationCaller, body: wire.Get) -> wire.Found:
    """One record, by its id or its key."""
    return wire.Found(_reader(caller, body).get(**body.given()))


@conversation_router.post("/records/list", name="list")
def listing(caller: ConversationCaller, body: wire.Listing) -> Page[Record]:
    """The records that the conversation may read, in the order written."""
    return Page.of(_reader(caller, body).list(**body.given()))


@conversation_router.post("/records/history")
def history(caller: ConversationCaller, body: wire.History) -> Page[Record]:
    """The versions of a key, oldest first."""
    return Page.of(_reader(caller, body).history(**body.given()))


@conversation_router.post("/records/delete")
def delete(caller: ConversationCaller, body: wire.Delete) -> Decision:
    """Retract a record, keeping its history. The decision says whether that is held for review."""
    body.source = caller.source(body.source)
    return caller.conversation(sources=[body.source]).delete(**body.given())


@conversation_router.post("/conversation/observe")
def observe(caller: ConversationCaller, body: wire.Observe) -> RatedLabel:
    """Note that text from a source, or a tool's output, entered the model's context."""
    chat = caller.named_conversation()
    body.vouch = body.vouch and may_vouch(caller.grant, chat.policy, source=body.source, tool=body.tool)
    return chat.observe(**body.given())


@conversation_router.post("/conversation/authorize")
def authorize(caller: ConversationCaller, body: wire.Authorize) -> Decision:
    """Whether an action may run now. The status is 200 either way: run it only if `verdict` is `allow`."""
    return caller.named_conversation().authorize(**body.given())


@conversation_router.get("/conversation/label")
def label(caller: ConversationCaller) -> RatedLabel:
    """The join of all that the conversation has read or observed."""
    return caller.named_conversation().label


def _reader(caller: Caller, body: wire.Search | wire.Listing | wire.History) -> Conversation:
    return caller.conversation(include_untrusted=bool(body.include_untrusted))


def _write_all(caller: Caller, writes: Sequence[wire.Write]) -> list[Record]:
    items = [each.given() | {"source": caller.source(each.source)} for each in writes]
    purposes = [[each.purposes] if isinstance(each.purposes, str) else each.purposes for each in writes]
    chat = caller.conversation(
        sources=list({item["source"] for item in items}),
        purposes=list({purpose for named in purposes for purpose in named or ()}),
        independent=any(each.independent for each in writes),
    )
    return chat.write_many(items)


@admin_router.get("/reviews")
def reviews(caller: AdminCaller, query: Annotated[wire.Queue, Query()]) -> list[Review]:
    """Oldest first."""
    return caller.admin().reviews(**query.given())


@admin_router.post("/reviews/search")
def search_reviews(caller: AdminCaller, body: wire.ReviewSearch) -> Counted[Review]:
    """Those of a user or a kind, or with certain words."""
    return Counted.of(caller.admin().reviews(**body.given()))


@admin_router.get("/reviews/{id}")
def review(caller: AdminCaller, id: str) -> Review:
    return caller.admin().review(id)


@admin_router.post("/reviews/{id}/approve")
def approve(caller: AdminCaller, id: str, body: wire.Decide) -> Review:
    """Carry out a held change, or let a held action run once."""
    return caller.admin().approve(id, body.note)


@admin_router.post("/reviews/{id}/reject")
def reject(caller: AdminCaller, id: str, body: wire.Decide) -> Review:
    return caller.admin().reject(id, body.note)


@admin_router.post("/records/inspect")
def records(caller: AdminCaller, body: wire.Inspect) -> Counted[Record]:
    """A user's or a shared space's records, withheld ones too."""
    return Counted.of(caller.admin().records(**body.given()))


@admin_router.get("/quarantines")
def quarantines(caller: AdminCaller, query: Annotated[wire.Paged, Query()]) -> Counted[Quarantine]:
    """The latest first."""
    return Counted.of(caller.admin().quarantines(**query.given()))


@admin_router.get("/records/{id}/lineage")
def lineage(caller: AdminCaller, id: str) -> Lineage:
    """What quarantining this record would reach."""
    return caller.admin().lineage(id)


@admin_router.post("/records/{id}/quarantine")
def quarantine(caller: AdminCaller, id: str, body: wire.Quarantine) -> Lineage:
    """Withhold a record and its descendants, and taint their readers."""
    return caller.admin().quarantine(id, **body.given())


@admin_router.post("/records/{id}/release")
def release(caller: AdminCaller, id: str) -> Lineage:
    """Undo the quarantine that began at this record."""
    return caller.admin().release(id)


@admin_router.post("/records/{id}/endorse")
def endorse(caller: AdminCaller, id: str) -> Record:
    """Trust this one version."""
    return caller.admin().endorse(id)


@admin_router.post("/erasures/plan")
def plan_erasure(caller: AdminCaller, body: wire.PlanErasure) -> ErasurePlan:
    """List what erasing would destroy, and destroy nothing."""
    return caller.admin().plan_erasure(**body.given())


@admin_router.get("/erasures/plans/{id}")
def erasure_plan(caller: AdminCaller, id: str) -> ErasurePlan:
    """A plan that was made earlier, if it still holds."""
    return caller.admin().erasure_plan(id)


@admin_router.post("/erasures")
def erase(caller: AdminCaller, body: wire.Erase) -> Receipt:
    """Carry out a plan. A repeat retries what failed, else gives the same receipt."""
    return caller.admin().erase(**body.given())


@admin_router.get("/erasures")
def receipts(caller: AdminCaller) -> list[Receipt]:
    return caller.admin().receipts()


@admin_router.post("/erasures/forget-chroma")
def forget_chroma(caller: AdminCaller, body: wire.ForgetChroma) -> None:
    """Declare that a Chroma which a receipt names is gone for good."""
    caller.admin().forget_chroma(body.chroma_id)


@admin_router.post("/export")
def export(caller: AdminCaller, body: wire.Export) -> dict[str, Any]:
    """All that is held about a person."""
    return caller.admin().export(**body.given())


@admin_router.get("/audit/events")
def events(caller: AdminCaller, query: Annotated[wire.Events, Query()]) -> list[Event]:
    """Oldest first. For the next page, pass the last `seq` as `after`."""
    return caller.admin().events(**query.given())


@admin_router.post("/audit/events/search")
def search_events(caller: AdminCaller, body: wire.EventSearch) -> list[Event]:
    """The same, with a `user`, whose name must not be in a URL."""
    return caller.admin().events(**body.given())


@admin_router.get("/audit/events/{seq}/explanation")
def explain(caller: AdminCaller, seq: Annotated[str, Path(pattern=r"^[0-9]{1,18}$")]) -> Explanation:
    """Why that event's decision fell as it did."""
    if not (seq.isdecimal() and len(seq) <= 18):
        raise InvalidInput("seq must be an event's sequence number.")
    return caller.admin().explain(int(seq))


@admin_router.post("/audit/verify")
def verify(caller: AdminCaller, body: wire.Verify) -> Verification:
    """Check every hash and signature, and against a `head` that was kept elsewhere."""
    return caller.admin().verify(head=body.head)


@admin_router.get("/audit/head")
def head(caller: AdminCaller) -> dict[str, Any]:
    """The chain's newest place, signed."""
    return caller.admin().head()


@admin_router.get("/audit/public-key")
def public_key(caller: AdminCaller) -> str:
    return caller.admin().public_key()


@admin_router.get("/policy")
def policy(caller: AdminCaller) -> dict[str, Any]:
    """The policy in force for the tenant, without its defaults."""
    return _document(caller.admin().policy())


@admin_router.put("/policy")
def set_policy(caller: AdminCaller, body: wire.SetPolicy) -> dict[str, Any]:
    """Store the tenant's own policy. With `if_version`, only if nobody has changed it since."""
    options = body.given()
    return _document(caller.admin().set_policy(options.pop("policy", None), **options))


@admin_router.get("/policy/history")
def policy_history(caller: AdminCaller) -> list[PolicyVersion]:
    """Oldest first."""
    return caller.admin().policy_history()


def _document(policy: Policy) -> dict[str, Any]:
    return policy.model_dump(mode="json", exclude_defaults=True)
