"""Where each memory id lives, for calls that give only an id and for destroying what no read shows.

It is the encrypted state of one service conversation in each tenant. An entry is filed by its memory's id,
in the namespace ("id",) and in ("user_id", value) and the like for each id of its scope. Its user is its
subject, so it goes when they are erased.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from governed_memory import GovernedMemory, Principal
from governed_memory.types import State
from mem0_governed_memory.scopes import Scope

_SERVICE = "mem0 directory"
_ALL = ("id",)


@dataclass(frozen=True)
class Entry:
    """`purpose` is one that the memory serves. `foreign` marks a record that another adapter wrote."""

    scope: Scope
    purpose: str | None = None
    foreign: bool = False

    @property
    def namespaces(self) -> list[tuple[str, ...]]:
        return [_ALL, *self.scope.ids.items()]


class Directory:
    def __init__(self, memory: GovernedMemory) -> None:
        self._memory = memory
        self._states: dict[str, State] = {}

    def add(self, tenant: str, entries: Mapping[str, Entry]) -> None:
        filed: dict[str | None, dict[tuple[str, ...], dict[str, bytes]]] = defaultdict(dict)
        for memory_id, entry in entries.items():
            fields = {"scope": entry.scope.ids, "purpose": entry.purpose, "foreign": entry.foreign}
            for namespace in entry.namespaces:
                filed[entry.scope.user_id].setdefault(namespace, {})[memory_id] = json.dumps(fields).encode()
        if filed:
            with self._state(tenant).transaction() as state:
                for user, items in filed.items():
                    state.put_across(items, overwrite=False, subject=user)

    def find(self, tenant: str, memory_id: str) -> Entry | None:
        stored = self._state(tenant).get(memory_id, namespace=_ALL)
        return None if stored is None else _entry(stored)

    def within(self, tenant: str, scope: Scope) -> dict[str, Entry]:
        """The entries that have every id of `scope`."""
        wanted = scope.ids.items()
        stored = self._state(tenant).items(namespace=next(iter(wanted), _ALL))
        entries = {memory_id: _entry(value) for memory_id, value in stored.items()}
        return {memory_id: entry for memory_id, entry in entries.items() if wanted <= entry.scope.ids.items()}

    def remove(self, tenant: str, entries: Mapping[str, Entry]) -> None:
        filed: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for memory_id, entry in entries.items():
            for namespace in entry.namespaces:
                filed[namespace].append(memory_id)
        if filed:
            with self._state(tenant).transaction() as state:
                for namespace, memory_ids in filed.items():
                    state.delete(*memory_ids, namespace=namespace)

    def _state(self, tenant: str) -> State:
        if tenant not in self._states:
            service = Principal(_SERVICE, tenant=tenant)
            state = self._memory.conversation(service, id=_SERVICE).state
            # Even while it is empty: once swept, it would be closed to this object for good.
            with state.transaction() as opened:
                opened.keep()
            self._states[tenant] = state
        return self._states[tenant]


def _entry(stored: bytes) -> Entry:
    fields = json.loads(stored)
    return Entry(Scope(**fields["scope"]), fields["purpose"], fields["foreign"])
