"""`restore`: bringing a memory back from a backup, without what was erased since."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from governed_memory.engine.inputs import checked_flag
from governed_memory.engine.restores import Replay, audit_restore, replay_every_copy
from governed_memory.errors import InvalidInput, TamperedError
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.backups import draft_from, put_in_place, require_ledger, tenant_names
from governed_memory.ledger.erasure_log import log_errors, log_folder
from governed_memory.ledger.master_keys import ExplicitKey, explicit_key
from governed_memory.memory import GovernedMemory

_Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Restoration:
    """What `restore` did.

    Attributes:
        people: With `records` and `conversations`, how many the erasure log destroyed again.
        erasure_logs: When each copy of the log that was replayed last grew, by its path.
        gaps: What was missing or damaged in the log. Empty unless you said that it is lost.
        key_file: Where the master key was found, unless you gave it.
    """

    location: str
    tenants: int
    people: int
    records: int
    conversations: int
    erasure_logs: dict[str, str]
    gaps: tuple[str, ...]
    key_file: str | None


class _Opened(GovernedMemory):
    """Leaves the policy that the backup remembers as it is, and the head file, which a backup is behind."""

    def _head_file(self, given: _Location | None) -> None:
        return None

    def _remember_policy(self, policy: Policy) -> None:
        pass


class _Unserved(_Opened):
    """Leaves the erasure log to its caller."""

    def _catch_up(self) -> None:
        pass


def restore(
    backup: _Location | None,
    location: _Location,
    *,
    key: ExplicitKey | None = None,
    erasure_logs: _Location | Iterable[_Location] = (),
    erasure_log_lost: bool = False,
) -> Restoration:
    """Copy a backup, replay the erasure log on the copy, verify it, and only then put it at `location`.

    Args:
        backup: It is left as it is. None replays the log on a ledger that your own tools put at `location`.
        location: A folder or a PostgreSQL database that holds no memory.
        key: The master key of the backup's time. The default is the environment's, else the kept one.
        erasure_logs: The folders that hold copies of the log. The default is this host's.
        erasure_log_lost: Go on although a copy is missing or damaged, and replay whatever is left.

    Raises:
        StorageError: A copy of the log is missing, or is older than the backup.
        TamperedError: A copy of the log is damaged, or the backup does not verify.
        Conflict: `location` holds a memory.
    """
    is_lost, key = checked_flag(erasure_log_lost, "erasure_log_lost"), explicit_key(key)
    given = [erasure_logs] if isinstance(erasure_logs, str | os.PathLike) else erasure_logs
    folders, key_file = [Path(folder).expanduser().absolute() for folder in given], None
    if missing := next((folder for folder in folders if not folder.is_dir()), None):
        raise InvalidInput(
            f"There is no folder {missing}. An erasure log is given as the folder that holds it."
        )
    if backup is None:
        require_ledger(location)
        with _Unserved(location, key=key) as memory:
            replay, tenants = _replay_and_verify(memory, folders, is_lost=is_lost)
    else:
        with draft_from(backup, location, key) as draft, _Unserved(draft.folder, key=draft.key) as memory:
            replay, tenants = _replay_and_verify(memory, folders, is_lost=is_lost)
            put_in_place(memory._core.ledger, draft, location)
        key_file = draft.key_file
        key = draft.key if "://" in os.fspath(location) else key
    with log_errors():
        for copy in replay.damaged:
            if copy.path.parent == log_folder():
                copy.path.rename(copy.path.with_name(f"damaged-{copy.path.name}"))
    # This starts the restored memory's own copy of the log.
    with _Opened(location, key=key) as memory:
        name = memory._core.ledger.database.name
    people, records, conversations = (
        replay.destroyed[each] for each in ("people", "records", "conversations")
    )
    return Restoration(
        name, tenants, people, records, conversations, replay.logs, tuple(replay.gaps), key_file
    )


def _replay_and_verify(memory: GovernedMemory, folders: list[Path], *, is_lost: bool) -> tuple[Replay, int]:
    core = memory._core
    replay, tenants = replay_every_copy(core, folders, is_lost=is_lost), tenant_names(core.ledger)
    for tenant in tenants:
        result = memory.admin(Principal("operator", tenant=tenant, roles=["admin"])).verify()
        if not result.ok:
            raise TamperedError(
                f"The tenant {tenant!r} does not verify. {result.problem} Restore another backup."
            )
        audit_restore(core, tenant, replay)
    core.ledger.erasure_log.mark_replayed(forget_copies=True)
    return replay, len(tenants)
