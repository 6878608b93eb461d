"""From Mem0's ids to a principal and a conversation."""

import json
import logging
from contextvars import Context
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256

from governed_memory import Conversation, Denied, GovernedMemory, IdentityError, Principal, Rule
from governed_memory.adapting import PrincipalSource, checked_memory
from mem0_governed_memory.scopes import OWN, Scope

logger = logging.getLogger("governed_memory")

_ADAPTER = "mem0"
_REMEMBERED_RUNS = 4_096
# The names of stand-ins hold a space, which no user_id does.
_NOBODY = Principal("mem0 nobody")
_NAME_A_USER = (
    "A Mem0 read that names no user found nothing. Unlike in Mem0, agent_id and run_id do not reach across "
    "users, so what was added with a user_id is not looked at. Add user_id to the filters."
)


class Callers:
    def __init__(self, memory: GovernedMemory, tenant: str | None, principal: PrincipalSource | None) -> None:
        self.memory = checked_memory(memory)
        self._stated_tenant = tenant
        self._principal = principal
        self._nobody = _NOBODY if tenant is None else replace(_NOBODY, tenant=tenant)
        self._thread = lru_cache(_REMEMBERED_RUNS)(self._claim_thread)
        self._earlier_threads = lru_cache(_REMEMBERED_RUNS)(self.memory.conversations)
        self._has_warned = False

    @property
    def tenant(self) -> str:
        """The tenant of calls that have no known caller."""
        return self._nobody.tenant

    def known(self) -> Principal | None:
        """The caller that `with chat:`, the running framework or `principal=` names."""
        principal = self.memory.current_conversation(self._principal or self._nobody).principal
        if self._stated_tenant not in (None, principal.tenant):
            raise IdentityError("The caller belongs to a tenant other than this Memory's.")
        return None if principal is self._nobody else principal

    def conversation(self, scope: Scope, *, purpose: str | None = None) -> Conversation:
        """The running conversation, or one of the scope's own. `purpose` is only for the latter."""
        source: PrincipalSource | None = self._principal
        if known := self.known():
            if isinstance(source, Principal) and source.agent is None:
                source = replace(source, agent=scope.agent_id)
        else:
            source = Principal(user_for(scope), tenant=self.tenant, agent=scope.agent_id, purpose=purpose)
        source = source or known
        chat = self.memory.current_conversation(source, user=scope.user_id, adapter=_ADAPTER)
        if scope.run_id is None:
            return chat
        _ = chat.label  # Raises in an erased run, whose user the claim would store again.
        if known or scope.user_id:
            thread = self._thread(chat.principal, scope.run_id)
        else:
            thread = self._stand_ins_thread(chat.principal, scope.run_id)
        return self.memory.current_conversation(source, thread=thread, adapter=_ADAPTER)

    def aside(self, chat: Conversation, *, purpose: str | None = None) -> Conversation:
        """For reads that no model sees, which should not taint `chat`. A known caller keeps their purpose."""
        principal = chat.principal
        if purpose is not None and not self.known():
            principal = replace(principal, purpose=purpose)
        # In an empty context, or it would be nested in whichever run is under way.
        return Context().run(self.memory.conversation, principal)

    def with_purpose(self, chat: Conversation, purpose: str | None, source: str | None) -> Conversation:
        """Return `chat` or, for an unknown caller, one for `purpose` whose writes have the same origins."""
        if purpose == chat.principal.purpose or self.known() or (label := chat.label).flagged:
            return chat
        other = self.aside(chat, purpose=purpose)
        for origin in sorted({*label.origins, source or "unguarded"}):
            other.observe(origin)
        return other

    def removal_source(self) -> str | None:
        """Return the source of a delete: outside any run or `with chat:`, it is the application's own."""
        return None if self.memory.running_conversation(self._principal or self._nobody) else "system"

    def found_nothing(self, scope: Scope) -> None:
        """Log the likely cause, once. It does not look whether some user has such memories."""
        if scope.user_id or self._has_warned or (scope.audience == OWN and self.known()):
            return
        self._has_warned = True
        logger.warning(_NAME_A_USER)

    def _stand_ins_thread(self, principal: Principal, run_id: str) -> str:
        """The run's id is left to a real user, unless this stand-in has a label under it already."""
        return run_id if run_id in self._earlier_threads(principal) else _private_thread(principal, run_id)

    def _claim_thread(self, principal: Principal, run_id: str) -> str:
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
    if scope.user_id:
        return scope.user_id
    if scope.agent_id:
        return f"mem0 agent {scope.agent_id}"
    return f"mem0 run {scope.run_id}" if scope.run_id else _NOBODY.user
