"""`--from`: each kind of store, opened and handed to its adapter."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import click

from governed_memory.cli.failures import CommandError
from governed_memory.cli.importing import opening_stores as opening
from governed_memory.cli.importing.fields import other_owners_field
from governed_memory.cli.importing.opening_stores import is_postgres, needing, needing_extra
from governed_memory.cli.importing.request import Request
from governed_memory.cli.opening import open_memory
from governed_memory.cli.options import Settings
from governed_memory.importing import ImportResult, chroma_rows

# Takes the memory and an import's options.
Importer = Callable[..., ImportResult]

_USER = "{user}"


def open_store(kind: str, location: str, request: Request, cleanup: ExitStack) -> Importer:
    openers = {
        "mem0": _mem0,
        "chroma": _chroma,
        "langgraph-store": _store,
        "langgraph-checkpoints": _checkpoints,
    }
    return openers[kind](location, request, cleanup)


def _mem0(location: str, request: Request, cleanup: ExitStack) -> Importer:
    from mem0_governed_memory.importing import import_mem0, qdrant_rows

    rows: Iterable[tuple[object, Any]]
    if is_postgres(location):
        rows = _pgvector_rows(location, request.collection or "mem0", cleanup)
    elif location.startswith("qdrant+") or Path(location, opening.QDRANT_FILE).expanduser().exists():
        rows = qdrant_rows(
            *opening.qdrant_collection(location.removeprefix("qdrant+"), request.collection, cleanup)
        )
    else:
        collection = opening.chroma_collection(location, request.collection, cleanup)
        rows = ((id, payload) for id, _, payload in chroma_rows(collection))
    return partial(import_mem0, rows)


def _pgvector_rows(url: str, collection: str, cleanup: ExitStack) -> Iterable[tuple[object, Any]]:
    table = '"{}"'.format(collection.replace('"', '""'))
    connection = opening.postgres(url, table, cleanup)
    cleanup.enter_context(connection.transaction())
    cursor = cleanup.enter_context(connection.cursor("memories"))
    return ((row["id"], row["payload"]) for row in cursor.execute(f"SELECT id, payload FROM {table}"))


def _chroma(location: str, request: Request, cleanup: ExitStack) -> Importer:
    owner = _owner(request, request.user_field and itemgetter(request.user_field), "--user-field")
    with needing_extra("langchain"):
        from langchain_governed_memory import import_chroma

    collection = opening.chroma_collection(location, request.collection, cleanup)
    importer = partial(
        import_chroma, collection, owner=owner, audience=request.audience, namespace=request.namespace
    )
    return _of_one_user(importer, request)


def _store(location: str, request: Request, cleanup: ExitStack) -> Importer:
    patterns = [pattern.split(".") for pattern in request.user_namespaces]
    if any(pattern.count(_USER) != 1 for pattern in patterns):
        raise click.BadParameter("write it like memories.{user}.", param_hint="--user-namespace")
    owner = _owner(request, partial(_user_in, patterns) if patterns else None, "--user-namespace")
    with needing_extra("langgraph"):
        from langgraph_governed_memory import import_store

    old: Any
    if is_postgres(location):
        connection = opening.postgres(location, "store", cleanup)
        with needing("langgraph-checkpoint-postgres"):
            from langgraph.store.postgres import PostgresStore
        old = PostgresStore(connection)
    else:
        with needing("langgraph-checkpoint-sqlite"):
            from langgraph.store.sqlite import SqliteStore
        old = SqliteStore(opening.sqlite(location, "store", cleanup))
    importer = partial(import_store, old, owner=owner, audience=request.audience)
    if request.user is not None and request.audience == "user":
        _require_one_user(importer, request.user, request)
    return importer


def _require_one_user(importer: Importer, user: str, request: Request) -> None:
    """Refuse --user if a namespace has another name in the place where one has the user's."""
    labels_after: dict[tuple[str, ...], set[str]] = defaultdict(set)

    def note(namespace: tuple[str, ...]) -> str:
        for depth, label in enumerate(namespace):
            labels_after[namespace[:depth]].add(label)
        return user

    with open_memory(Settings(":memory:")) as scratch:
        importer(scratch, owner=note, source=request.source, dry_run=True)
    if any(user in labels and len(labels) > 1 for labels in labels_after.values()):
        raise CommandError(
            "Its namespaces seem to name other owners beside --user. Give --user-namespace instead, as in "
            "'memories.{user}'. If they name no owner, import in Python with owner=. Nothing was stored."
        )


def _checkpoints(location: str, request: Request, cleanup: ExitStack) -> Importer:
    owner = _owner(request, request.user_field and itemgetter(request.user_field), "--user-field")
    with needing_extra("langgraph"):
        from langgraph_governed_memory import import_checkpoints

    old: Any
    if is_postgres(location):
        connection = opening.postgres(location, "checkpoint_writes", cleanup)
        with needing("langgraph-checkpoint-postgres"):
            from langgraph.checkpoint.postgres import PostgresSaver
        old = PostgresSaver(connection)
    else:
        with needing("langgraph-checkpoint-sqlite"):
            from langgraph.checkpoint.sqlite import SqliteSaver
        old = SqliteSaver(opening.sqlite(location, "checkpoints", cleanup))
    return _of_one_user(partial(import_checkpoints, old, owner=owner), request)


def _owner(request: Request, finder: Any, option: str) -> Any:
    if not (finder or request.user) and request.audience == "user":
        raise click.UsageError(
            f"Say whose data it is, with {option}, or with --user if it is all one user's."
        )
    return finder or request.user


def _of_one_user(importer: Importer, request: Request) -> Importer:
    """Before --user is given everything, a dry run makes sure that no metadata names someone else."""
    if (user := request.user) is None or request.audience != "user":
        return importer

    def sole_owner(metadata: Mapping[str, Any]) -> str:
        if field := other_owners_field(user, metadata):
            raise CommandError(
                f"The metadata field {field} seems to name an owner who is not --user. "
                f"Give --user-field {field} instead. If it names no owner, import in Python with owner=. "
                "Nothing was stored."
            )
        return user

    with open_memory(Settings(":memory:")) as scratch:
        importer(scratch, owner=sole_owner, source=request.source, dry_run=True)
    return importer


def _user_in(patterns: list[list[str]], namespace: tuple[str, ...]) -> str | None:
    """The first pattern that the namespace starts with decides."""
    for pattern in patterns:
        labels = zip(pattern, namespace, strict=False)
        if len(namespace) >= len(pattern) and all(wanted in (_USER, "*", label) for wanted, label in labels):
            return namespace[pattern.index(_USER)]
    return None
