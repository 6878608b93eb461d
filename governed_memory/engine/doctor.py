"""The doctor's checks. They never open a `Ledger`, which would upgrade it and tidy its key file."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from sqlalchemy import Executable, Row, inspect, select, union

from governed_memory.engine.work import CLOCK_SKEW
from governed_memory.errors import GovernedMemoryError
from governed_memory.index import models
from governed_memory.index.chroma_client import Client, checked_target
from governed_memory.index.embedders import resolve_embedder
from governed_memory.index.space import EmbeddedSpace
from governed_memory.kernel.labels import Status
from governed_memory.ledger import master_keys, schema
from governed_memory.ledger.crypto import Keyring, MasterKey
from governed_memory.ledger.database import Database
from governed_memory.ledger.erasure_log import LOG_VARIABLE, ErasureLog
from governed_memory.ledger.folder import is_exposed
from governed_memory.ledger.master_keys import KEY_VARIABLE, KeyFile, explicit_key, keys_from
from governed_memory.ledger.migrations.runner import stored_format
from governed_memory.ledger.schema import EMBEDDER_SETTING, erasures, people, records, settings, tenants
from governed_memory.ledger.sql import Sql, time_of
from governed_memory.ledger.transaction import (
    FINGERPRINT_SETTING,
    Embedding,
    Transaction,
    parse_embedding,
)
from governed_memory.ledger.vault import VaultKey

_RESTORE = "Restore the ledger from a backup."
_NAMED = 5
_WEBHOOK_SECONDS = 900
_CHROMA_SECONDS = 5.0
Health = Literal["ok", "warning", "failed", "skipped"]
_Outcome = tuple[Health, str]


@dataclass(frozen=True)
class Finding:
    """The result of one check. `message` ends with the cure, where one is needed."""

    check: str
    status: Health
    message: str


class _Skipped(Exception):
    """The check needs something that an earlier one found missing."""


def diagnose(location: str, embedder: object, chroma: str | None, problem: str | None) -> Iterator[Finding]:
    """Run each check in turn. `problem` says why there is no ledger to look at, if there is none."""
    with closing(_Doctor(None if problem else location, embedder, chroma)) as doctor:
        checks: dict[str, Callable[[], _Outcome]] = {
            "ledger.format": (lambda: ("failed", problem)) if problem else doctor.format,
            "ledger.integrity": doctor.integrity,
            "keys.source": doctor.key_source,
            "keys.mode": doctor.key_mode,
            "keys.place": doctor.key_place,
            "ledger.heads": doctor.heads,
            "ledger.clock": doctor.clock,
            "ledger.erasures": doctor.erasures,
            "ledger.log": doctor.erasure_log,
            "ledger.webhooks": doctor.webhooks,
            "ledger.rotation": doctor.rotation,
            "ledger.reindex": doctor.reindex,
            "embedder": doctor.embedder,
            "index.chroma": doctor.chroma,
            "index.space": doctor.space,
        }
        for name, check in checks.items():
            try:
                yield Finding(name, *check())
            except _Skipped as skipped:
                yield Finding(name, "skipped", str(skipped))
            except GovernedMemoryError as error:
                yield Finding(name, "failed", str(error))
            except OSError as error:
                yield Finding(name, "failed", f"{error.filename} cannot be used: {error.strerror}.")
            except Exception as error:  # noqa: BLE001  A damaged ledger can break a check in any way.
                yield Finding(name, "failed", f"The check raised {type(error).__name__}. Run `audit verify`.")


class _Doctor:
    def __init__(self, location: str | None, embedder: object, chroma: str | None) -> None:
        self._opened = None if location is None else Database(location)
        self._location, self._embedder, self._chroma = location or "", embedder, chroma
        self._format: str | None = None
        self._keyring: Keyring | None = None

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def format(self) -> _Outcome:
        assert self._opened
        with self._opened.read_transaction() as connection:
            self._format = stored_format(connection)
        if self._format is None:
            return "failed", f"{self._opened.name} holds no ledger. Check --memory, or restore a backup."
        if self._format != schema.FORMAT:
            return "warning", f"Format {self._format}: opening it upgrades it for good. Copy it first."
        return "ok", f"Format {self._format}, on {self._opened.backend}."

    def integrity(self) -> _Outcome:
        with self._database.read_transaction() as connection:
            present = inspect(connection).get_table_names()
            if self._format == schema.FORMAT and (missing := sorted(schema.metadata.tables.keys() - present)):
                return "failed", f"Tables are missing: {_some(missing)}. {_RESTORE}"
            if not self._database.is_sqlite:
                return "ok", "Its tables are there. PostgreSQL's own pg_amcheck checks their pages."
            if connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() != "ok":
                return "failed", f"SQLite finds the file damaged. {_RESTORE}"
        return "ok", "SQLite finds no damage."

    def key_source(self) -> _Outcome:
        with self._database.read_transaction() as connection:
            master = master_keys.find_master(connection, self._keys) if self._has_key_source else None
            if master is None:
                return "failed", f"PostgreSQL needs a master key. Set {KEY_VARIABLE}."
            self._keyring = master_keys.load_keyring(connection, master, self._keys)
        if isinstance(stated := explicit_key(None), VaultKey):
            return "ok", f"Vault unwraps the master key, with its key {stated}."
        source = self._key_file.path if stated is None else KEY_VARIABLE
        return "ok", f"The master key in {source} opens the ledger."

    def key_mode(self) -> _Outcome:
        if not self._key_file.exists() or os.name == "nt":
            raise _Skipped("There is no key file with a mode to check.")
        path = self._key_file.path
        if is_exposed(mode := stat.S_IMODE(path.stat().st_mode)):
            return (
                "failed",
                f"The key file has mode {mode:o}, and so is open to others. Run: chmod 600 {path}",
            )
        return "ok", "Only its owner can use the key file."

    def key_place(self) -> _Outcome:
        if self._database.folder and self._key_file.exists():
            return "warning", (
                "The master key lies beside the data, so a copy of the folder can be read. "
                f"In production, move it to a secret store and give it as {KEY_VARIABLE} or key=."
            )
        return "ok", "No key lies beside the data."

    def heads(self) -> _Outcome:
        # Every tenant that has an event has a person, or has had an erasure.
        known = union(*(select(table.c.tenant) for table in (people, erasures)), select(tenants.c.name))
        self._require_current_format()
        names = sorted(name for (name,) in self._rows(known))
        if broken := [name for name in names if not self._has_sound_head(name)]:
            return "failed", (
                f"The audit head was changed outside governed-memory, in {_some(broken)}. "
                f"`audit verify --tenant NAME` says where. {_RESTORE}"
            )
        return "ok", f"Each tenant's head is authentic, and is a stored event. Tenants: {len(names):,}."

    def clock(self) -> _Outcome:
        self._require_current_format()
        rows = self._rows(select(tenants.c.name, tenants.c.time).where(tenants.c.time.is_not(None)))
        limit = datetime.now(UTC) + CLOCK_SKEW
        if ahead := sorted(name for name, time in rows if datetime.fromisoformat(time) > limit):
            return "warning", (
                f"The last event is later than this host's clock, in {_some(ahead)}, so things expire early. "
                "If the clock is right now, run `accept-clock --tenant NAME`."
            )
        return "ok", "No tenant's time is ahead of the clock."

    def erasures(self) -> _Outcome:
        self._require_current_format()
        rows = self._rows(select(erasures.c.id, erasures.c.tenant).where(erasures.c.work.is_not(None)))
        if unfinished := [f"{row.id} of the tenant {row.tenant}" for row in rows]:
            return "failed", f"Unfinished: {_some(unfinished)}. Repeat `erase run` with its idempotency key."
        return "ok", "No erasure is unfinished."

    def erasure_log(self) -> _Outcome:
        with self._snapshot("") as snapshot:
            keyring = snapshot.sql.keyring
        if (copy := ErasureLog(self._database, keyring, self._location).own_copy()) is None:
            return "warning", (
                f"This host has no copy of the erasure log, which a restore needs. Check that {LOG_VARIABLE} "
                "is the application's, and can be written."
            )
        copy.people()
        return "ok", f"The erasure log {copy.path} is sound. Entries: {sum(1 for _ in copy.entries()):,}."

    def webhooks(self) -> _Outcome:
        with self._snapshot("") as snapshot:
            oldest = snapshot.outbox.oldest_in_all_tenants()
        if any(time.time() - time_of(id) > _WEBHOOK_SECONDS for id in oldest):
            return "warning", (
                "A webhook has waited for over 15 minutes, so nobody hears of reviews. Check that `serve` or "
                "`webhook deliver` runs, and read its log."
            )
        return "ok", "No webhook is overdue."

    def rotation(self) -> _Outcome:
        if self._database.folder and self._key_file.is_waiting():
            return (
                "warning",
                "A new key is waiting, as after an interrupted rotation. Run `rotate-key` again.",
            )
        return "ok", "No rotation is unfinished."

    def reindex(self) -> _Outcome:
        if (recorded := self._embedding) and recorded.unfinished:
            return "failed", (
                f"A reindex to {recorded.name} is unfinished, so searches are refused. "
                "Unless it is still running, run `reindex` again with that embedder."
            )
        if recorded and not recorded.by_passage:
            return (
                "ok",
                "No reindex is unfinished. One would let search find the meaning deep in long records.",
            )
        return "ok", "No reindex is unfinished."

    def embedder(self) -> _Outcome:
        recorded = self._embedding if self._format else None
        if self._embedder is None and recorded is None:
            raise _Skipped("No embedder is recorded. Name one with --embedder to see that it loads.")
        if self._embedder is None and recorded and recorded.name != models.DEFAULT_MODEL:
            raise _Skipped(
                f"The ledger records {recorded.name}, of size {recorded.size}. "
                "Name it with --embedder to see that it loads."
            )
        embedder = resolve_embedder(self._embedder)
        cure = "Use the recorded one, or change it with `reindex`."
        if recorded and not embedder.is_recorded_as(recorded.name, self._setting(FINGERPRINT_SETTING)):
            other = "another model of that name" if embedder.name == recorded.name else embedder.name
            return "failed", f"The ledger records {recorded.name}, not {other}. {cure}"
        size = len(embedder.sample())
        if recorded and recorded.size != size:
            return "failed", f"{embedder.name} gives size {size}; the ledger's is {recorded.size}. {cure}"
        return "ok", f"{embedder.name} loads, and gives vectors of size {size}."

    def chroma(self) -> _Outcome:
        if self._chroma is None:
            raise _Skipped("No server is named with --chroma, so Chroma runs inside each process.")
        from chromadb.errors import NotFoundError

        checked_target(self._chroma)
        try:
            with closing(Client(self._chroma, _CHROMA_SECONDS)) as client, suppress(NotFoundError):
                client.get_collection("governed-doctor", embedding_function=None)
        except Exception as error:  # noqa: BLE001  Chroma has no root for its errors.
            return "failed", f"Chroma failed with {type(error).__name__}. Start it, or correct --chroma."
        return "ok", "The Chroma server answers."

    def space(self) -> _Outcome:
        active = select(records.c.tenant, records.c.space).where(records.c.status == Status.ACTIVE.value)
        for tenant, id in self._rows(active.limit(1)):
            with self._snapshot(tenant) as snapshot:
                space = EmbeddedSpace(id, snapshot.embedding)
                space.follow(snapshot.records.changes, snapshot.tenant.revision)
            return "ok", f"A space of the tenant {tenant} decrypts and loads. Records: {len(space):,}."
        raise _Skipped("There are no records to load.")

    @property
    def _database(self) -> Database:
        if self._opened is None or self._format is None:
            raise _Skipped("It needs a ledger that can be read.")
        return self._opened

    @property
    def _key_file(self) -> KeyFile:
        if self._database.folder is None:
            raise _Skipped("PostgreSQL has no key file.")
        return KeyFile(self._database.folder.path)

    @property
    def _has_key_source(self) -> bool:
        return explicit_key(None) is not None or self._database.folder is not None

    @cached_property
    def _embedding(self) -> Embedding | None:
        stored = self._setting(EMBEDDER_SETTING)
        return parse_embedding(stored) if stored else None

    def _setting(self, name: str) -> str | None:
        rows = self._rows(select(settings.c.value).where(settings.c.name == name))
        return rows[0].value if rows else None

    def _keys(self, in_vault: str | None) -> list[MasterKey]:
        stated = explicit_key(None)
        return self._key_file.keys() if stated is None else keys_from(stated, in_vault)

    def _rows(self, statement: Executable) -> list[Row[*tuple[str, ...]]]:
        with self._database.read_transaction() as connection:
            return list(connection.execute(statement))

    def _require_current_format(self) -> None:
        if self._database and self._format != schema.FORMAT:
            raise _Skipped("It needs the current format.")

    @contextmanager
    def _snapshot(self, tenant: str) -> Iterator[Transaction]:
        self._require_current_format()
        if self._keyring is None:
            raise _Skipped("It needs the master key.")
        with self._database.read_transaction() as connection:
            yield Transaction(Sql.on(connection, self._keyring, tenant), lock=False)

    def _has_sound_head(self, name: str) -> bool:
        with self._snapshot(name) as snapshot:
            tenant = snapshot.tenant
            if not tenant.is_authentic:
                return False
            last = tenant.link(tenant.head.seq)
            return last.head == tenant.head if last else not tenant.head.seq and not any(tenant.links())


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
