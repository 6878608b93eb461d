"""What a server needs beyond `authenticate` and `admit`: sessions, and looking a user up."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta

from governed_memory.errors import IdentityError
from governed_memory.identity import checked_principal
from governed_memory.kernel.credentials import Grant
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.principal import Principal
from governed_memory.memory import GovernedMemory, checked_memory

_MOST_SESSIONS = 100
_ENDED = "The session has ended. Sign in again with your API key."


class KeySessions:
    """Sessions that are opened with an API key. The ledger holds them, so every process sees one end."""

    def __init__(self, memory: GovernedMemory, lifetime: timedelta) -> None:
        self._memory = checked_memory(memory)
        self._lifetime = lifetime

    def start(self, secret: str) -> str:
        """Open a session and return its id. A key keeps its newest 100."""
        id = secrets.token_hex(16)
        with self._editing("sign_in", secret) as (sessions, now):
            sessions[id] = now + self._lifetime
        return id

    def resume(self, secret: str, id: str) -> Grant:
        """What the key grants. Raises `IdentityError` unless both the key and the session are live."""
        grant = self._memory.authenticate(secret)
        with self._memory._core.call("session", _holder(grant)) as call, call.snapshot() as operation:
            stored = operation.ledger.api_keys.get(grant.id)
        ends = stored.body.sessions.get(id) if stored else None
        if ends is None or ends <= operation.now:
            raise IdentityError(_ENDED)
        return grant

    def end(self, secret: str, id: str) -> None:
        with self._editing("sign_out", secret) as (sessions, _):
            sessions.pop(id, None)

    @contextmanager
    def _editing(self, name: str, secret: str) -> Iterator[tuple[dict[str, datetime], datetime]]:
        """Yields the key's live sessions and the time, then saves and audits the change."""
        grant = self._memory.authenticate(secret)
        with self._memory._core.call(name, _holder(grant)) as call, call.transaction() as operation:
            if (stored := operation.ledger.api_keys.get(grant.id)) is None:
                raise IdentityError(_ENDED)
            sessions = {id: ends for id, ends in stored.body.sessions.items() if ends > operation.now}
            yield sessions, operation.now
            newest = dict(list(sessions.items())[-_MOST_SESSIONS:])
            operation.ledger.api_keys.save(stored, replace(stored.body, sessions=newest))
            operation.audit(PERMITTED)


def users_named_like(memory: GovernedMemory, principal: Principal) -> list[str]:
    """The principal's name if its tenant knows it, and else the known names that differ only in case.

    Any call as a user stores their name. This stores and audits nothing, so ask it before a mere look.
    """
    core = checked_memory(memory)._core
    with core.call("users", checked_principal(principal)) as call, call.snapshot() as operation:
        people = operation.ledger.people
        return [principal.user] if people.find(principal.user) else people.named_like(principal.user)


def _holder(grant: Grant) -> Principal:
    user = grant.default_user or grant.id
    return Principal(user, tenant=grant.tenant, agent=grant.agent, credential=grant.id)
