"""`Conversation`: one user, one purpose, and all that the model has seen on their behalf."""

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from datetime import date, datetime
from typing import Any, Self, Unpack, overload

from governed_memory.engine import (
    actions,
    audit,
    graphs,
    inputs,
    observations,
    reads,
    scans,
    searches,
    versions,
    writes,
)
from governed_memory.engine.inputs import (
    Names,
    WriteOptions,
    checked_count,
    checked_flag,
    checked_fraction,
    checked_string,
    checked_text,
    checked_time,
)
from governed_memory.engine.reads import NamespaceTest, checked_page, checked_scope
from governed_memory.engine.work import Call, Caller, Core, begin_call, existing_conversations
from governed_memory.errors import InvalidInput
from governed_memory.guard import Guard
from governed_memory.index.view import Namespace, Vectors
from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.labels import RatedLabel, Taint
from governed_memory.kernel.names import checked_name, checked_names, checked_readers, optional_name
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.reviews import ReviewKind
from governed_memory.limits import MAX_K
from governed_memory.results import Context, Graph, Hit, Record, Results
from governed_memory.state import State
from governed_memory.workers import async_twin

Item = str | Mapping[str, Any]

entered: ContextVar[tuple["Conversation", ...]] = ContextVar("governed_memory_conversations", default=())


class Conversation:
    """Get one from `GovernedMemory.conversation`. It may be shared between threads and tasks.

    Every method raises `Denied` when a gate refuses, except `authorize`, which returns the decision.
    """

    def __init__(self, core: Core, caller: Caller) -> None:
        self._core = core
        self._caller = caller
        self.state = State(core, caller)

    @property
    def id(self) -> str:
        return self._caller.conversation

    @property
    def principal(self) -> Principal:
        return self._caller.principal

    @property
    def guard(self) -> Guard:
        """For adapters: the gates for tools, and for text that is stored elsewhere."""
        return Guard(self._core, self._caller)

    @property
    def label(self) -> RatedLabel:
        """The join of all that it has read or observed, as the ledger has it now."""
        with self._call("label") as call, call.snapshot() as operation:
            seen = Taint()
            for conversation in existing_conversations(operation, self._caller).values():
                seen = seen.join(conversation.body.seen)
            return operation.policy.rate(seen.label)

    @property
    def policy(self) -> Policy:
        """The policy in force for the caller's tenant."""
        with self._call("policy") as call, call.snapshot() as operation:
            return operation.policy

    def __enter__(self) -> Self:
        entered.set((*entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        stack = entered.get()
        if self in stack:
            innermost = len(stack) - 1 - stack[::-1].index(self)
            entered.set(stack[:innermost] + stack[innermost + 1 :])

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def write(self, text: str, **options: Unpack[WriteOptions]) -> Record:
        """Store a memory. If it is held for review, the record's `status` says so."""
        return self.write_many([{"text": text}], **options)[0]

    def write_many(self, items: Iterable[Item], **options: Unpack[WriteOptions]) -> builtins.list[Record]:
        """Store texts, or dicts with a "text" and options of their own: all of them, or none."""
        with self._call("write") as call:
            drafts = inputs.each(items, lambda item: inputs.draft(item, options, self._caller.default_source))
            return call.measurement.returning(writes.write(call, self._caller, drafts))

    def preview_write(self, text: str, **options: Unpack[WriteOptions]) -> Record:
        """What `write` would return or raise now. Nothing is stored or put up for review, so it has no id."""
        with self._call("preview_write") as call:
            draft = inputs.draft({"text": text}, options, self._caller.default_source)
            return writes.preview(call, self._caller, draft)

    def search(
        self,
        query: str | None = None,
        k: int = 5,
        *,
        filter: Mapping[str, Any] | None = None,
        namespace: NamespaceTest | None = None,
        audience: Names | None = None,
        min_score: float | None = None,
        offset: int = 0,
        diversity: float = 0.0,
        fetch_k: int = 20,
        vector: Sequence[float] | Vectors | None = None,
        include_untrusted: bool = False,
        renew: bool = False,
        as_of: datetime | date | str | None = None,
        include_history: bool = False,
        trusted_only: bool = False,
        hops: int = 1,
    ) -> Results[Hit]:
        """The `k` best of the records that this conversation may read, by meaning and by keywords.

        Critical slots come before them on the first page, and count towards neither `k` nor `offset`.
        `trusted_only` also withholds unverified records, so that the read leaves the conversation trusted.
        `as_of` searches what was current at that time, and `include_history` past versions too.
        Each of `hops` past the first adds up to `k` records that name what those before them name.
        """
        with self._call("search") as call:
            moment = None if as_of is None else checked_time(as_of, "as_of")
            is_past = checked_flag(include_history, "include_history") or moment is not None
            scope = checked_scope(
                audience,
                namespace,
                filter,
                include_untrusted,
                renew,
                include_history=is_past,
                trusted_only=trusted_only,
            )
            checked_count(checked_count(k, "k", MAX_K) + checked_count(offset, "offset"), "offset + k", MAX_K)
            text = "" if query is None and vector is not None else checked_text(query, "query")
            knobs = (
                checked_fraction(0 if min_score is None else min_score, "min_score"),
                checked_fraction(diversity, "diversity"),
                checked_count(fetch_k, "fetch_k", MAX_K),
            )
            asked = searches.query_for(call, text, vector, k, offset, *knobs, hops=hops)
            finder = (
                searches.PastSearch(call, scope, asked, moment, every_version=include_history)
                if is_past
                else searches.Search(call, scope, asked)
            )
            return call.measurement.returning(finder.run(self._caller))

    def context(
        self,
        query: str,
        max_tokens: int = 1_000,
        *,
        k: int = 10,
        filter: Mapping[str, Any] | None = None,
        namespace: NamespaceTest | None = None,
        audience: Names | None = None,
        min_score: float = searches.RELEVANT,
        count_tokens: Callable[[str], int] | None = None,
        trusted_only: bool = False,
        hops: int = 1,
    ) -> Context:
        """Critical slots, then the best `k` records that fit, as a block for a prompt. Only those are read.

        `count_tokens` runs under the tenant's lock, so it must make no call to the memory.
        """
        with self._call("context") as call:
            scope = checked_scope(audience, namespace, filter, trusted_only=trusted_only)
            budget = searches.Budget(checked_count(max_tokens, "max_tokens"), count_tokens)
            knobs = (checked_count(k, "k", MAX_K), 0, checked_fraction(min_score, "min_score"))
            asked = searches.query_for(call, checked_text(query, "query"), None, *knobs, hops=hops)
            return searches.context(call, self._caller, scope, asked, budget)

    def related(
        self,
        entity: str,
        hops: int = 1,
        *,
        limit: int = 50,
        filter: Mapping[str, Any] | None = None,
        namespace: NamespaceTest | None = None,
        audience: Names | None = None,
        trusted_only: bool = False,
    ) -> Graph:
        """The records that name `entity`, with their entities and relations. Each further hop follows those.

        At most `limit` records are returned, the nearest and newest first, and each counts as read.
        """
        with self._call("related") as call:
            scope = checked_scope(audience, namespace, filter, trusted_only=trusted_only)
            return graphs.related(call, self._caller, scope, graphs.checked_walk(entity, hops, limit))

    @overload
    def mask(self, items: Iterable[Hit | Record]) -> builtins.list[Record]: ...
    @overload
    def mask(self, items: Iterable[str]) -> builtins.list[str]: ...
    def mask(self, items: Iterable[Any]) -> builtins.list[Any]:
        """Records, hits' records or texts, with secrets and account numbers masked, for a model to see."""
        with self._call("mask") as call:
            return scans.mask(call, items, items._policy if isinstance(items, Results) else None)

    def get(
        self,
        id: str | None = None,
        *,
        key: str | None = None,
        namespace: Names | None = None,
        audience: Names | None = None,
        include_untrusted: bool = False,
        renew: bool = False,
        trusted_only: bool = False,
    ) -> Record | None:
        """None if there is no such record, or if it is withheld; `get_many` tells those apart."""
        address = {"id": id, "key": key, "namespace": namespace, "audience": audience}
        return self.get_many(
            [address], include_untrusted=include_untrusted, renew=renew, trusted_only=trusted_only
        )[0]

    def get_many(
        self,
        items: Iterable[Item],
        *,
        include_untrusted: bool = False,
        renew: bool = False,
        trusted_only: bool = False,
    ) -> Results[Record | None]:
        """One result for each id, or dict with a "key" and perhaps a "namespace" and an "audience"."""
        with self._call("get") as call:
            scope = checked_scope(include_untrusted=include_untrusted, renew=renew, trusted_only=trusted_only)
            found = reads.get(call, self._caller, scope, inputs.each(items, inputs.address))
            return call.measurement.returning(found)

    def attest(
        self,
        key: str | None = None,
        *,
        id: str | None = None,
        namespace: Names | None = None,
        audience: Names | None = None,
    ) -> dict[str, Any]:
        """Read a current value, and sign it against the chain's head, as JSON for `verify_statement`.

        Raises `NotFound` if it is absent, held or withheld.
        """
        with self._call("attest") as call:
            address = inputs.address({"id": id, "key": key, "namespace": namespace, "audience": audience})
            return audit.attest(call, self._caller, address)

    def list(
        self,
        *,
        filter: Mapping[str, Any] | None = None,
        namespace: NamespaceTest | None = None,
        audience: Names | None = None,
        limit: int | None = None,
        offset: int = 0,
        newest_first: bool = False,
        include_untrusted: bool = False,
        renew: bool = False,
        trusted_only: bool = False,
    ) -> Results[Record]:
        """The records that this conversation may read, in the order they were written."""
        with self._call("list") as call:
            scope = checked_scope(
                audience, namespace, filter, include_untrusted, renew, trusted_only=trusted_only
            )
            page = checked_page(limit, offset)
            found = reads.listing(call, self._caller, scope, page, newest_first=newest_first)
            return call.measurement.returning(found)

    def namespaces(
        self,
        *,
        namespace: NamespaceTest | None = None,
        audience: Names | None = None,
        depth: int | None = None,
        limit: int | None = None,
        offset: int = 0,
        trusted_only: bool = False,
    ) -> Results[Namespace]:
        """The sorted namespaces of the records that this conversation may read, cut to `depth` segments."""
        with self._call("namespaces") as call:
            depth = None if depth is None else checked_count(depth, "depth")
            scope, page = (
                checked_scope(audience, namespace, trusted_only=trusted_only),
                checked_page(limit, offset),
            )
            return call.measurement.returning(reads.namespaces(call, self._caller, scope, page, depth))

    def history(
        self,
        id: str | None = None,
        *,
        key: str | None = None,
        namespace: Names | None = None,
        audience: Names | None = None,
        include_untrusted: bool = False,
        trusted_only: bool = False,
    ) -> Results[Record]:
        """The versions of a key that this conversation may read, oldest first."""
        with self._call("history") as call:
            address = inputs.address({"id": id, "key": key, "namespace": namespace, "audience": audience})
            scope = checked_scope(
                include_untrusted=include_untrusted, include_history=True, trusted_only=trusted_only
            )
            return call.measurement.returning(reads.history(call, self._caller, scope, address))

    def rollback(
        self,
        id: str | None = None,
        *,
        key: str | None = None,
        version: int | None = None,
        namespace: Names | None = None,
        audience: Names | None = None,
        source: str | None = None,
        include_untrusted: bool = False,
    ) -> Record:
        """Read an earlier version, named by its id or by key and number, and write it as a new one.

        The new version keeps the old one's label, and may be held for review like any write.
        """
        with self._call("rollback") as call:
            address = inputs.address({"id": id, "key": key, "namespace": namespace, "audience": audience})
            if (key is None) != (version is None):
                raise InvalidInput("Give either the id of a version, or key= and version=.")
            number = None if version is None else checked_count(version, "version")
            scope = checked_scope(include_untrusted=include_untrusted, include_history=True)
            draft = writes.rollback_draft(call, self._caller, scope, address, number, self._source(source))
            return call.measurement.returning(writes.write(call, self._caller, [draft]))[0]

    def delete(
        self,
        id: str | None = None,
        *,
        key: str | None = None,
        namespace: Names | None = None,
        audience: Names | None = None,
        source: str | None = None,
        hold: bool = False,
    ) -> Decision:
        """Retract a record, keeping its history. The decision says whether that is held for review.

        `hold` puts it up for review although no gate objects.
        """
        address = {"id": id, "key": key, "namespace": namespace, "audience": audience}
        return self.delete_many([address], source=source, hold=hold)[0]

    def delete_many(
        self, items: Iterable[Item], *, source: str | None = None, hold: bool = False
    ) -> builtins.list[Decision]:
        """Items are addressed as in `get_many`."""
        return self._remove(items, ReviewKind.DELETE, source, hold=hold)

    def delete_by_ref(
        self,
        ref: str,
        *,
        namespace: Names | None = None,
        audience: Names | None = None,
        source: str | None = None,
    ) -> builtins.list[Decision]:
        """Retract what was written with this `ref`, as before crawling a page again."""
        with self._call("delete") as call:
            where = (
                checked_name(ref, "ref"),
                checked_readers(audience),
                checked_names(namespace, "namespace"),
            )
            return versions.remove_by_ref(call, self._caller, *where, self._source(source))

    def purge(
        self,
        id: str | None = None,
        *,
        key: str | None = None,
        namespace: Names | None = None,
        audience: Names | None = None,
        source: str | None = None,
    ) -> Decision:
        """Destroy a record with all the versions of its key."""
        address = {"id": id, "key": key, "namespace": namespace, "audience": audience}
        return self._remove([address], ReviewKind.PURGE, source)[0]

    def observe(
        self,
        source: str | None = None,
        *,
        ref: str | None = None,
        tool: str | None = None,
        text: str | None = None,
        result: object = None,
        vouch: bool = True,
    ) -> RatedLabel:
        """Note that text from `source`, or the output of `tool`, entered the model's context.

        `result` is what a tool returned, as a text or JSON-like data. It is scanned, and its values are kept
        with the conversation, where they can vouch for an action's arguments. So are those of `text`, except
        that a tool's `text`, such as an error, vouches for nothing. Nor does anything with `vouch=False`.
        Returns the conversation's label.
        """
        with self._call("observe") as call:
            if source is None and tool is None:
                raise InvalidInput('observe needs a source, such as "email", or tool= with a tool\'s name.')
            vouch = checked_flag(vouch, "vouch") and (tool is None or text is None)
            if text is not None and result is not None:
                raise InvalidInput("Give observe either a text or a result, not both.")
            content = observations.checked_result(result) if text is None else checked_string(text, "text")
            names = (optional_name(source, "source"), optional_name(tool, "tool"), optional_name(ref, "ref"))
            return observations.observe(call, self._caller, *names, content, vouch=vouch)

    def authorize(self, action: str, arguments: Mapping[str, Any] | None = None) -> Decision:
        """Whether the action may run now. Allowing it spends the approval or allowance that it needed."""
        return actions.authorize(self._core, self._caller, actions.request(action, arguments))

    awrite = async_twin(write)
    awrite_many = async_twin(write_many)
    apreview_write = async_twin(preview_write)
    asearch = async_twin(search)
    acontext = async_twin(context)
    arelated = async_twin(related)
    amask = async_twin(mask)
    aget = async_twin(get)
    aget_many = async_twin(get_many)
    aattest = async_twin(attest)
    alist = async_twin(list)
    anamespaces = async_twin(namespaces)
    ahistory = async_twin(history)
    arollback = async_twin(rollback)
    adelete = async_twin(delete)
    adelete_many = async_twin(delete_many)
    adelete_by_ref = async_twin(delete_by_ref)
    apurge = async_twin(purge)
    aobserve = async_twin(observe)
    aauthorize = async_twin(authorize)

    def _call(self, name: str) -> AbstractContextManager[Call]:
        return begin_call(self._core, self._caller, name)

    def _list_with_shadowed(self, **selection: Any) -> Results[Record]:
        """For `facts`: as `list`, but this conversation's own held changes do not hide what is current."""
        with self._call("list") as call:
            scope = replace(checked_scope(**selection), include_shadowed=True)
            found = reads.listing(call, self._caller, scope, slice(0, None), newest_first=False)
            return call.measurement.returning(found)

    def _source(self, source: str | None) -> str:
        return optional_name(source, "source") or self._caller.default_source

    def _remove(
        self, items: Iterable[Item], kind: ReviewKind, source: str | None, *, hold: bool = False
    ) -> builtins.list[Decision]:
        with self._call(kind.value) as call:
            addresses = inputs.each(items, inputs.address)
            return versions.remove(
                call, self._caller, addresses, kind, self._source(source), hold=checked_flag(hold, "hold")
            )
