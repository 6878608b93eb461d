"""Round trips to PostgreSQL: what travels together, and what a failure leaves of the connection."""

import uuid

import psycopg
import pytest

from governed_memory import GovernedMemory
from governed_memory.ledger import pipeline
from governed_memory.ledger.pipeline import Pipeline
from integrations_tests.support import JANE, KEY, hashed_words

ADD = "INSERT INTO t VALUES (%(name)s, %(body)s, %(size)s, %(flag)s)"
ROW = {"name": "it's 100% é $1 %(body)s", "body": bytes(range(256)), "size": 2**40, "flag": False}


@pytest.fixture(params=[True, False], ids=["prepared", "unprepared"])
def run(request, new_postgres_url):
    with psycopg.connect(new_postgres_url(), autocommit=True) as connection:
        connection.execute("CREATE TABLE t (name text PRIMARY KEY, body bytea, size bigint, flag boolean)")
        yield Pipeline(connection, may_prepare=request.param)


@pytest.fixture
def trips(monkeypatch):
    made, real = [], Pipeline.__call__
    monkeypatch.setattr(Pipeline, "__call__", lambda *given: made.append(given[2]) or real(*given))
    return made


def test_values_come_back_as_they_went(run):
    blank = {"name": "", "body": b"", "size": None, "flag": None}
    queries = [("SELECT * FROM t ORDER BY name", {}), ("SELECT %(n)s::int %% 4 + %(n)s", {"n": 5})]
    assert run([(ADD, [ROW, blank])], queries) == [[tuple(blank.values()), tuple(ROW.values())], [(6,)]]


def test_a_nul_is_refused_and_does_not_cut_a_text_short(run):
    with pytest.raises(psycopg.DataError):
        run([(ADD, [ROW | {"name": "jane\0bob"}])], [])


def test_a_statement_that_was_skipped_after_an_error_works_later(run):
    count = ("SELECT count(*) FROM t", {})
    with pytest.raises(psycopg.errors.UniqueViolation):
        run([(ADD, [ROW, ROW])], [count])
    assert run([(ADD, [ROW])], [count]) == [[(1,)]]


def test_more_than_the_sockets_hold_goes_both_ways_at_once(run):
    echoes = [("SELECT %(body)s::bytea", {"body": bytes([number]) * 2**20}) for number in range(40)]
    assert run([], echoes) == [[(given["body"],)] for _, given in echoes]


def test_an_interrupted_call_stores_nothing_and_the_next_gets_its_own_answers(new_postgres_url, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with GovernedMemory(new_postgres_url(), key=KEY, embedder=hashed_words, pool_size=1) as memory:
        state = memory.conversation(JANE, id="t").state
        with (
            monkeypatch.context() as patched,
            pytest.raises(KeyboardInterrupt),
            state.transaction() as opened,
        ):
            opened.put("lost", b"1")
            patched.setattr(pipeline.Pipeline, "_results", interrupt)
            opened.items()
        assert state.items() == {}


def test_ids_that_name_nothing_are_looked_up_together(new_postgres_url, trips):
    with GovernedMemory(new_postgres_url(), key=KEY) as memory:
        chat = memory.conversation(JANE, id="t")
        trips.clear()
        assert chat.get_many([str(uuid.uuid4()) for _ in range(50)]) == [None] * 50
        assert len(trips) == 3


def test_what_other_processes_changed_in_the_digest_comes_with_the_lock(new_postgres_url, trips):
    url = new_postgres_url()
    with GovernedMemory(url, key=KEY, embedder=hashed_words) as one, GovernedMemory(url, key=KEY) as other:
        chat = one.conversation(JANE)
        chat.write_many({"text": f"note {number}"} for number in range(200))
        for number in range(20):
            other.conversation(JANE, id=str(number))
            trips.clear()
            chat.write(f"change {number}", key="k", index=False)
            assert len(trips) == 3, "The lock, the key's versions, and the commit."
