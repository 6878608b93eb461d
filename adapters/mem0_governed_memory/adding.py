"""`add`: sort messages by what they were exposed to, turn them into memories, and write those."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Any

from governed_memory import Conflict, Conversation, Decision, Denied, InvalidInput, Record, Rule, Verdict
from governed_memory.facts import ExtractionError, extract_facts
from mem0_governed_memory.callers import Callers
from mem0_governed_memory.directory import Entry
from mem0_governed_memory.errors import as_mem0_error
from mem0_governed_memory.fact_ids import FactDirectory
from mem0_governed_memory.messages import Message
from mem0_governed_memory.reconciling import reconcile
from mem0_governed_memory.records import (
    SECTION,
    Item,
    as_note,
    hash_of,
    key_of,
    objection_to,
    section_of,
    with_notes,
)
from mem0_governed_memory.scopes import OWN, Scope

_REPORTED_REFUSALS = (
    Rule.PURPOSE_NONE_LEFT,
    Rule.SPACE_MEMBERSHIP,
    Rule.REVIEW_REJECTED,
    Rule.SENSITIVE_DENIED,
)
_PROCEDURE = "Note each step that the agent took and its result, in order, so that the task can be resumed."


class _Stage(IntEnum):
    """A conversation's label only grows, so the least exposed memories are written first."""

    PLAIN = 0
    AFTER_TOOL = 1
    FLAGGED = 2


@dataclass(frozen=True)
class _Draft:
    stage: _Stage
    text: str
    fields: dict[str, str]
    id: str = field(default_factory=lambda: str(uuid.uuid4()))


@dataclass(kw_only=True)
class Addition:
    callers: Callers
    directory: FactDirectory
    chat: Conversation
    scope: Scope
    messages: Sequence[Message]
    metadata: dict[str, Any]
    expires: datetime | None
    source: str | None
    purposes: tuple[str, ...] | None
    _flagged: list[str] = field(default_factory=list)
    _stored: dict[str, str] = field(default_factory=dict)

    def verbatim(self) -> Item:
        self._require_not_erased()
        # Each text is scanned as it is written; scanning first matters only for the replies to it.
        staged = self._staged(scan=len(self.messages) > 1)
        drafts = [
            _Draft(stage, said.content, {"role": said.role, **({"actor_id": said.name} if said.name else {})})
            for stage, said in staged
            if said.content.strip()
        ]
        return self._store(drafts)

    def facts(self, llm: object, instructions: str | None) -> Item:
        self._enter()
        staged = [(stage, said) for stage, said in self._staged(scan=True) if not said.tool]
        found = [
            (stage, fact)
            for stage in _Stage
            for fact in _extract(llm, [said for at, said in staged if at is stage], instructions)
        ]
        self._require_not_erased()
        # A hash of the whole fact would give a short redacted number away, and never match what is stored.
        hashes = map(hash_of, self.callers.memory.redact(self.chat.principal, [fact for _, fact in found]))
        drafts: dict[str, _Draft] = {}
        for each, hash in zip(found, hashes, strict=True):
            drafts.setdefault(hash, _Draft(*each, {"hash": hash}))
        return self._store([*drafts.values()], self._copies([*drafts]))

    def reconciled(self, llm: object, instructions: str | None) -> Item:
        """Only the user's words count, or a reply that repeats an old value would bring it back."""
        staged = [(stage, said.content) for stage, said in self._staged(scan=True) if said.role == "user"]
        options = {"llm": llm, "instructions": instructions, "source": self.source}
        options |= {"purposes": self.purposes, "expires": self.expires, "metadata": self.metadata}
        results: list[Item] = []
        notes: list[Item] = []
        for stage in _Stage:
            text = "\n".join(content for at, content in staged if at is stage)
            chat = self._exposed_to(stage) if text or stage is _Stage.AFTER_TOOL else self.chat
            try:
                events, said = (
                    reconcile(self.directory, chat, self._entry(), text, options) if text else ([], [])
                )
            except ExtractionError as error:
                stored = "Only the flagged messages were left out." if results else "Nothing was stored."
                raise as_mem0_error(ExtractionError, "LLMError", "LLM_001", f"{error} {stored}") from error
            except Denied as denied:
                if denied.decision.rule not in _REPORTED_REFUSALS:
                    raise
                events, said = [], [as_note(None, denied.decision)]
            results += events
            notes += said
        return with_notes({"results": results}, notes)

    def procedure(self, llm: object, instructions: str | None) -> Item:
        self._enter()
        staged = self._staged(scan=True)
        steps = _extract(llm, [said for _, said in staged], instructions or _PROCEDURE)
        self._require_not_erased()
        return self._store([_Draft(max(at for at, _ in staged), "\n".join(steps), {})] if steps else [])

    def _enter(self) -> None:
        """Use the conversation before the model is asked, so that an erasure meanwhile stops the write."""
        with self.chat.state.transaction():
            pass

    def _require_not_erased(self) -> None:
        """The directory and the conversations aside would store the user's name again."""
        _ = self.chat.label

    def _staged(self, *, scan: bool) -> list[tuple[_Stage, Message]]:
        """The user's words stand alone; anything else may draw on all that came before it."""
        if scan and (texts := [said.content for said in self.messages if not said.tool]):
            decisions = self.callers.aside(self.chat).guard.screen(texts, source="agent")
            verdicts = zip(texts, decisions, strict=True)
            self._flagged = [text for text, decision in verdicts if Rule.TRUST_FLAGGED in decision.causes]
        staged, reached = [], _Stage.PLAIN
        for said in self.messages:
            stage = _Stage.AFTER_TOOL if said.tool else _Stage.PLAIN
            stage = _Stage.FLAGGED if said.content in self._flagged else stage
            reached = max(reached, stage)
            staged.append((stage if said.role == "user" else reached, said))
        return staged

    def _copies(self, hashes: Sequence[str]) -> Sequence[Record]:
        if not hashes:
            return ()
        wanted = {SECTION: {**self.scope.ids, "hash": {"$in": hashes}}}
        aside = self.callers.aside(self.chat, purpose=self._entry().purpose)
        return aside.list(filter=wanted, audience=self.scope.audience)

    def _is_repeat(self, chat: Conversation, draft: _Draft, copy: Record) -> bool:
        """Ask the core whether the draft only repeats a stored memory. If so, it may prolong that one."""
        writer = self.callers.with_purpose(chat, self._entry().purpose, self.source)
        write: dict[str, Any] = {
            **{"key": copy.key, "namespace": copy.namespace, "audience": copy.audience, "reinforce": True},
            **{"source": self.source, "purposes": self.purposes, "expires": self.expires},
        }
        try:
            decision = writer.preview_write(draft.text, index=False, **write).decision
            is_repeat = decision is not None and decision.rule is Rule.VERSION_REPEAT
            if is_repeat and copy.expires:
                writer.write(draft.text, if_version=copy.version, **write)
        except (Denied, Conflict):
            return False  # It is written as a new memory, which reports any refusal.
        return is_repeat

    def _new(self, chat: Conversation, drafts: list[_Draft], copies: Sequence[Record]) -> list[_Draft]:
        return [
            draft
            for draft in drafts
            if not any(
                self._is_repeat(chat, draft, copy)
                for copy in copies
                if section_of(copy)["hash"] == draft.fields["hash"]
            )
        ]

    def _store(self, drafts: Sequence[_Draft], copies: Sequence[Record] = ()) -> Item:
        """`copies` are stored memories that may make some of the drafts needless."""
        notes: dict[str, Decision] = {}
        for stage in _Stage:
            batch = [draft for draft in drafts if draft.stage is stage]
            chat = self._exposed_to(stage) if batch or stage is _Stage.AFTER_TOOL else self.chat
            if batch := self._new(chat, batch, copies):
                notes |= self._write(chat, batch)
        kept_back = {id for id, note in notes.items() if note.verdict is not Verdict.WITHHOLD}
        added = self._stored.keys() - kept_back
        results = [_added(draft, self._stored[draft.id]) for draft in drafts if draft.id in added]
        reported = [as_note(None if note.verdict is Verdict.DENY else id, note) for id, note in notes.items()]
        return with_notes({"results": results}, reported)

    def _exposed_to(self, stage: _Stage) -> Conversation:
        if stage is _Stage.AFTER_TOOL:
            for said in self.messages:
                if said.tool:
                    self.chat.observe(tool=said.tool, text=said.content)
        if stage is not _Stage.FLAGGED:
            return self.chat
        # A paraphrase keeps the flag, and a branch keeps the flag off the rest of the run.
        branch = self.callers.memory.conversation(self.chat.principal, continues=self.chat)
        branch.observe(self.source or "unguarded", text=self._flagged[0])
        return branch

    def _entry(self) -> Entry:
        principal, scope = self.chat.principal, self.scope
        if scope.audience == OWN and not scope.user_id and self.callers.known():
            scope = scope._replace(user_id=principal.user)
        return Entry(scope, next((name for name in self.purposes or () if name != "*"), principal.purpose))

    def _write(self, chat: Conversation, drafts: Sequence[_Draft]) -> dict[str, Decision]:
        """Returns what there is to report, by id."""
        principal, entry = chat.principal, self._entry()
        scope, entries = entry.scope, dict.fromkeys((draft.id for draft in drafts), entry)
        items = [
            {
                "text": draft.text,
                "key": key_of(draft.id),
                "metadata": {**self.metadata, SECTION: {**scope.ids, **draft.fields}},
            }
            for draft in drafts
        ]
        # Filed first: an entry without a memory is harmless, but a memory without one would outlive reset.
        self.directory.add(principal.tenant, entries)
        try:
            records = chat.write_many(
                items,
                source=self.source,
                purposes=self.purposes,
                audience=scope.audience,
                expires=self.expires,
                identifiers=[SECTION],
            )
        except (Denied, InvalidInput) as error:
            self.directory.remove(principal.tenant, entries)
            if not isinstance(error, Denied) or error.decision.rule not in _REPORTED_REFUSALS:
                raise
            if error.decision.rule is Rule.SENSITIVE_DENIED and len(drafts) > 1:
                # One refused memory must not take the others with it.
                return {id: note for draft in drafts for id, note in self._write(chat, [draft]).items()}
            return dict.fromkeys(entries, error.decision)
        self._stored |= {id: record.text for id, record in zip(entries, records, strict=True)}
        notes = zip(entries, (objection_to(record) for record in records), strict=True)
        return {memory_id: note for memory_id, note in notes if note is not None}


def _extract(llm: object, messages: Sequence[Message], instructions: str | None) -> list[str]:
    said = [{"role": message.role, "content": message.content} for message in messages if message.content]
    try:
        return extract_facts(llm, said, instructions=instructions)
    except ExtractionError as error:
        raise as_mem0_error(ExtractionError, "LLMError", "LLM_001", f"{error} Nothing was stored.") from error


def _added(draft: _Draft, text: str) -> Item:
    item: Item = {"id": draft.id, "memory": text, "event": "ADD"}
    if "role" in draft.fields:
        item |= {"actor_id": draft.fields.get("actor_id"), "role": draft.fields["role"]}
    return item
