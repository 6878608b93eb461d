"""Walking from record to record through the names that they share. Only a view's records are ever seen."""

import math
from collections.abc import Iterator, Sequence, Set
from functools import cache, partial

import numpy as np

from governed_memory.index.entities import key_of, names_in
from governed_memory.index.ranking import Query, Ranked, Scorer, best_of, scorers_for
from governed_memory.index.terms import terms
from governed_memory.index.view import Rows, Vectors, View

# How many records of one step, and how many names of each, lead on to the next.
_BEAM = 20
_NAMES_FOLLOWED = 16
# How many of a hub's records are scored: those with most of the query's terms, and then the newest.
_SCORED_AT_A_HUB = 200
# The strength of a link by "Bob" to "Bob Smith", or to a record that has the words but not as a name.
_PARTIAL = 0.6
# The search itself has already weighed the records that name what the query names.
_IN_THE_QUERY = 0.5
# What a linked record is worth if it is like nothing in the query.
_UNRELATED = 0.25


def naming(view: View, key: str, *, by_parts: bool = True) -> tuple[Rows, Vectors]:
    """The rows that name an entity, oldest first, and how surely each does."""
    words = [*dict.fromkeys(terms(key))]
    parts = [key_of(part) for part in key[1:].split()] if by_parts and " " in key else []
    sizes, rows, _ = view.holding([*words, *parts, key])
    strength = np.zeros(len(view.columns), np.float32)
    by_words, by_key = sum(sizes[: len(words)]), len(rows) - sizes[-1]
    if by_words:
        strength[np.bincount(rows[:by_words], minlength=len(strength)) == len(words)] = _PARTIAL
    strength[rows[by_words:by_key]] = _PARTIAL
    strength[rows[by_key:]] = 1
    found = (strength > 0).nonzero()[0]
    return found, strength[found]


def linked(views: Sequence[View], query: Query, hits: Sequence[Ranked], barred: Set[str]) -> list[Ranked]:
    """For each hop past the first, the best `k` further records. Each one's path is among the results."""
    scorers = scorers_for(views, query)
    links = cache(partial(_links, scorers, {key_of(name) for name in names_in(query.text)}))
    found = {hit.id: hit for hit in hits}
    reached = {hit.id: hit.score for hit in hits}
    # Each record to go on from, with the names by which it was reached.
    frontier: list[tuple[Ranked, tuple[str, ...]]] = [(hit, ()) for hit in hits]
    for _ in range(query.hops - 1):
        steps = [
            (start.score * weight, int(scorer.view.columns.position[row]), scorer, row, start, (*used, key))
            for start, used in frontier[:_BEAM]
            for key in start.names[:_NAMES_FOLLOWED]
            if key not in used
            for weight, scorer, row in links(key)
        ]
        frontier, room = [], query.k
        for score, _, scorer, row, start, used in sorted(steps, key=lambda step: step[:2], reverse=True):
            id, path = scorer.view.columns.id[row], (*start.via, start.id)
            # One that was found already goes on from here too, if this way to it is the better.
            if id in path or id in barred or score <= reached.get(id, -1) or not (room or id in found):
                continue
            step = scorer.ranked(row, score, naming=used[-1])._replace(via=path)
            room -= id not in found
            reached[id] = score
            found.setdefault(id, step)
            frontier.append((step, used))
    return list(found.values())[len(hits) :]


def _links(scorers: Sequence[Scorer], asked: set[str], key: str) -> list[tuple[float, Scorer, int]]:
    """The records that name an entity, each with the share of a score that passes to it."""
    named = [(scorer, *naming(scorer.view, key)) for scorer in scorers]
    others = sum(len(rows) for _, rows, _ in named) - 1
    # The more records name it, the less it says about any two of them.
    rarity = (_IN_THE_QUERY if key in asked else 1) / (1 + math.log(max(others, 1)) / 4)
    links = []
    for scorer, rows, strength in named:
        likely = best_of(scorer.keyword[rows] + strength, _SCORED_AT_A_HUB)
        weights = rarity * strength[likely] * (_UNRELATED + (1 - _UNRELATED) * scorer.fused(rows[likely]))
        best = best_of(weights, _BEAM)
        links += [
            (weight, scorer, row)
            for weight, row in zip(weights[best].tolist(), rows[likely[best]].tolist(), strict=True)
        ]
    return links


def around(views: Sequence[View], entity: str, hops: int, limit: int) -> dict[str, str | None]:
    """The ids of the records around an entity, the nearest first, each with the record that led to it."""
    found: dict[str, str | None] = {}
    frontier: dict[str, str | None] = {key_of(entity): None}
    followed: set[str] = set()
    for hop in range(hops):
        followed |= frontier.keys()
        # Each hop leaves room for the later ones, and each name for the others.
        room = math.ceil((limit - len(found)) / (hops - hop))
        queues = {key: _newest(views, key, limit, by_parts=bool(hop)) for key in list(frontier)[:limit]}
        sources, frontier = frontier, {}
        while room and queues:
            for key in list(queues)[:room]:
                step = next((each for each in queues[key] if each[0] not in found), None)
                if step is None:
                    del queues[key]
                    continue
                found[step[0]], room = sources[key], room - 1
                for name in step[1][:_NAMES_FOLLOWED]:
                    if name not in followed:
                        frontier.setdefault(name, step[0])
    return found


def _newest(
    views: Sequence[View], key: str, limit: int, *, by_parts: bool
) -> Iterator[tuple[str, Sequence[str]]]:
    """The id and names of the records that name an entity: the surest, and of those the newest, first."""
    found: list[tuple[float, int, str, Sequence[str]]] = []
    for view in views:
        rows, strength = naming(view, key, by_parts=by_parts)
        best, columns = best_of(strength, limit), view.columns
        rows = rows[best]
        found += zip(
            strength[best], columns.position[rows], columns.id[rows], columns.names[rows], strict=True
        )
    for _, _, id, names in sorted(found, reverse=True):
        yield id, names
