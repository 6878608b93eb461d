"""`--from`: each kind of store, opened so that it cannot change, and handed to its adapter.

Chroma, Qdrant and LangGraph's SQLite classes all write to files that they open, so they are given a copy.
"""

import os
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from governed_memory.cli.importing.files import Request, other_owners_field
from governed_memory.cli.options import Settings, open_memory
from governed_memory.cli.output import CommandError
from governed_memory.extras import needs_extra
from governed_memory.importing import ImportResult, chroma_rows

# Takes the memory and an import's options.
Importer = Callable[..., ImportResult]
_USER = "{user}"
CHROMA_FILE, QDRANT_FILE = "chroma.sqlite3", "meta.json"


def open_store(kind: str, location: str, request: Request, cleanup: ExitStack) -> Importer:
    openers = {
        "mem0": _mem0_importer,
        "chroma": _chroma_importer,
        "langgraph-store": _store_importer,
        "langgraph-checkpoints": _checkpoints_importer,
    }
    return openers[kind](location, request, cleanup)


def _mem0_importer(location: str, request: Request, cleanup: ExitStack) -> Importer:
    from mem0_governed_memory.importer import import_mem0, qdrant_rows

    rows: Iterable[tuple[object, Any]]
    if is_postgres(location):
        rows = _pgvector_rows(location, request.collection or "mem0", cleanup)
    elif location.startswith("qdrant+") or Path(location, QDRANT_FILE).expanduser().exists():
        rows = qdrant_rows(*qdrant_collection(location.removeprefix("qdrant+"), request.collection, cleanup))
    else:
        collection = chroma_collection(location, request.collection, cleanup)
        rows = ((id, payload) for id, _, payload in chroma_rows(collection))
    return partial(import_mem0, rows)


def _pgvector_rows(url: str, collection: str, cleanup: ExitStack) -> Iterable[tuple[object, Any]]:
    table = '"{}"'.format(collection.replace('"', '""'))
    connection = postgres(url, table, cleanup)
    cleanup.enter_context(connection.transaction())
    cursor = cleanup.enter_context(connection.cursor("memories"))
    return ((row["id"], row["payload"]) for row in cursor.execute(f"SELECT id, payload FROM {table}"))


def _chroma_importer(location: str, request: Request, cleanup: ExitStack) -> Importer:
    owner = _owner(request, request.user_field and itemgetter(request.user_field), "--user-field")
    with needing_extra("langchain"):
        from langchain_governed_memory import import_chroma

    collection = chroma_collection(location, request.collection, cleanup)
    importer = partial(
        import_chroma, collection, owner=owner, audience=request.audience, namespace=request.namespace
    )
    return _of_one_user(importer, request)


def _store_importer(location: str, request: Request, cleanup: ExitStack) -> Importer:
    patterns = [pattern.split(".") for pattern in request.user_namespaces]
    if any(pattern.count(_USER) != 1 for pattern in patterns):
        raise click.BadParameter("write it like memories.{user}.", param_hint="--user-namespace")
    owner = _owner(request, partial(_user_in, patterns) if patterns else None, "--user-namespace")
    with needing_extra("langgraph"):
        from langgraph_governed_memory import import_store

    old: Any
    if is_postgres(location):
        connection = postgres(location, "store", cleanup)
        with needing("langgraph-checkpoint-postgres"):
            from langgraph.store.postgres import PostgresStore
        old = PostgresStore(connection)
    else:
        with needing("langgraph-checkpoint-sqlite"):
            from langgraph.store.sqlite import SqliteStore
        old = SqliteStore(sqlite(location, "store", cleanup))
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


def _checkpoints_importer(location: str, request: Request, cleanup: ExitStack) -> Importer:
    owner = _owner(request, request.user_field and itemgetter(request.user_field), "--user-field")
    with needing_extra("langgraph"):
        from langgraph_governed_memory import import_checkpoints

    old: Any
    if is_postgres(location):
        connection = postgres(location, "checkpoint_writes", cleanup)
        with needing("langgraph-checkpoint-postgres"):
            from langgraph.checkpoint.postgres import PostgresSaver
        old = PostgresSaver(connection)
    else:
        with needing("langgraph-checkpoint-sqlite"):
            from langgraph.checkpoint.sqlite import SqliteSaver
        old = SqliteSaver(sqlite(location, "checkpoints", cleanup))
    return _of_one_user(partial(import_checkpoints, old, owner=owner), request)


def _owner(request: Request, finder: Any, option: str) -> Any:
    if not (finder or request.user) and request.audience == "user":
        raise click.UsageError(
            f"Say whose data it is, with {option}, or with --user if it is all one user's."
        )
    return finder or request.user


def _of_one_user(importer: Importer, request: Request) -> Importer:
    """Return the importer, once a dry run has shown that no metadata names an owner other than --user."""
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
    """Return the owner that the first matching pattern finds in a namespace."""
    for pattern in patterns:
        labels = zip(pattern, namespace, strict=False)
        if len(namespace) >= len(pattern) and all(wanted in (_USER, "*", label) for wanted, label in labels):
            return namespace[pattern.index(_USER)]
    return None


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise CommandError(needs_extra("Reading this store", extra)) from error


@contextmanager
def needing(package: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise CommandError(f"Reading this store needs another package: pip install {package}") from error


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def is_http(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def chroma_collection(location: str, name: str | None, cleanup: ExitStack) -> Any:
    import chromadb
    from chromadb.config import Settings

    settings = Settings(anonymized_telemetry=False)
    folder = None if is_http(location) else _copy_of_folder(location, CHROMA_FILE, cleanup)
    # Chroma raises a bare Exception for a proxy's error page.
    with _failures_named("Chroma", Exception):
        if folder is None:
            url = urlsplit(location)
            is_secure = url.scheme == "https"
            port = url.port or (443 if is_secure else 80)
            client: Any = chromadb.HttpClient(location, port, is_secure, settings=settings)
        else:
            client = chromadb.PersistentClient(folder, settings)
        cleanup.callback(client.close)
        collections = {collection.name: collection for collection in client.list_collections()}
    return collections[_chosen(name, list(collections))]


def qdrant_collection(location: str, name: str | None, cleanup: ExitStack) -> tuple[Any, str]:
    with needing_extra("mem0"):
        from qdrant_client import QdrantClient
        from qdrant_client.http.exceptions import ApiException

    cleanup.enter_context(_failures_named("Qdrant", ApiException))
    if is_http(location):
        client = QdrantClient(
            url=location, api_key=os.environ.get("QDRANT_API_KEY"), check_compatibility=False
        )
    else:
        client = QdrantClient(path=_copy_of_folder(location, QDRANT_FILE, cleanup))
    cleanup.callback(client.close)
    return client, _chosen(name, [each.name for each in client.get_collections().collections])


def postgres(url: str, table: str, cleanup: ExitStack) -> Any:
    """Open a read-only connection to a database that has this table."""
    with needing_extra("postgres"):
        import psycopg
        from psycopg.rows import dict_row

    cleanup.enter_context(_failures_named("PostgreSQL", psycopg.Error))
    connection = cleanup.enter_context(psycopg.connect(url, autocommit=True, row_factory=dict_row))
    connection.execute("SET default_transaction_read_only = on")
    if not connection.execute("SELECT 1 WHERE to_regclass(%s) IS NOT NULL", [table]).fetchone():
        raise CommandError(f"That database has no table {table}. Check the URL and --from.")
    return connection


def sqlite(location: str, table: str, cleanup: ExitStack) -> sqlite3.Connection:
    """Open a temporary copy of a SQLite file that has this table."""
    path = Path(location).expanduser().resolve()
    if not path.is_file():
        raise CommandError("There is no such file. Name a SQLite file or a postgresql:// URL.")
    cleanup.enter_context(_failures_named("SQLite", sqlite3.Error, OSError))
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    copy = sqlite3.connect(folder / "copy", check_same_thread=False, isolation_level=None)
    cleanup.callback(copy.close)
    with path.open("rb") as file:
        # Even a reader creates a write-ahead log, if the database is in that mode and nobody has it open.
        is_at_rest = file.read(19)[18:] == b"\x02" and not Path(f"{path}-wal").exists()
    mode = "immutable=1" if is_at_rest else "mode=ro"
    with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as original:
        original.backup(copy)
    if not copy.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
        raise CommandError(f"{location} has no table {table}. Check the path and --from.")
    return copy


def _copy_of_folder(location: str, sign: str, cleanup: ExitStack) -> str:
    folder = Path(location).expanduser()
    if not os.path.isfile(folder / sign):  # noqa: PTH113, since Path.is_file raises if access is denied
        raise CommandError(
            f"There is no readable {sign} there. Name the store's folder, or its server's URL."
        )
    with _failures_named("The folder", OSError):
        # Plain copies, so that those of read-only files can be opened.
        copy = cleanup.enter_context(tempfile.TemporaryDirectory())
        for file in filter(Path.is_file, folder.rglob("*")):
            (target := copy / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    return copy


def _chosen(name: str | None, names: list[str]) -> str:
    if name is None:
        # Mem0 keeps collections of its own beside the memories.
        likely = [each for each in names if each != "mem0migrations" and not each.endswith("_entities")]
        name = likely[0] if len(likely) == 1 else None
    if name is None or name not in names:
        raise CommandError(
            f"Name a collection with --collection. That store has: {', '.join(sorted(names)) or 'none'}."
        )
    return name


@contextmanager
def _failures_named(store: str, *kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        # Its own message may quote a password or a row.
        raise CommandError(
            f"{store} could not be read ({type(error).__name__}). Check the location, and that the store is "
            "whole, reachable and open to you. A rerun goes on from where this stopped."
        ) from error
