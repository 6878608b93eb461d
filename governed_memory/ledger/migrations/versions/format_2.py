"""Format 2: erasures and anchors; and what erasure needs to find, and destroy, all that is one person's."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from alembic import context, op
from sqlalchemy import BigInteger, Column, Connection, Index, LargeBinary, Text, text

from governed_memory.errors import TamperedError
from governed_memory.ledger.crypto import DataKey, Keyring

revision = "2"
down_revision = "1"

_DIRECTORY = "mem0 directory"
_RECORDS = """SELECT id, tenant, content, wrapped FROM gm_records JOIN gm_keys ON owner = id
    WHERE content IS NOT NULL AND id > :after ORDER BY id LIMIT 1000"""
_ENTRIES = """SELECT lookup AS id, namespace, name, value FROM gm_state
    WHERE conversation = :conversation AND lookup > :after ORDER BY lookup LIMIT 1000"""


def upgrade() -> None:
    op.create_table(
        "gm_anchors",
        Column("tenant", Text, primary_key=True),
        Column("seq", BigInteger, nullable=False),
        Column("hash", Text, nullable=False),
        Column("signature", LargeBinary, nullable=False),
    )
    op.create_table(
        "gm_erasures",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("seq", BigInteger, nullable=False),
        Column("lookup", Text, nullable=False),
        Column("plan", LargeBinary),
        Column("work", Text),
        Column("receipt", Text),
        Index("gm_erasures_lookup", "lookup", unique=True),
        Index("gm_erasures_status", "tenant", "status", "seq"),
    )
    op.create_table(
        "gm_api_keys",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("lookup", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("body", LargeBinary, nullable=False),
        Index("gm_api_keys_lookup", "lookup", unique=True),
    )
    op.add_column("gm_state", Column("person", Text))
    is_set = text("person IS NOT NULL")
    op.create_index("gm_state_person", "gm_state", ["person"], sqlite_where=is_set, postgresql_where=is_set)
    # A new ledger has no keys yet, and nothing to convert.
    if keyring := context.config.attributes["keyring"]:
        connection = op.get_bind()
        _tag_authors(connection, keyring)
        for tenant in connection.scalars(text("SELECT name FROM gm_tenants")).all():
            # As with a record: a directory that was tampered with stays as it is, and unreadable.
            with suppress(TamperedError):
                _reseal_directory(connection, keyring, tenant)


def _tag_authors(connection: Connection, keyring: Keyring) -> None:
    """What a person wrote to a shared space becomes findable by their pseudonym."""
    for row in _paged(connection, _RECORDS):
        try:
            key = keyring.master.unwrap(row.wrapped, row.id)
            content = json.loads(key.open(row.content, f"record/{row.id}/content"))
        except TamperedError:
            continue  # One bad row must not lock everyone out. It stays unreadable, and `verify` names it.
        if content["audience"] != "user":
            tag = keyring.blind(row.tenant, "author", content["author"])
            _run(connection, "INSERT INTO gm_tags VALUES (:tag, :id, 'author')", tag=tag, id=row.id)


def _reseal_directory(connection: Connection, keyring: Keyring, tenant: str) -> None:
    """The Mem0 shim's directory named every user under one key. Each entry moves under its user's."""
    found = _sealed_row(connection, keyring, "gm_conversations", tenant, "conversation", _DIRECTORY)
    if found is None:
        return
    directory, old = found
    place = f"conversation/{directory.id}/{directory.lookup}/{directory.person}"
    body = json.loads(old.open(directory.body, place))
    if body["user"] != _DIRECTORY:
        return
    # A new key too, since freed pages may hold entries sealed under the old one.
    new = DataKey()
    for entry in _paged(connection, _ENTRIES, conversation=directory.id):
        try:
            plain = {
                part: old.open(getattr(entry, part), f"state/{entry.id}/{part}") for part in ("name", "value")
            }
            user = json.loads(plain["value"])["scope"].get("user_id")
            person, key = _sealed_row(connection, keyring, "gm_people", tenant, "person", user) or (None, new)
        except TamperedError:
            continue  # It stays under the old key, which is about to go.
        _run(
            connection,
            "UPDATE gm_state SET name = :name, value = :value, person = :person "
            "WHERE conversation = :conversation AND namespace = :namespace AND lookup = :lookup",
            **{part: key.seal(value, f"state/{entry.id}/{part}") for part, value in plain.items()},
            person=person and person.id,
            conversation=directory.id,
            namespace=entry.namespace,
            lookup=entry.id,
        )
    sealed = new.seal(json.dumps(body | {"kept": True}).encode(), place)
    wrapped = keyring.master.wrap(new, directory.id)
    _run(connection, "UPDATE gm_conversations SET body = :body WHERE id = :id", body=sealed, id=directory.id)
    _run(connection, "UPDATE gm_keys SET wrapped = :key WHERE owner = :id", key=wrapped, id=directory.id)


def _sealed_row(
    connection: Connection, keyring: Keyring, table: str, *name: str | None
) -> tuple[Any, DataKey] | None:
    statement = f"SELECT * FROM {table} JOIN gm_keys ON owner = id WHERE lookup = :lookup"
    row = _run(connection, statement, lookup=keyring.blind(*name)).first()
    return row and (row, keyring.master.unwrap(row.wrapped, row.id))


def _paged(connection: Connection, statement: str, **parameters: object) -> Iterator[Any]:
    after = ""
    while rows := _run(connection, statement, after=after, **parameters).all():
        yield from rows
        after = rows[-1].id


def _run(connection: Connection, statement: str, **parameters: object) -> Any:
    return connection.execute(text(statement), parameters)
