"""Locations as people type them, and databases as they find them."""

import uuid
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from governed_memory import GovernedMemory, Principal, StorageError
from integrations_tests.support import KEY, hashed_words, texts


def keeps_a_note(location, tenant="北京"):
    with GovernedMemory(location, key=KEY, embedder=hashed_words) as memory:
        caller = Principal("dana", tenant=tenant, roles=["admin"])
        memory.conversation(caller).write("茶 at noon")
        return (
            texts(memory.conversation(caller).search("茶")) == ["茶 at noon"]
            and memory.admin(caller).verify().ok
        )


@pytest.fixture
def new_database(postgres_server):
    def create(encoding):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(postgres_server, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        return f"{postgres_server.removesuffix('postgres')}{name}"

    return create


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2", "postgresql+asyncpg"])
def test_any_postgres_scheme(new_postgres_url, scheme):
    assert keeps_a_note(new_postgres_url().replace("postgresql", scheme, 1))


def test_a_postgres_url_read_from_a_file(new_postgres_url):
    assert keeps_a_note(f" {new_postgres_url()}\r\n")


def test_postgres_by_its_sockets_folder(new_postgres_url):
    url = new_postgres_url()
    with psycopg.connect(url) as connection:
        (folder,) = connection.execute("SHOW unix_socket_directories").fetchone()
    assert keeps_a_note(url.replace("127.0.0.1", quote(folder, safe="")))


def test_postgres_with_no_encoding(new_database):
    """It is what initdb makes under the C locale."""
    assert keeps_a_note(new_database("SQL_ASCII"))


def test_postgres_in_an_encoding_that_lacks_a_names_letters(new_database):
    url = new_database("LATIN1")
    assert keeps_a_note(url, tenant="café")
    with pytest.raises(StorageError, match="LATIN1"):
        keeps_a_note(url)


def test_postgres_whatever_the_clients_encoding(new_postgres_url, monkeypatch):
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    assert keeps_a_note(new_postgres_url())


@pytest.mark.parametrize("query", ["prepare_threshold=0", "autocommit=true", "plugin=x", "pgbouncer=true"])
def test_postgres_takes_only_libpqs_options(new_postgres_url, query):
    with pytest.raises(StorageError, match=f'libpq.*"{query.partition("=")[0]}"'):
        GovernedMemory(f"{new_postgres_url()}&{query}", key=KEY)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("postgresql://me:hunter2@/db?host=127.0.0.1&port=x", "not a valid URL"),
        ("postgresql://me:hunter2@127.0.0.1:1,127.0.0.1:2/db", r"several hosts.*\?host="),
        (Path("postgresql://me:hunter2@127.0.0.1/db"), "not a valid URL"),
        ("host=127.0.0.1 dbname=db password=hunter2", "not a valid URL"),
        ("a\0b", "cannot be used as a memory folder"),
        ("~no-such-user/memory", "cannot be used as a memory folder"),
    ],
)
def test_a_mistaken_location_is_refused_and_makes_no_folder(tmp_path, monkeypatch, location, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StorageError, match=message) as raised:
        GovernedMemory(location, key=KEY)
    assert "hunter2" not in str(raised.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["what?mode=ro#%41", "host=a/user=b", "postgres data"])
def test_a_folder_may_have_an_odd_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert keeps_a_note(name)
    assert (tmp_path / name / "ledger.sqlite3").exists()
