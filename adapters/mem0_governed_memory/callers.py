"""From Mem0's ids to a principal and a conversation."""

import json
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256

from governed_memory import Conversation, Denied, GovernedMemory, IdentityError, InvalidInput, Principal, Rule
from governed_memory.adapting import PrincipalSource
from mem0_governed_memory.scopes import Scope

_ADAPTER = "mem0"
_REMEMBERED_RUNS = 4_096
# The names of stand-ins hold a space, which no user_id does.
_NOBODY = Principal("mem0 nobody")


class Callers:
    def __init__(self, memory: GovernedMemory, tenant: str | None, principal: PrincipalSource | None) -> None:
        if not isinstance(memory, GovernedMemory):
            raise InvalidInput(f"memory must be a GovernedMemory, not {type(memory).__name__}.")
        self.memory = memory
        self._stated_tenant = tenant
        self._principal = principal
        self._nobody = _NOBODY if tenant is None else replace(_NOBODY, tenant=tenant)
        self._thread = lru_cache(_REMEMBERED_RUNS)(self._claim_thread)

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
        thread = self._thread(chat.principal, scope.run_id)
        return self.memory.current_conversation(source, thread=thread, adapter=_ADAPTER)

    def aside(self, chat: Conversation) -> Conversation:
        """For reads that no model sees, which should not taint `chat`."""
        return self.memory.conversation(chat.principal)

    def _claim_thread(self, principal: Principal, run_id: str) -> str:
        try:
            return self.memory.conversation(principal, id=run_id).id
        except Denied as denied:
            if denied.decision.rule is not Rule.CONVERSATION_OWNER:
                raise
        # Mem0 lets users share a run_id, but a conversation has one user and one purpose.
        return "mem0:" + sha256(json.dumps([run_id, principal.user, principal.purpose]).encode()).hexdigest()


def user_for(scope: Scope) -> str:
    if scope.user_id:
        return scope.user_id
    if scope.agent_id:
        return f"mem0 agent {scope.agent_id}"
    return f"mem0 run {scope.run_id}" if scope.run_id else _NOBODY.user
