"""One search's use of the reranker. Like the rest of the index, it only proposes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from governed_memory.index.ranking import Query, Ranked
from governed_memory.index.reranking import CANDIDATES, Reranker, passages, reordered, turn_before
from governed_memory.index.view import View
from governed_memory.operations.core import Call

FirstStage = Callable[[Sequence[View], Query], list[Ranked]]


@dataclass(frozen=True)
class WordedQuery(Query):
    text: str = ""


class Reranking:
    def __init__(self, call: Call, reranker: Reranker, text: str) -> None:
        self._call, self._reranker, self._text = call, reranker, text
        # Kept when the search is tried again because a winner changed.
        self._opinions: dict[str, float] = {}

    def rank(
        self, views: Sequence[View], query: Query, first: FirstStage, *, is_locked: bool
    ) -> list[Ranked]:
        """The candidates do not depend on the page, so every page is cut from one order.

        Under the tenant's lock the model is not asked, and its earlier opinions stand.
        """
        pool = max(CANDIDATES, query.pool)
        wider = replace(query, k=max(query.offset + query.k, pool), offset=0, min_score=0, diversity=0)
        found = first(views, wider)
        if not is_locked and (new := [each for each in found[:pool] if each.id not in self._opinions]):
            self._ask(views, new)
        return reordered(found, self._opinions, query)

    def _ask(self, views: Sequence[View], candidates: Sequence[Ranked]) -> None:
        earlier = {each.id: turn_before(views, each.position) for each in candidates}
        with self._call.snapshot() as operation:
            records = operation.ledger.records.get_many([*earlier, *filter(None, earlier.values())])
        known = {record.id: record.content for record in records}
        asked = [
            (id, text)
            for id, before in earlier.items()
            if id in known
            for text in passages(known[id], known.get(before))
        ]
        scores = self._reranker.scores(self._text, [text for _, text in asked]) if asked else []
        for (id, _), score in zip(asked, scores, strict=True):
            self._opinions[id] = max(score, self._opinions.get(id, 0))


def reranking_for(call: Call, query: Query) -> Reranking | None:
    """None without a reranker, or without words for it to read."""
    reranker = call.core.index.reranker
    if reranker is not None and isinstance(query, WordedQuery) and query.text.strip():
        return Reranking(call, reranker, query.text)
    return None
