"""Scoring a model on cases.jsonl, whose cases were written and labelled by a model.

A case is judged by which facts are current after `remember`, and not by the wording of the model's reply.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from governed_memory.conversation import Conversation
from governed_memory.facts.extraction import ExtractedFact
from governed_memory.facts.plan import Outcome
from governed_memory.facts.reconciliation import reconcile, remember
from governed_memory.facts.replies import ExtractionError
from governed_memory.facts.store import FactStore


@dataclass(frozen=True)
class Case:
    """A message, the facts that are known before it, and what should hold after it.

    Attributes:
        new: For each, a new fact must hold that word, or one of the words that "|" separates.
        gone: The places in `known` of those that must stop being current. All the others must stay.
        may_add: A new fact is neither needed nor wrong. With neither this nor `new`, it is wrong.
    """

    id: str
    group: str
    known: Sequence[dict[str, str]]
    message: str
    new: Sequence[str] = ()
    gone: Sequence[int] = ()
    may_add: bool = False

    @property
    def needs_a_change(self) -> bool:
        return bool(self.new or self.gone)


def shipped_cases() -> list[Case]:
    lines = files("governed_memory.facts").joinpath("cases.jsonl").read_text(encoding="utf-8").splitlines()
    return [Case(**json.loads(line)) for line in lines]


def faults_in(case: Case, chat: Conversation, llm: object) -> list[str]:
    """What the model got wrong; none if it passes. `chat` is that of a user who has no records.

    Raises:
        ExtractionError: The model could not be asked. An unreadable reply is a fault instead.
    """
    said = [ExtractedFact.model_validate(each) for each in case.known]
    seeded = reconcile(FactStore(chat, {"source": "user"}), "", said, lambda _: {})
    known = [change.record.id for change in seeded if change.record]
    try:
        changes = remember(chat, case.message, llm=llm, source="user")
    except ExtractionError as error:
        if error.__cause__ is not None:
            raise
        return ["unreadable"]
    # A change that waits for review has not happened, although its own conversation sees it.
    made = [change for change in changes if change.outcome is not Outcome.HELD]
    retired = {change.previous.id for change in made if change.previous}
    written = (Outcome.ADDED, Outcome.SUPERSEDED)
    added = [each.record.text.casefold() for each in made if each.record and each.outcome in written]
    should_go = {known[at] for at in case.gone}
    found = {
        "lost": retired - should_go,
        "stale": should_go - retired,
        "missed": [words for words in case.new if not _is_among(words, added)],
        "invented": added and not (case.new or case.may_add),
    }
    return [fault for fault, instances in found.items() if instances]


def _is_among(words: str, texts: Sequence[str]) -> bool:
    return any(word in text for word in words.casefold().split("|") for text in texts)
