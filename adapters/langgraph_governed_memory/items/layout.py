"""Which space each namespace lives in, and where a record appears in the store."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from governed_memory import InvalidInput, Principal, Record
from langgraph_governed_memory.items.namespaces import (
    Namespace,
    checked_namespace,
    nameable_part,
    starts_with,
)

Audiences = str | Mapping[Any, str] | Callable[[Namespace], str | None]
Address = tuple[Namespace, str]

OWN = "user"


class Layout:
    """A record with no namespace, as other adapters write them, is called unfiled."""

    def __init__(self, audience: Audiences | None, unfiled_under: str | Sequence[str] | None) -> None:
        self._function = audience if callable(audience) else None
        self._by_prefix: dict[Namespace, str] = {(): audience if isinstance(audience, str) else OWN}
        if isinstance(audience, Mapping):
            self._by_prefix |= {_prefix(prefix): space for prefix, space in audience.items()}
        elif not (isinstance(audience, str | None) or self._function):
            raise InvalidInput("audience must be a string, a dict from namespace prefixes, or a function.")
        self._unfiled_under = None if unfiled_under is None else _prefix(unfiled_under)

    def audience_of(self, namespace: Namespace) -> str:
        if self._function and namespace:
            return self._function(namespace) or OWN
        longest = max((prefix for prefix in self._by_prefix if starts_with(namespace, prefix)), key=len)
        return self._by_prefix[longest]

    def audiences_under(self, prefix: Namespace, principal: Principal) -> list[str]:
        """Those of the principal's spaces that a namespace starting with `prefix` may live in."""
        if self._function:
            return list(principal.audiences)
        deeper = {space for mapped, space in self._by_prefix.items() if starts_with(mapped, prefix)}
        return [space for space in principal.audiences if space in {self.audience_of(prefix), *deeper}]

    def shows_unfiled(self, namespace: Namespace) -> bool:
        return self._unfiled_under is not None and starts_with(namespace, self._unfiled_under)

    def address_of(self, record: Record, asked: Namespace) -> Address | None:
        """Where the record appears to a read of `asked`; None if its namespace lives in another space."""
        is_home = record.audience == self.audience_of(record.namespace)
        if not record.namespace and self.shows_unfiled(asked) and (asked or not is_home):
            return asked, record.id
        if not is_home:
            return None
        namespace = nameable_part(record.namespace)
        return namespace, record.key if record.key and namespace == record.namespace else record.id

    def by_key(self, address: Address) -> dict[str, Any]:
        namespace, key = address
        return {"key": key, "namespace": namespace, "audience": self.audience_of(namespace)}


def _prefix(prefix: object) -> Namespace:
    return checked_namespace((prefix,) if isinstance(prefix, str) else prefix)
