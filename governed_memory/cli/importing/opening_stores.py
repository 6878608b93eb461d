"""Opening another store so that nothing in it can change. Each library is loaded only when it is needed.

Chroma, Qdrant and LangGraph's SQLite classes all write to files that they open, so they are given a copy.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from governed_memory.cli.failures import CommandError
from governed_memory.extras import needs_extra

CHROMA_FILE, QDRANT_FILE = "chroma.sqlite3", "meta.json"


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
    import httpx
    from chromadb.config import Settings
    from chromadb.errors import ChromaError

    settings = Settings(anonymized_telemetry=False)
    cleanup.enter_context(_failures_named("Chroma", ChromaError, httpx.HTTPError))
    with _failures_named("Chroma", ValueError):
        if is_http(location):
            url = urlsplit(location)
            is_secure = url.scheme == "https"
            port = url.port or (443 if is_secure else 80)
            client: Any = chromadb.HttpClient(location, port, is_secure, settings=settings)
        else:
            client = chromadb.PersistentClient(_copy_of_folder(location, CHROMA_FILE, cleanup), settings)
    cleanup.callback(client.close)
    names = [collection.name for collection in client.list_collections()]
    return client.get_collection(_chosen(name, names), embedding_function=None)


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
    """A connection that the server lets do nothing but read."""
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
