"""Mem0's `user_id`, `agent_id` and `run_id`, and the principal and conversation that they stand for."""

import json
import logging
from collections.abc import Mapping
from contextvars import Context
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple
from uuid import UUID

from governed_memory import (
    Conversation,
    Denied,
    GovernedMemory,
    IdentityError,
    InvalidInput,
    NotFound,
    Principal,
    Rule,
)
from governed_memory.adapting import PrincipalSource, checked_memory

OWN = "user"
NO_SCOPE = "Give at least one of user_id, agent_id and run_id."
logger = logging.getLogger("governed_memory")
_ADAPTER = "mem0"
_REMEMBERED_RUNS = 4_096
# The names of stand-ins hold a space, which no user_id does.
_NOBODY = Principal("mem0 nobody")
_NAME_A_USER = (
    "A Mem0 read that names no user found nothing. Unlike in Mem0, agent_id and run_id do not reach across "
    "users, so what was added with a user_id is not looked at. Add user_id to the filters."
)


class UnknownMemory(NotFound, ValueError):
    """No memory has that id. It is also a `ValueError`, which is what Mem0 raises."""

    def __init__(self, message: str = "No memory with that id is within the caller's reach.") -> None:
        super().__init__(message)


def safe_name(key: object) -> str:
    """Quote a key for an error message, unless it may be a user's text."""
    return repr(key) if isinstance(key, str) and key.isidentifier() and len(key) < 40 else "of that name"


class Scope(NamedTuple):
    """The ids that say whose memories a call is about."""

    user_id: str | None = None
    agent_id: str | None = None
    run_id: str | None = None

    @property
    def ids(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    @property
    def audience(self) -> str:
        return f"agent:{self.agent_id}" if self.agent_id and not self.user_id else OWN

    @property
    def space(self) -> "Scope":
        """The user's whole space, or else the agent's. It is empty for a run alone."""
        return Scope(self.user_id) if self.user_id else Scope(agent_id=self.agent_id)

    @property
    def is_whole_space(self) -> bool:
        """Whether it is a user or an agent alone, which includes other adapters' records."""
        return len(self.ids) == 1 and not self.run_id


def scope_of(*places: Mapping[str, Any]) -> Scope:
    """Collect the ids that arguments and filters name, at the top or in an AND list. They must agree."""
    ids: dict[str, str] = {}
    for place in places:
        conjuncts = place.get("AND")
        for part in (place, *(conjuncts if isinstance(conjuncts, list | tuple) else ())):
            for name in Scope._fields:
                if isinstance(part, Mapping) and part.get(name) is not None:
                    value = _checked_id(part[name], name)
                    if ids.setdefault(name, value) != value:
                        raise InvalidInput(f"The call gives two different values for {name}.")
    return Scope(**ids)


def only_narrows(name: str, operand: object) -> bool:
    """Whether a condition, such as {"in": [...]}, filters within a scope and does not name one."""
    return name != "user_id" and isinstance(operand, Mapping) and operand.keys() != {"eq"}


def without_conditions(filters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of a read's filters that may name its scope."""
    kept = {name: operand for name, operand in filters.items() if not only_narrows(name, operand)}
    if isinstance(conjuncts := filters.get("AND"), list | tuple):
        kept["AND"] = [
            {name: operand for name, operand in part.items() if not only_narrows(name, operand)}
            for part in conjuncts
            if isinstance(part, Mapping)
        ]
    return kept


def required_scope(*places: Mapping[str, Any]) -> Scope:
    if not any(scope := scope_of(*places)):
        raise InvalidInput(NO_SCOPE)
    return scope


def checked_mapping(value: object, argument: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise InvalidInput(f"{argument} must be a dict, not {type(value).__name__}.")
    return value or {}


def _checked_id(value: object, name: str) -> str:
    if isinstance(value, Mapping) and value.keys() == {"eq"}:
        value = value["eq"]
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise InvalidInput(f"{name} must be one id, not {type(value).__name__}.")
    words = str(value).split()
    if len(words) != 1:
        raise InvalidInput(f"{name} cannot be empty or contain whitespace.")
    if words == ["*"]:
        raise InvalidInput(f'{name} cannot be the wildcard "*". Name one.')
    return words[0]


class Callers:
    """Chooses the principal and the conversation for each call."""

    def __init__(self, memory: GovernedMemory, tenant: str | None, principal: PrincipalSource | None) -> None:
        self.memory = checked_memory(memory)
        self._stated_tenant = tenant
        self._principal = principal
        self._nobody = _NOBODY if tenant is None else replace(_NOBODY, tenant=tenant)
        self._thread = lru_cache(_REMEMBERED_RUNS)(self._claim_thread)
        self._has_warned = False

    @property
    def tenant(self) -> str:
        """The tenant of calls that have no known caller."""
        return self._nobody.tenant

    def known(self) -> Principal | None:
        """Return the caller that `with chat:`, the running framework or `principal=` names, if any."""
        principal = self.memory.current_conversation(self._principal or self._nobody).principal
        if self._stated_tenant not in (None, principal.tenant):
            raise IdentityError("The caller belongs to a tenant other than this Memory's.")
        return None if principal is self._nobody else principal

    def conversation(
        self, scope: Scope, *, purpose: str | None = None, roles: tuple[str, ...] = ()
    ) -> Conversation:
        """Return the running conversation, or else one of the scope's own with `purpose` and `roles`."""
        source: PrincipalSource | None = self._principal
        if known := self.known():
            if isinstance(source, Principal) and source.agent is None:
                source = replace(source, agent=scope.agent_id)
        else:
            source = Principal(
                user_for(scope), tenant=self.tenant, agent=scope.agent_id, purpose=purpose, roles=roles
            )
        source = source or known
        chat = self.memory.current_conversation(source, user=scope.user_id, adapter=_ADAPTER)
        if scope.run_id is None:
            return chat
        _ = chat.label  # Raises in an erased run, whose user the claim would store again.
        if known or scope.user_id:
            thread = self._thread(chat.principal, scope.run_id)
        else:
            # A stand-in leaves the run_id free for a real user.
            thread = _private_thread(chat.principal, scope.run_id)
        return self.memory.current_conversation(source, thread=thread, adapter=_ADAPTER)

    def side_conversation(self, chat: Conversation, *, purpose: str | None = None) -> Conversation:
        """Start a separate conversation, for reads that no model sees and that must not taint `chat`."""
        principal = chat.principal
        if purpose is not None and not self.known():
            principal = replace(principal, purpose=purpose)
        # In an empty context, or it would be nested in whichever run is under way.
        return Context().run(self.memory.conversation, principal)

    def with_purpose(self, chat: Conversation, purpose: str | None, source: str | None) -> Conversation:
        """Return `chat` or, for an unknown caller, one for `purpose` whose writes have the same origins."""
        if purpose == chat.principal.purpose or self.known() or (label := chat.label).flagged:
            return chat
        other = self.side_conversation(chat, purpose=purpose)
        for origin in sorted({*label.origins, source or "unguarded"}):
            other.observe(origin)
        return other

    def is_running(self) -> bool:
        """Whether the call is made inside a run or `with chat:`."""
        return self.memory.running_conversation(self._principal or self._nobody) is not None

    def removal_source(self) -> str | None:
        """Return the source of a delete: outside any run or `with chat:`, it is the application's own."""
        return None if self.is_running() else "system"

    def warn_of_empty_read(self, scope: Scope) -> None:
        """Warn, once, that a read with no `user_id` does not reach users' memories."""
        if scope.user_id or self._has_warned or (scope.audience == OWN and self.known()):
            return
        self._has_warned = True
        logger.warning(_NAME_A_USER)

    def _claim_thread(self, principal: Principal, run_id: str) -> str:
        """Return the id of a user's conversation for a run: the `run_id` itself, if that is free."""
        try:
            return self.memory.conversation(principal, id=run_id).id
        except Denied as denied:
            if denied.decision.rule is not Rule.CONVERSATION_OWNER:
                raise
        # Mem0 lets users share a run_id, but a conversation has one user and one purpose.
        return _private_thread(principal, run_id)


def _private_thread(principal: Principal, run_id: str) -> str:
    return "mem0:" + sha256(json.dumps([run_id, principal.user, principal.purpose]).encode()).hexdigest()


def user_for(scope: Scope) -> str:
    """Return the scope's user or, if it has none, the name of a stand-in."""
    if scope.user_id:
        return scope.user_id
    if scope.agent_id:
        return f"mem0 agent {scope.agent_id}"
    return f"mem0 run {scope.run_id}" if scope.run_id else _NOBODY.user
