"""Work on the whole memory: rotating the master key, and changing the embedder.

A reindex first marks the embedder unfinished, which stops searches and searchable writes in every process.
So no vector is added while they are replaced, and nothing compares two embedders' vectors.
"""

import secrets
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from governed_memory.engine.audit_files import Progress
from governed_memory.engine.work import Call, Core, Operation
from governed_memory.errors import Conflict, EmbedderError, InvalidInput, StorageError
from governed_memory.index.embedders import Embedder
from governed_memory.index.passages import embed
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.erasures import ErasureStatus
from governed_memory.ledger.maintenance import Reembedding, Rotation, read_vectors, rotate, write_vectors
from governed_memory.ledger.master_keys import ExplicitKey
from governed_memory.ledger.transaction import Embedding, Transaction
from governed_memory.telemetry import Measurement

_EVERY_TENANT = "*"
# The holder of the master key is no tenant's user, and so has no pseudonym.
_OPERATOR = "operator"
_ROTATE_KEY = "rotate_key"
_REINDEX = "reindex"


def _measure(core: Core, name: str) -> AbstractContextManager[Measurement]:
    return core.telemetry.operation(name, _EVERY_TENANT)


def audit_as_operator(
    core: Core, name: str, measurement: Measurement, ledger: Transaction, **details: Any
) -> None:
    operator = Principal(_OPERATOR, tenant=ledger.tenant.name)
    call = Call(core, name, operator, None, measurement, actor=_OPERATOR)
    Operation(call, ledger).audit(PERMITTED, **details)


def rotate_key(core: Core, new_key: ExplicitKey | None) -> Rotation:
    with _measure(core, _ROTATE_KEY) as measurement:
        return rotate(
            core.ledger, new_key, lambda _, ledger: audit_as_operator(core, _ROTATE_KEY, measurement, ledger)
        )


@dataclass(frozen=True)
class Reindexing:
    """What `GovernedMemory.reindex` did.

    Attributes:
        embedder: The name that the ledger now records.
        size: Of its vectors.
        records: How many this call embedded: fewer if it carried on, and 0 if nothing was left to do.
    """

    embedder: str
    size: int
    records: int


def reindex(core: Core, embedder: Embedder, progress: Progress | None) -> Reindexing:
    if progress is not None and not callable(progress):
        raise InvalidInput("progress= takes a function of the records done and the records in all.")
    with _measure(core, _REINDEX) as measurement:
        # First, so that an embedder that does not work leaves the memory as it was.
        size = len(embedder.sample())
        with write_vectors(core.ledger) as ledger:
            target, fingerprint = ledger.embedding, ledger.fingerprint
            # Without a fingerprint, the vectors may be those of another model of the same name.
            if not (
                target
                and target.by_passage
                and fingerprint
                and (target.name, target.size) == (embedder.name, size)
                and embedder.is_recorded_as(target.name, fingerprint)
            ):
                ledger.set_fingerprint(embedder.fingerprint())
                target = Embedding(
                    embedder.name, size, secrets.token_hex(8), unfinished=True, by_passage=True
                )
                _record(core, measurement, ledger, target)
        finished, embedded = replace(target, unfinished=False), 0
        if target.unfinished:
            embedded = _replace_vectors(core, embedder, target, progress)
            _drop_collections(core)
            with write_vectors(core.ledger) as ledger:
                if _is_under_way(ledger, target):
                    _record(core, measurement, ledger, finished)
        core.vectorizer.adopt(embedder, finished)
        return Reindexing(embedder.name, size, embedded)


def _replace_vectors(core: Core, embedder: Embedder, target: Embedding, progress: Progress | None) -> int:
    with read_vectors(core.ledger) as ledger:
        total, left = ledger.count_after(""), ledger.count_after(ledger.cursor)
    embedded = 0
    while True:
        with read_vectors(core.ledger) as ledger:
            cursor = ledger.cursor
            batch = ledger.batch_after(cursor) if _is_under_way(ledger, target) else []
        if progress:
            progress(total - left + embedded if batch else total, total)
        if not batch:
            return embedded
        vectors = list(embed(embedder, [source.text for source in batch]))
        if others := {len(each.vector) for each in vectors} - {target.size}:
            raise EmbedderError(
                f"The embedder {embedder.name!r} gave vectors of size {target.size}, and then of "
                f"{min(others)}. Correct that, and reindex again."
            )
        with write_vectors(core.ledger) as ledger:
            # The same command may be running twice.
            if _is_under_way(ledger, target) and ledger.cursor == cursor:
                ledger.replace(batch, [each.stored for each in vectors])
                embedded += len(batch)


def _is_under_way(ledger: Reembedding, target: Embedding) -> bool:
    recorded = ledger.embedding
    if recorded is None or recorded.generation != target.generation:
        raise Conflict("Another reindex, to a different embedder, has taken this one's place.")
    return recorded.unfinished


def _drop_collections(core: Core) -> None:
    """Delete an outside Chroma's collections. One that is missed is replaced when it is next used."""
    spaces = [""]
    while spaces and core.index.uses_outside_chroma:
        with read_vectors(core.ledger) as ledger:
            spaces = ledger.spaces_after(spaces[-1])
        try:
            core.index.erase_vectors({}, spaces)
        except StorageError as error:
            raise StorageError(
                f"The reindex is unfinished, because Chroma's old collections could not be deleted: {error} "
                "Reindex again once it is up, or without chroma= and --chroma."
            ) from error


def _record(core: Core, measurement: Measurement, ledger: Reembedding, embedding: Embedding) -> None:
    step = "started" if embedding.unfinished else "finished"
    for transaction in ledger.record(embedding):
        # A plan may hold its query's vector, which it compares again when it is carried out.
        for plan in transaction.erasures.with_status(ErasureStatus.PLANNED):
            transaction.erasures.discard(plan.id)
        audit_as_operator(
            core, _REINDEX, measurement, transaction, step=step, embedder=embedding.name, size=embedding.size
        )
