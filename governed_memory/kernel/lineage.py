"""Where text may have gone. A flow is logged once, so ancestry takes linear space."""

from collections.abc import Callable, Collection, Iterable
from enum import StrEnum
from typing import NamedTuple


class FlowKind(StrEnum):
    READ = "read"  # record to conversation
    WRITE = "write"  # conversation to record
    PARENT = "parent"  # record to record
    SHARE = "share"  # conversation to conversation
    OBSERVE = "observe"  # outside text to conversation


class Flow(NamedTuple):
    """Text passed from `source` to `target` between the audit events `first` and `last`."""

    source: str
    target: str
    kind: FlowKind
    first: int
    last: int


def conversations_behind(
    conversations: Iterable[str], seq: int, shared_into: Callable[[str], Iterable[Flow]]
) -> dict[str, int]:
    """These conversations and all whose labels they took on by `seq`, each with its last event to count."""
    reached: dict[str, int] = {}
    pending = [(conversation, seq) for conversation in conversations]
    while pending:
        conversation, until = pending.pop()
        if until > reached.get(conversation, 0):
            reached[conversation] = until
            shares = shared_into(conversation)
            pending += [(flow.source, min(until, flow.last)) for flow in shares if flow.first <= until]
    return reached


def descendants(
    roots: Collection[str], flows_from: Callable[[Collection[str]], Iterable[Flow]]
) -> tuple[list[str], list[str]]:
    """The records and the conversations that `roots` reached, each in the order it was reached."""
    reached = dict.fromkeys(roots, 0)
    conversations: set[str] = set()
    frontier, given = set(reached), len(reached)
    while frontier:
        flows, frontier = flows_from(frontier), set()
        for flow in flows:
            since = reached[flow.source]
            arrival = max(since, flow.first)
            if since <= flow.last and arrival < reached.get(flow.target, arrival + 1):
                reached[flow.target] = arrival
                frontier.add(flow.target)
                if flow.kind in (FlowKind.READ, FlowKind.SHARE):
                    conversations.add(flow.target)
    ordered = sorted(reached, key=reached.__getitem__)[given:]
    return [id for id in ordered if id not in conversations], [id for id in ordered if id in conversations]
