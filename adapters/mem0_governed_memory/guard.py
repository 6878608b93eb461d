"""`guard_client`: gates around a Mem0 whose data stays where it is."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from governed_memory import Conversation, Denied, GovernedMemory, InvalidInput, Trust
from governed_memory.adapting import PrincipalSource, strings_in
from mem0_governed_memory.add import read_messages
from mem0_governed_memory.scopes import (
    Callers,
    Scope,
    UnknownMemory,
    checked_mapping,
    required_scope,
    scope_of,
)


def guard_client(
    inner: Any,
    memory: GovernedMemory,
    *,
    source: str = "import",
    tenant: str | None = None,
    principal: PrincipalSource | None = None,
) -> "GuardedClient":
    """Wrap a `mem0.Memory` or `mem0.MemoryClient`. What it returns counts as `source`, at best unverified."""
    if not hasattr(inner, "add") or inspect.iscoroutinefunction(inner.add):
        raise InvalidInput(f"guard_client takes a mem0.Memory or MemoryClient, not {type(inner).__name__}.")
    return GuardedClient(inner, Callers(memory, tenant, principal), source)


class GuardedClient:
    """A Mem0 client with only the methods that can be gated. Their arguments reach it unchanged."""

    def __init__(self, inner: Any, callers: Callers, source: str) -> None:
        self._inner = inner
        self._callers = callers
        self._source = source

    def add(self, messages: object, *args: Any, source: str | None = None, **kwargs: Any) -> Any:
        """Add messages from `source`, or raise `Denied` if a governed memory would not recall them."""
        scope = _scope(args, kwargs)
        chat = self._callers.conversation(scope)
        tools = {f"tool:{message.tool}" for message in read_messages(messages) if message.tool}
        _admit(chat, [messages, *map(_options, args), kwargs], {source or "agent", *tools}, scope)
        _authorize(chat, "add")
        return self._inner.add(messages, *args, **kwargs)

    def search(self, query: str, *args: Any, **kwargs: Any) -> Any:
        return self._read(partial(self._inner.search, query), args, kwargs)

    def get_all(self, *args: Any, **kwargs: Any) -> Any:
        return self._read(self._inner.get_all, args, kwargs)

    def get(self, memory_id: str) -> Any:
        item = self._inner.get(memory_id)
        return next(iter(self._screened(self._holder(item), [item] if item else [])), None)

    def history(self, memory_id: str) -> Any:
        item = self._inner.get(memory_id)
        chat = self._holder(item)
        # A deleted memory no longer says whose it was.
        is_theirs = _may_see(chat, item) if item else self._callers.known() is None
        return self._screened(chat, self._inner.history(memory_id) if is_theirs else [])

    def update(self, memory_id: str, *args: Any, source: str | None = None, **kwargs: Any) -> Any:
        chat = self._changer(memory_id)
        _admit(chat, [*map(_options, args), kwargs], {source or "agent"})
        _authorize(chat, "update")
        return self._inner.update(memory_id, *args, **kwargs)

    def delete(self, memory_id: str, **kwargs: Any) -> Any:
        chat = self._changer(memory_id)
        _admit(chat, [], {"agent"})
        _authorize(chat, "delete")
        return self._inner.delete(memory_id, **kwargs)

    def delete_all(
        self,
        user_id: str | None = None,
        agent_id: str | None = None,
        run_id: str | None = None,
        **others: Any,
    ) -> Any:
        # The filters of a delete are not checked against the caller, so only plain ids get through.
        if others:
            raise InvalidInput("delete_all takes only user_id, agent_id and run_id.")
        scope = required_scope({"user_id": user_id, "agent_id": agent_id, "run_id": run_id})
        chat = self._callers.conversation(scope)
        if self._callers.known() and user_id is None:
            raise InvalidInput("Give user_id too: without it, Mem0 would delete other users' memories.")
        _admit(chat, [], {"agent"})
        _authorize(chat, "delete_all")
        return self._inner.delete_all(**scope.ids)

    def _read(self, method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        scope = _scope(args, kwargs)
        chat = self._callers.conversation(scope)
        found = self._screened(chat, method(*args, **kwargs))
        if not (found.get("results") if isinstance(found, Mapping) else found):
            self._callers.warn_of_empty_read(scope)
        return found

    def _holder(self, item: Mapping[str, Any] | None) -> Conversation:
        owner = scope_of(item or {})._replace(run_id=None)
        return self._callers.conversation(Scope() if self._callers.known() else owner)

    def _changer(self, memory_id: str) -> Conversation:
        item = self._inner.get(memory_id)
        chat = self._holder(item)
        if not item or not _may_see(chat, item):
            raise UnknownMemory
        return chat

    def _screened(self, chat: Conversation, found: Any) -> Any:
        if isinstance(found, Mapping):
            # Graph relations are text too.
            lists = [name for name in ("results", "relations") if found.get(name) is not None]
            return {**found, **{name: self._screened(chat, list(found[name])) for name in lists}}
        items = [item for item in found if _may_see(chat, item)]
        decisions = chat.guard.screen(map(_text_in, items), source=self._source)
        if any(decisions) and chat.policy.trust_in_origin(self._source) is Trust.TRUSTED:
            # Mem0 keeps no labels, and `add` lets unverified text in.
            chat.observe("unguarded")
        return [item for item, decision in zip(items, decisions, strict=True) if decision.allowed]


def _scope(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Scope:
    given = [checked_mapping(_options(each), "options") for each in (*args, kwargs.get("options"), kwargs)]
    filters = [checked_mapping(each.get("filters"), "filters") for each in given]
    return required_scope(*given, *filters)


def _admit(chat: Conversation, content: object, sources: set[str], scope: Scope | None = None) -> None:
    """Raise `Denied` unless the content may go to a store that keeps no labels."""
    # An id is often an e-mail address, and is no part of what is said.
    text = "\n".join(said for said in strings_in(content, _options) if said not in (scope or ()))
    if not (decision := chat.guard.screen_write(text, source=sorted(sources))):
        raise Denied(decision)


def _authorize(chat: Conversation, operation: str) -> None:
    """Pass the change through the action gate, which audits it and applies the policy."""
    if not (decision := chat.authorize(f"mem0.{operation}")):
        raise Denied(decision)


def _may_see(chat: Conversation, item: Mapping[str, Any]) -> bool:
    return item.get("user_id") in (None, chat.principal.user)


def _options(value: Any) -> Any:
    return value.model_dump(exclude_unset=True) if hasattr(value, "model_dump") else value


def _text_in(value: object) -> str:
    return "\n".join(strings_in(value, _options))
