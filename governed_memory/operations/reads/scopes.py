"""What a read covers, and the read gate as it applies there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from governed_memory.index.filters import compile_filter
from governed_memory.index.view import Gate, Namespace
from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.gates.reading import Reader, Relation, as_read, may_read
from governed_memory.kernel.labels import Standing
from governed_memory.kernel.names import checked_audience, checked_names
from governed_memory.operations.arguments import checked_count, checked_flag
from governed_memory.operations.core import Operation, judge
from governed_memory.operations.reads.objections import Objections
from governed_memory.operations.requests import Names

NamespaceTest = Names | Callable[[Namespace], bool]


@dataclass(frozen=True)
class Scope:
    """What a read covers, and how.

    Attributes:
        include_shadowed: Also the current records that the conversation's own held changes hide from it.
    """

    audiences: tuple[str, ...] = ()
    namespace: Callable[[Namespace], bool] | None = None
    metadata: Callable[[Mapping[str, Any]], bool] | None = None
    include_untrusted: bool = False
    include_history: bool = False
    renew: bool = False
    include_shadowed: bool = False

    def gate(self, operation: Operation, objections: Objections) -> Gate:
        reader = Reader(
            operation.policy, operation.principal.purpose, self.include_untrusted, self.include_history
        )
        decided: dict[tuple[Standing, Relation], Decision | None] = {}

        def gate(standing: Standing, relation: Relation) -> Decision | None:
            if relation.shadowed and self.include_shadowed:
                relation = relation._replace(shadowed=False)
            case = (standing, relation)
            if case not in decided:
                decided[case] = decision = judge(may_read, reader, standing, relation)
                if decision is not None and decision.causes:
                    objections.judged(as_read(standing, relation), decision)
            return decided[case]

        return gate


def checked_scope(
    audience: Names | None = None,
    namespace: NamespaceTest | None = None,
    filter: Mapping[str, Any] | None = None,
    include_untrusted: bool = False,
    renew: bool = False,
    *,
    include_history: bool = False,
) -> Scope:
    return Scope(
        audiences=tuple(map(checked_audience, checked_names(audience, "audience"))),
        namespace=namespace if callable(namespace) else _starting_with(checked_names(namespace, "namespace")),
        metadata=None if filter is None or filter == {} else compile_filter(filter),
        include_untrusted=checked_flag(include_untrusted, "include_untrusted"),
        include_history=include_history,
        renew=checked_flag(renew, "renew"),
    )


def _starting_with(prefix: Namespace) -> Callable[[Namespace], bool] | None:
    return (lambda namespace: namespace[: len(prefix)] == prefix) if prefix else None


def checked_page(limit: int | None, offset: int) -> slice:
    start = checked_count(offset, "offset")
    return slice(start, None if limit is None else start + checked_count(limit, "limit"))
