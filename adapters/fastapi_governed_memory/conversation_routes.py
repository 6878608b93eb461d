"""The routes of `Conversation`. A key or a query is a user's text, so it goes in a body and never a URL."""

from collections.abc import Sequence

from fastapi_governed_memory import wire
from fastapi_governed_memory.callers import Caller
from fastapi_governed_memory.routing import ConversationCaller, new_router
from fastapi_governed_memory.wire import Page
from governed_memory import Conversation, Decision, Hit, Record
from governed_memory.types import RatedLabel

router = new_router("conversation")


@router.post("/records")
def write(caller: ConversationCaller, body: wire.Write) -> Record:
    """Store a memory. If it is held for review, its `status` says so."""
    return _written(caller, [body])[0]


@router.post("/records/batch")
def write_many(caller: ConversationCaller, body: wire.WriteMany) -> list[Record]:
    """Store all of the items, or none."""
    return _written(caller, body.items)


@router.post("/records/search")
def search(caller: ConversationCaller, body: wire.Search) -> Page[Hit]:
    """The best of the records that the conversation may read."""
    return Page.of(_reader(caller, body).search(**body.given()))


@router.post("/records/get")
def get(caller: ConversationCaller, body: wire.Get) -> wire.Found:
    """One record, by its id or its key."""
    return wire.Found(_reader(caller, body).get(**body.given()))


@router.post("/records/list", name="list")
def listing(caller: ConversationCaller, body: wire.Listing) -> Page[Record]:
    """The records that the conversation may read, in the order written."""
    return Page.of(_reader(caller, body).list(**body.given()))


@router.post("/records/history")
def history(caller: ConversationCaller, body: wire.History) -> Page[Record]:
    """The versions of a key, oldest first."""
    return Page.of(_reader(caller, body).history(**body.given()))


@router.post("/records/delete")
def delete(caller: ConversationCaller, body: wire.Delete) -> Decision:
    """Retract a record, keeping its history. The decision says whether that is held for review."""
    body.source = caller.source(body.source)
    return caller.conversation(sources=[body.source]).delete(**body.given())


@router.post("/conversation/observe")
def observe(caller: ConversationCaller, body: wire.Observe) -> RatedLabel:
    """Note that text from a source, or a tool's output, entered the model's context."""
    return caller.named_conversation().observe(**body.given())


@router.post("/conversation/authorize")
def authorize(caller: ConversationCaller, body: wire.Authorize) -> Decision:
    """Whether an action may run now. The status is 200 either way: run it only if `verdict` is `allow`."""
    return caller.named_conversation().authorize(**body.given())


@router.get("/conversation/label")
def label(caller: ConversationCaller) -> RatedLabel:
    """The join of all that the conversation has read or observed."""
    return caller.named_conversation().label


def _reader(caller: Caller, body: wire.Search | wire.Listing | wire.History) -> Conversation:
    return caller.conversation(include_untrusted=bool(body.include_untrusted))


def _written(caller: Caller, writes: Sequence[wire.Write]) -> list[Record]:
    items = [each.given() | {"source": caller.source(each.source)} for each in writes]
    purposes = [[each.purposes] if isinstance(each.purposes, str) else each.purposes for each in writes]
    chat = caller.conversation(
        sources=list({item["source"] for item in items}),
        purposes=list({purpose for named in purposes for purpose in named or ()}),
        independent=any(each.independent for each in writes),
    )
    return chat.write_many(items)
