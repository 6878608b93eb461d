"""The live chain: checking it, and the signed head and the export that let an outsider do so."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from governed_memory.errors import Conflict, InvalidInput
from governed_memory.kernel import chain
from governed_memory.kernel.chain import Anchor, Link, Verification
from governed_memory.operations.audit.chain_files import FORMAT, Progress, reported, write_export
from governed_memory.operations.audit.inspecting import altered_records
from governed_memory.operations.audit.statements import StatementSource, kept_head, signed
from governed_memory.operations.core import Call, Operation

_TRIMMED_MEANWHILE = "The chain was trimmed while it was being read. Try again when the sweep has ended."


def signed_head(operation: Operation) -> dict[str, Any]:
    place = {"tenant": operation.principal.tenant, **operation.ledger.tenant.head._asdict()}
    fields = {"format": FORMAT, **place, "time": operation.now.isoformat()}
    return signed(operation.call.core.ledger.keyring.signing, "head", fields)


def verify(call: Call, head: StatementSource | None, progress: Progress | None) -> Verification:
    name, key = call.principal.tenant, call.core.ledger.keyring.signing.public_key()
    kept, anchor = kept_head(head, key, name), _anchor(call)
    with call.core.ledger.snapshot(name) as ledger:
        tenant = ledger.tenant
        links = reported(tenant.links_to_verify(), anchor, tenant.head, progress)
        result = chain.verify(key, name, links, tenant.head, anchor, kept)
        if not result.ok and tenant.anchor() != anchor:
            raise Conflict(_TRIMMED_MEANWHILE)
        if result.ok and not tenant.is_authentic:
            problem = "The recorded head was altered, so events may be missing from here on."
            return replace(result, ok=False, first_bad=tenant.head.seq + 1, problem=problem)
        if result.ok and (altered := altered_records(ledger)):
            problem = (
                "The chain is whole, but records were edited, removed or put back outside governed-memory."
            )
            return replace(result, ok=False, problem=problem, records=tuple(altered))
        return result


def export(call: Call, path: Path, progress: Progress | None, *, overwrite: bool) -> dict[str, Any]:
    """Events go out as they are stored, so a broken chain breaks in the same place in its export."""
    # Unlike Path's, these two do not raise for a path that cannot be reached; writing to it says why.
    exists, is_file = os.path.exists(path), os.path.isfile(path)  # noqa: PTH110, PTH113
    if exists and not is_file:
        raise InvalidInput(f"{path} is a folder or a device. Name a file.")
    if exists and not overwrite:
        raise InvalidInput(f"{path} exists. Name another file, or pass overwrite=True or --overwrite.")
    anchor = _anchor(call)
    with call.snapshot() as operation:
        tenant, head = operation.ledger.tenant, signed_head(operation)

        def links() -> Iterator[Link]:
            yield from reported(tenant.links_to_verify(), anchor, tenant.head, progress)
            if tenant.anchor() != anchor:
                raise Conflict(_TRIMMED_MEANWHILE)

        write_export(Path(os.path.realpath(path)), head, anchor, links())
        return head


def _anchor(call: Call) -> Anchor | None:
    """Read before the head, so that any trim which could be mistaken for tampering shows as a new anchor."""
    with call.core.ledger.snapshot(call.principal.tenant) as ledger:
        return ledger.tenant.anchor()
