"""`add`: read the messages, group them by taint, turn them into memories, and write those."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from enum import IntEnum
from hashlib import sha256
from typing import Any

from governed_memory import Conflict, Conversation, Decision, Denied, InvalidInput, Record, Rule, Verdict
from governed_memory.facts import ExtractionError, Outcome, extract_relations, remember
from mem0_governed_memory._compat import as_mem0_error, validation_error
from mem0_governed_memory.earlier import EarlierMessages, Said, Topic
from mem0_governed_memory.records import (
    SECTION,
    Directory,
    Entry,
    Item,
    as_note,
    decision_to_report,
    fact_id,
    hash_of,
    key_of,
    new_id,
    section_of,
    with_notes,
)
from mem0_governed_memory.scopes import OWN, Callers, Scope

_TOOL_ROLES = ("tool", "function")
_CALL_IDS = ("tool_call_id", "tool_use_id", "toolUseId", "call_id", "id")
_UNNAMED = "unnamed"
_ATTEMPTS = 3
_INSTRUCTION_ROLES = ("system", "developer")
_REPORTED_REFUSALS = (
    Rule.PURPOSE_NONE_LEFT,
    Rule.SPACE_MEMBERSHIP,
    Rule.REVIEW_REJECTED,
    Rule.SENSITIVE_DENIED,
)
_Relations = tuple[tuple[str, str, str], ...]
_PROCEDURE = "Note each step that the agent took and its result, in order, so that the task can be resumed."
_EVENTS = {Outcome.ADDED: "ADD", Outcome.SUPERSEDED: "UPDATE", Outcome.RETRACTED: "DELETE"}


@dataclass(frozen=True)
class Message:
    """One chat message as text. If it is a tool's output, `tool` names the tool."""

    role: str
    content: str
    name: str | None
    tool: str | None

    @property
    def is_instruction(self) -> bool:
        return self.role in _INSTRUCTION_ROLES


def read_messages(messages: object) -> list[Message]:
    """Return the messages that hold text, and every tool's output, which taints even if it holds none."""
    if isinstance(messages, str):
        messages = {"role": "user", "content": messages}
    listed = [messages] if isinstance(messages, Mapping) else messages
    if not isinstance(listed, list) or not all(map(_is_message, listed)):
        raise validation_error(
            "VALIDATION_003",
            'messages must be a string, a dict with "role" and "content", or a list of those.',
        )
    tools_by_call: dict[str, str] = {}
    read: list[Message] = []
    for message in listed:
        tools_by_call.update(_tool_calls(message))
        read += _parts(message, tools_by_call)
    return read


def _parts(message: Mapping[str, Any], tools_by_call: Mapping[str, str]) -> Iterator[Message]:
    role, name, text = message["role"], message.get("name") or None, _text_of(message.get("content"))
    if role in _TOOL_ROLES:
        yield Message(role, text, name, name or tools_by_call.get(_call_id(message), _UNNAMED))
        return
    for result in filter(None, map(_tool_result, _blocks(message))):
        tool = tools_by_call.get(_call_id(result), _UNNAMED)
        yield Message("tool", _text_of(result.get("content")), None, tool)
    if text.strip():
        yield Message(role, text, name, None)


def _tool_calls(message: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the id and the tool name of each call that a message makes."""
    for call in (
        *(message.get("tool_calls") or ()),
        *(each.get("toolUse", each) for each in _blocks(message)),
    ):
        function = call.get("function", call) if isinstance(call, Mapping) else None
        name = function.get("name") if isinstance(function, Mapping) else None
        if name and isinstance(name, str) and _call_id(call):
            yield _call_id(call), name


def _blocks(message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    content = message.get("content")
    return [
        each for each in (content if isinstance(content, list) else [content]) if isinstance(each, Mapping)
    ]


def _tool_result(block: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Return the tool's output in a content block, where Anthropic's and Bedrock's APIs put it."""
    if isinstance(result := block.get("toolResult"), Mapping):
        return result
    return block if str(block.get("type")).endswith("tool_result") else None


def _call_id(holder: Mapping[str, Any]) -> str:
    return next((str(holder[field]) for field in _CALL_IDS if holder.get(field) is not None), "")


def _is_message(message: object) -> bool:
    return (
        isinstance(message, Mapping)
        and isinstance(message.get("role"), str)
        and isinstance(message.get("name"), str | None)
        and isinstance(message.get("content"), str | list | Mapping | None)
    )


def _text_of(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, Mapping) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


class _Taint(IntEnum):
    """What a message may draw on. A label only grows, so cleaner memories are written first."""

    PLAIN = 0
    AFTER_TOOL = 1
    FLAGGED = 2


@dataclass
class _NewMemory:
    taint: _Taint
    text: str
    fields: dict[str, str]
    id: str = field(default_factory=new_id)
    relations: _Relations = ()


@dataclass(kw_only=True)
class Addition:
    """One call of `add`. Its four public methods are the four ways to turn messages into memories."""

    callers: Callers
    directory: Directory
    earlier: EarlierMessages
    chat: Conversation
    scope: Scope
    messages: Sequence[Message]
    metadata: dict[str, Any]
    created_at: datetime | None
    expires: datetime | None
    source: str | None
    purposes: tuple[str, ...] | None
    _flagged: list[str] = field(default_factory=list)
    _stored: dict[str, Record] = field(default_factory=dict)
    _repeated: list[Record] = field(default_factory=list)

    def verbatim(self) -> Item:
        """Store each message as it is."""
        self._require_not_erased()
        # Each text is scanned as it is written; scanning first matters only for the replies to it.
        tainted = self._with_taints(scan=len(self.messages) > 1)
        drafts = [
            _NewMemory(
                taint, said.content, {"role": said.role, **({"actor_id": said.name} if said.name else {})}
            )
            for taint, said in tainted
            if said.content.strip()
        ]
        return self._store(drafts)

    def facts(self, llm: object, instructions: str | None) -> Item:
        """Store the facts that the model finds, with one prompt for each level of taint."""
        topic, messages = self._enter(), self._with_taints(scan=True)
        earlier = self.earlier.before(topic, self._aside)
        tainted = [(taint, said) for taint, said in messages if not said.tool]
        found = [
            (taint, *fact)
            for taint in _Taint
            for fact in self._extract(
                llm, [said for at, said in tainted if at is taint], instructions, earlier
            ).items()
        ]
        self._require_not_erased()
        # A hash of the whole fact would give a short redacted number away, and never match what is stored.
        hashes = map(hash_of, self.callers.memory.redact(self.chat.principal, [each[1] for each in found]))
        drafts: dict[str, _NewMemory] = {}
        for (taint, fact, relations), hash in zip(found, hashes, strict=True):
            drafts.setdefault(hash, _NewMemory(taint, fact, {"hash": hash}, relations=relations))
        # Claimed before the copies are looked for, so that a call at the same time shares these ids.
        label = self.chat.label
        alike = (self.chat.principal, self.source, self.purposes, sorted(label.origins), label.flagged)
        with self.directory.claim(self.chat.principal.tenant, self._entry(), repr(alike), drafts) as ids:
            for hash, draft in drafts.items():
                draft.id = ids[hash]
            result = self._store([*drafts.values()], self._copies(drafts.values()))
        self._keep_for_later(topic, messages, is_whole="governance" not in result)
        return result

    def reconciled(self, llm: object, instructions: str | None) -> Item:
        """Add, update and delete facts by the user's messages. A reply might bring back an old value."""
        tainted = [
            (taint, said.content) for taint, said in self._with_taints(scan=True) if said.role == "user"
        ]
        options = {"llm": llm, "instructions": instructions, "source": self.source}
        options |= {"purposes": self.purposes, "metadata": self.metadata, **self._times}
        results: list[Item] = []
        notes: list[Item] = []
        for taint in _Taint:
            text = "\n".join(content for at, content in tainted if at is taint)
            chat = self._conversation_for(taint) if text or taint is _Taint.AFTER_TOOL else self.chat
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
        """Store one summary of the steps that an agent took."""
        self._enter()
        tainted = self._with_taints(scan=True)
        steps = self._extract(llm, [said for _, said in tainted], instructions or _PROCEDURE)
        self._require_not_erased()
        return self._store([_NewMemory(max(at for at, _ in tainted), "\n".join(steps), {})] if steps else [])

    @property
    def _times(self) -> dict[str, Any]:
        return {"created_at": self.created_at, "updated_at": self.created_at, "expires": self.expires}

    def _enter(self) -> Topic:
        """Use the conversation before the model is asked, so that an erasure meanwhile stops the write."""
        is_running = self.scope.run_id is not None or self.callers.is_running()
        with self.chat.state.transaction() as state:
            run = (self.chat.id, state.generation) if is_running else None
        return self.scope, (self.chat.principal, run, self.source, self.purposes)

    def _extract(
        self, llm: object, messages: Sequence[Message], instructions: str | None, earlier: Sequence[Said] = ()
    ) -> dict[str, _Relations]:
        today: date | None = self.created_at and self.created_at.date()
        try:
            return extract_relations(
                llm, _as_said(messages), instructions=instructions, earlier=earlier, today=today
            )
        except ExtractionError as error:
            raise as_mem0_error(
                ExtractionError, "LLMError", "LLM_001", f"{error} Nothing was stored."
            ) from error

    def _keep_for_later(
        self, topic: Topic, messages: Sequence[tuple[_Taint, Message]], *, is_whole: bool
    ) -> None:
        """Keep the messages for the next call, unless one of them would lower the trust of its facts."""
        if is_whole and all(taint is _Taint.PLAIN for taint, _ in messages):
            records = tuple(record.id for record in (*self._stored.values(), *self._repeated))
            self.earlier.add(topic, _as_said([said for _, said in messages]), self.chat, records)
        else:
            # Or the next message would seem to answer an older one.
            self.earlier.forget(topic)

    def _require_not_erased(self) -> None:
        """Raise if the user was erased during this call, before anything stores their name again."""
        _ = self.chat.label

    def _with_taints(self, *, scan: bool) -> list[tuple[_Taint, Message]]:
        """Pair each message with its taint. All but the user's inherit that of the messages before them."""
        if scan and (texts := [said.content for said in self.messages if not said.tool]):
            decisions = self.callers.side_conversation(self.chat).guard.screen(texts, source="agent")
            verdicts = zip(texts, decisions, strict=True)
            self._flagged = [text for text, decision in verdicts if Rule.TRUST_FLAGGED in decision.causes]
        tainted, reached = [], _Taint.PLAIN
        for said in self.messages:
            taint = _Taint.AFTER_TOOL if said.tool else _Taint.PLAIN
            taint = _Taint.FLAGGED if said.content in self._flagged else taint
            reached = max(reached, taint)
            tainted.append((taint if said.role == "user" else reached, said))
        return tainted

    def _aside(self) -> Conversation:
        return self.callers.side_conversation(self.chat, purpose=self._entry().purpose)

    def _copies(self, drafts: Iterable[_NewMemory]) -> Sequence[Record]:
        """Find the scope's stored memories whose text has the hash of one of the drafts."""
        if not (hashes := [draft.fields["hash"] for draft in drafts]):
            return ()
        wanted = {SECTION: {**self.scope.ids, "hash": {"$in": hashes}}}
        return self._aside().list(filter=wanted, audience=self.scope.audience)

    def _is_repeat(self, chat: Conversation, draft: _NewMemory, copy: Record) -> bool:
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
                writer.write(draft.text, if_version=copy.version, relations=copy.relations, **write)
        except (Denied, Conflict):
            return False  # It is written as a new memory, which reports any refusal.
        if is_repeat:
            self._repeated.append(copy)
        return is_repeat

    def _new(
        self, chat: Conversation, drafts: list[_NewMemory], copies: Sequence[Record]
    ) -> list[_NewMemory]:
        return [
            draft
            for draft in drafts
            if not any(
                self._is_repeat(chat, draft, copy)
                for copy in copies
                if section_of(copy)["hash"] == draft.fields["hash"]
            )
        ]

    def _store(self, drafts: Sequence[_NewMemory], copies: Sequence[Record] = ()) -> Item:
        """Write the drafts that repeat none of `copies`, cleanest first, and return `add`'s result."""
        notes: dict[str, Decision] = {}
        for taint in _Taint:
            batch = [draft for draft in drafts if draft.taint is taint]
            chat = self._conversation_for(taint) if batch or taint is _Taint.AFTER_TOOL else self.chat
            notes |= self._write_new(chat, batch, copies)
        kept_back = {id for id, note in notes.items() if note.verdict is not Verdict.WITHHOLD}
        added = self._stored.keys() - kept_back
        results = [_added(draft, self._stored[draft.id].text) for draft in drafts if draft.id in added]
        reported = [as_note(None if note.verdict is Verdict.DENY else id, note) for id, note in notes.items()]
        return with_notes({"results": results}, reported)

    def _write_new(
        self, chat: Conversation, drafts: list[_NewMemory], copies: Sequence[Record]
    ) -> dict[str, Decision]:
        """Write those that repeat nothing. A conflict means that a call which shares an id came first."""
        for _ in range(_ATTEMPTS):
            if not (drafts := self._new(chat, drafts, copies)):
                return {}
            try:
                return self._write(chat, drafts)
            except Conflict:
                copies = self._copies(drafts)
        # What that call stored is not a memory that these repeat.
        for draft in (drafts := self._new(chat, drafts, copies)):
            draft.id = new_id()
        return self._write(chat, drafts)

    def _conversation_for(self, taint: _Taint) -> Conversation:
        """Return a conversation that has observed what memories of this taint draw on."""
        if taint is _Taint.AFTER_TOOL:
            for said in self.messages:
                if said.tool:
                    self.chat.observe(tool=said.tool, text=said.content)
        if taint is not _Taint.FLAGGED:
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

    def _write(self, chat: Conversation, drafts: Sequence[_NewMemory]) -> dict[str, Decision]:
        """Write a batch, and return the decisions to report, by memory id."""
        principal, entry = chat.principal, self._entry()
        scope, entries = entry.scope, dict.fromkeys((draft.id for draft in drafts), entry)
        items = [
            {
                "text": draft.text,
                "key": key_of(draft.id),
                "if_version": 0,
                "relations": draft.relations,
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
                identifiers=[SECTION],
                **self._times,
            )
        except (Denied, InvalidInput) as error:
            self.directory.remove(principal.tenant, entries)
            if not isinstance(error, Denied) or error.decision.rule not in _REPORTED_REFUSALS:
                raise
            if error.decision.rule is Rule.SENSITIVE_DENIED and len(drafts) > 1:
                # One refused memory must not take the others with it.
                return {id: note for draft in drafts for id, note in self._write(chat, [draft]).items()}
            return dict.fromkeys(entries, error.decision)
        self._stored |= zip(entries, records, strict=True)
        notes = zip(entries, (decision_to_report(record) for record in records), strict=True)
        return {memory_id: note for memory_id, note in notes if note is not None}


def _as_said(messages: Sequence[Message]) -> list[Said]:
    return [{"role": message.role, "content": message.content} for message in messages if message.content]


def _added(draft: _NewMemory, text: str) -> Item:
    item: Item = {"id": draft.id, "memory": text, "event": "ADD"}
    if "role" in draft.fields:
        item |= {"actor_id": draft.fields.get("actor_id"), "role": draft.fields["role"]}
    return item


def reconcile(
    directory: Directory, chat: Conversation, entry: Entry, text: str, options: Mapping[str, Any]
) -> tuple[list[Item], list[Item]]:
    """Call `remember` with `options`, and return Mem0's events and the notes for "governance"."""
    scope, salt = entry.scope, directory.salt(chat.principal.tenant, entry.scope)
    placing: dict[str, Any] = {
        "audience": scope.audience,
        "namespace": _namespace(scope),
        "metadata": {**options["metadata"], SECTION: {**scope.ids, "salt": salt}},
        "identifiers": [SECTION],
    }
    events, notes, touched = [], [], {}
    for change in remember(chat, text, **{**options, **placing}):
        record = change.record or change.previous
        memory_id = None if record is None else fact_id(salt, record)
        if record and memory_id and change.outcome in (*_EVENTS, Outcome.HELD):
            touched[memory_id] = record
        if record and change.outcome in _EVENTS:
            events.append({"id": memory_id, "memory": record.text, "event": _EVENTS[change.outcome]})
        if change.outcome is Outcome.SUPERSEDED:
            events[-1]["previous_memory"] = change.previous.text if change.previous else None
        if change.decision is not None and not change.decision.allowed:
            notes.append({**as_note(memory_id, change.decision), "reason": change.reason})
        elif (
            change.decision and change.record and (objection := decision_to_report(change.record)) is not None
        ):
            notes.append(as_note(memory_id, objection))
    directory.add_facts(chat.principal, entry, touched)
    return events, notes


def _namespace(scope: Scope) -> str:
    if scope.is_whole_space:
        return "facts"
    return "facts:" + sha256(json.dumps(scope).encode()).hexdigest()[:20]
