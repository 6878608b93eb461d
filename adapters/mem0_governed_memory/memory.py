"""`Memory` and `AsyncMemory`: Mem0's methods, in the call styles of both 1.x and 2.x."""

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import date
from functools import wraps
from types import EllipsisType
from typing import Any, Concatenate, NoReturn, ParamSpec, Self, TypeVar

from governed_memory import Decision, GovernedMemory, InvalidInput
from governed_memory.adapting import MAX_K, PrincipalSource, in_thread
from mem0_governed_memory import _compat
from mem0_governed_memory.add import Addition, read_messages
from mem0_governed_memory.config import read_config
from mem0_governed_memory.earlier import EarlierMessages
from mem0_governed_memory.edit import destroy, locate
from mem0_governed_memory.records import (
    Directory,
    Item,
    as_history,
    as_note,
    callers_metadata,
    confirmation,
    end_of,
    time_of_creation,
)
from mem0_governed_memory.scopes import NO_SCOPE, Callers, Scope, UnknownMemory, required_scope, scope_of
from mem0_governed_memory.search import as_items, count_of, selection_of

_PROCEDURAL = "procedural_memory"
P = ParamSpec("P")
R = TypeVar("R")


class Memory:
    """A stand-in for `mem0.Memory`. One object serves any number of users and threads.

    Args:
        config: A Mem0 config, whose `governance` section may give a location, a policy and a tenant.
        memory: An open memory, which `close` leaves open. Without it the config's is opened.
        tenant: The only tenant to serve. The default is the caller's, else "default".
        llm: For `infer=True`: a Mem0 provider, a LangChain or LlamaIndex model, or a function.
        principal: Who calls when neither `with chat:` nor a running framework says. Without it that is
            the call's `user_id`, with no purpose.
        reconcile: Whether `add` also updates and deletes facts. The default is the config's, else False.
    """

    def __init__(
        self,
        config: object = None,
        *,
        memory: GovernedMemory | None = None,
        tenant: str | None = None,
        llm: object = None,
        principal: PrincipalSource | None = None,
        reconcile: bool | None = None,
    ) -> None:
        settings = read_config(config)
        if memory is not None:
            settings.refuse_storage_settings()
        self._reconciles = settings.reconciles(reconcile)
        self.llm = settings.llm() if llm is None else llm
        tenant = settings.governance.get("tenant") if tenant is None else tenant
        self.memory = settings.open(tenant or "default") if memory is None else memory
        self._owns_memory = memory is None
        self._instructions = settings.instructions
        self._callers = Callers(self.memory, tenant, principal)
        self._directory = Directory(self.memory)
        self._earlier = EarlierMessages()

    @classmethod
    def from_config(cls, config_dict: Mapping[str, Any]) -> Self:
        return cls(config_dict)

    def add(
        self,
        messages: object,
        *,
        user_id: str | None = None,
        agent_id: str | None = None,
        run_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        timestamp: None = None,
        expiration_date: date | str | None = None,
        infer: bool = True,
        memory_type: str | None = None,
        prompt: str | None = None,
        llm: object = None,
        source: str | None = None,
        purposes: Iterable[str] | None = None,
    ) -> Item:
        """Store the facts in `messages` or, with `infer=False`, the messages themselves.

        What is held, refused or stored as untrusted is listed under the result's key "governance".
        """
        _refuse(timestamp=timestamp)
        if not any(scope := scope_of({"user_id": user_id, "agent_id": agent_id, "run_id": run_id})):
            raise _compat.validation_error("VALIDATION_001", NO_SCOPE)
        if memory_type not in (None, _PROCEDURAL):
            raise _compat.validation_error("VALIDATION_002", f'memory_type must be "{_PROCEDURAL}" or None.')
        is_procedure = memory_type is not None and agent_id is not None
        given = callers_metadata(metadata)
        # As in Mem0, these two in the metadata are the memory's own fields.
        created_at, expires = given.pop("created_at", None), given.pop("expiration_date", None)
        addition = Addition(
            messages=[message for message in read_messages(messages) if not message.is_instruction],
            metadata=given | ({"memory_type": _PROCEDURAL} if is_procedure else {}),
            created_at=time_of_creation(created_at),
            expires=end_of(expires or None if expiration_date is None else expiration_date),
            source=source,
            purposes=None if purposes is None else (purposes,) if isinstance(purposes, str) else (*purposes,),
            scope=scope,
            chat=self._callers.conversation(scope),
            callers=self._callers,
            directory=self._directory,
            earlier=self._earlier,
        )
        if not (infer or is_procedure):
            return addition.verbatim()
        model = self._model() if llm is None else llm
        if is_procedure:
            return addition.procedure(model, prompt)
        infer_from = addition.reconciled if self._reconciles else addition.facts
        return infer_from(model, prompt or self._instructions)

    def search(
        self,
        /,
        query: str,
        *,
        top_k: int | None = None,
        filters: Mapping[str, Any] | None = None,
        threshold: float | None = None,
        rerank: bool = False,
        explain: bool = False,
        reference_date: None = None,
        show_expired: bool = False,
        limit: int | None = None,
        trusted_only: bool = False,
        hops: int = 1,
        **ids: str | None,
    ) -> Item:
        """Return the best matches. `ids` are `user_id`, `agent_id` and `run_id`; `rerank` does nothing."""
        _refuse(reference_date=reference_date, show_expired=show_expired or None)
        if threshold is not None and not (isinstance(threshold, int | float) and 0 <= threshold <= 1):
            raise InvalidInput("threshold must be a number from 0 to 1.")
        count = min(count_of(top_k, limit), MAX_K)
        scope, selection = selection_of(filters, ids)
        chat = self._callers.conversation(scope)
        hits = chat.search(
            query, count, min_score=threshold, trusted_only=trusted_only, hops=hops, **selection
        )
        if not hits:
            self._callers.warn_of_empty_read(scope)
        items = as_items(self._directory, chat, [hit.record for hit in hits])
        for item, hit in zip(items, hits, strict=True):
            item["score"] = hit.score
            if explain:
                item["score_details"] = {"final_score": hit.score, "threshold": threshold}
        stated = [hit.record for hit in hits if hit.record.relations]
        stated = stated and chat.mask(stated)
        relations = [
            {"source": subject, "relationship": predicate, "destination": object}
            for subject, predicate, object in dict.fromkeys(each for one in stated for each in one.relations)
        ]
        return {"results": items} | ({"relations": relations} if relations else {})

    def get_all(
        self,
        /,
        *,
        filters: Mapping[str, Any] | None = None,
        top_k: int | None = None,
        show_expired: bool = False,
        limit: int | None = None,
        trusted_only: bool = False,
        **ids: str | None,
    ) -> Item:
        """List memories, oldest first. `ids` are `user_id`, `agent_id` and `run_id`."""
        _refuse(show_expired=show_expired or None)
        count = count_of(top_k, limit)
        scope, selection = selection_of(filters, ids)
        chat = self._callers.conversation(scope)
        if not (records := chat.list(limit=count, trusted_only=trusted_only, **selection)):
            self._callers.warn_of_empty_read(scope)
        return {"results": as_items(self._directory, chat, records)}

    def get(self, memory_id: str) -> Item | None:
        handle = locate(self._callers, self._directory, memory_id)
        if handle is None or (record := handle.current()) is None:
            return None
        return {**as_items(self._directory, handle.chat, [record])[0], "id": memory_id, "score": None}

    def update(
        self,
        memory_id: str,
        text: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        expiration_date: date | str | EllipsisType | None = ...,
        data: str | None = None,
        *,
        source: str | None = None,
    ) -> Item:
        """Supersede a memory, keeping its id and its history. `data` is the older name of `text`."""
        text = data if text is None else text
        if text is None and metadata is None and expiration_date is ...:
            raise InvalidInput("Give at least one of text, metadata and expiration_date.")
        changes = callers_metadata(metadata)
        changes.pop("created_at", None)  # As in Mem0, an update keeps it.
        expires = changes.pop("expiration_date", ...)
        expires = expires if expiration_date is ... else expiration_date
        options = {"source": source, **({} if expires is ... else {"expires": end_of(expires)})}
        if (handle := locate(self._callers, self._directory, memory_id)) is None:
            raise UnknownMemory
        decisions = handle.update(text, changes, options)
        return confirmation("Memory updated successfully!", _notes(memory_id, decisions))

    def delete(self, memory_id: str) -> Item:
        """Retract a memory, keeping its history."""
        if (handle := locate(self._callers, self._directory, memory_id)) is None:
            raise UnknownMemory
        return confirmation("Memory deleted successfully!", _notes(memory_id, handle.delete()))

    def history(self, memory_id: str) -> list[Item]:
        handle = locate(self._callers, self._directory, memory_id)
        return as_history(memory_id, handle.versions() if handle else [])

    def delete_all(
        self, user_id: str | None = None, agent_id: str | None = None, run_id: str | None = None
    ) -> Item:
        """Destroy what Mem0 stored in the scope, with its history.

        Other adapters' records stay, and the result's key "remaining" counts them.
        """
        scope = required_scope({"user_id": user_id, "agent_id": agent_id, "run_id": run_id})
        self._earlier.forget_within(scope)
        return _destroyed(*destroy(self._callers, self._directory, scope))

    def reset(self) -> Item | None:
        """Destroy all that Mem0 stored in this tenant or, if the caller is known, in their spaces.

        Returns None, unless something remains or is held for review. Then the result is as `delete_all`'s.
        """
        self._earlier.forget_within(Scope())
        notes, remaining = destroy(self._callers, self._directory, Scope())
        return _destroyed(notes, remaining) if notes or remaining else None

    def chat(self, query: str) -> NoReturn:
        raise NotImplementedError("Mem0 has no chat function either.")

    def close(self) -> None:
        if self._owns_memory:
            self.memory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _model(self) -> object:
        """Return the given model or, in a memory opened from a Mem0 config, Mem0's default."""
        if self.llm is None and self._owns_memory:
            self.llm = _compat.default_llm()
        if self.llm is None:
            raise InvalidInput(
                "Extracting facts needs a model. Give Memory llm=, or add with infer=False. "
                "Without memory=, setting OPENAI_API_KEY gives Mem0's default model."
            )
        return self.llm


def _refuse(**unsupported: object) -> None:
    for name, value in unsupported.items():
        if value is not None:
            raise InvalidInput(f"{name} is not supported. Leave it out.")


def _notes(memory_id: str, decisions: Sequence[Decision]) -> list[Item]:
    return [as_note(memory_id, decision) for decision in decisions if not decision.allowed]


def _destroyed(notes: list[Item], remaining: int) -> Item:
    result = confirmation("Memories deleted successfully!", notes)
    if remaining:
        result["message"] += f" Other records remain: {remaining:,}. An erasure removes all."
        result["remaining"] = remaining
    return result


def _awaitable(
    method: Callable[Concatenate[Memory, P], R],
) -> Callable[Concatenate["AsyncMemory", P], Coroutine[Any, Any, R]]:
    """Make a method of `AsyncMemory` from `Memory`'s."""

    @wraps(method)
    async def call(self: "AsyncMemory", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await in_thread(method, self._sync, *args, **kwargs)

    return call


class AsyncMemory:
    """A stand-in for `mem0.AsyncMemory`, with the arguments of `Memory`."""

    def __init__(
        self,
        config: object = None,
        *,
        memory: GovernedMemory | None = None,
        tenant: str | None = None,
        llm: object = None,
        principal: PrincipalSource | None = None,
        reconcile: bool | None = None,
    ) -> None:
        self._sync = Memory(
            config, memory=memory, tenant=tenant, llm=llm, principal=principal, reconcile=reconcile
        )
        self.memory = self._sync.memory

    @classmethod
    def from_config(cls, config_dict: Mapping[str, Any]) -> Self:
        return cls(config_dict)

    add = _awaitable(Memory.add)
    search = _awaitable(Memory.search)
    get_all = _awaitable(Memory.get_all)
    get = _awaitable(Memory.get)
    update = _awaitable(Memory.update)
    delete = _awaitable(Memory.delete)
    history = _awaitable(Memory.history)
    delete_all = _awaitable(Memory.delete_all)
    reset = _awaitable(Memory.reset)
    chat = _awaitable(Memory.chat)

    def close(self) -> None:
        self._sync.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.close)
