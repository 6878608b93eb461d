"""Many statements in one round trip to PostgreSQL, through psycopg's binding of libpq.

psycopg's own pipeline makes a system call for each statement, which was half of an audited call's CPU time.
"""

import re
import selectors
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from typing import Any

from psycopg import Connection, OperationalError
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus, Format
from psycopg.pq.abc import PGresult

from governed_memory.ledger.drivers import is_ready
from governed_memory.ledger.session import Query, Write


class Pipeline:
    """Runs statements on one connection, preparing each once if `may_prepare`."""

    def __init__(self, connection: Connection[Any], *, may_prepare: bool) -> None:
        self._connection, self._libpq = connection, connection.pgconn
        self._types = Transformer(connection)
        self._may_prepare = may_prepare
        self._prepared: set[str] = set()

    def __call__(self, writes: Sequence[Write], queries: Sequence[Query]) -> list[list[Any]]:
        statements = [*((sql, row) for sql, rows in writes for row in rows), *queries]
        try:
            self._libpq.enter_pipeline_mode()
            preparing: dict[str, int] = {}
            places = []
            for at, (sql, parameters) in enumerate(statements):
                if self._may_prepare and sql not in self._prepared and sql not in preparing:
                    preparing[sql] = at + len(preparing)
                    self._libpq.send_prepare(*_numbered(sql)[:2])
                places.append(at + len(preparing))
                self._send(sql, parameters)
            results = self._results()
            self._libpq.exit_pipeline_mode()
        except BaseException:
            # Answers may still be on their way. The server undoes the transaction.
            self._connection.close()
            raise
        self._prepared |= {
            sql for sql, at in preparing.items() if results[at].status == ExecStatus.COMMAND_OK
        }
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
        return [self._rows(results[at]) for at in places[len(places) - len(queries) :]]

    def _send(self, sql: str, parameters: Any) -> None:
        name, text, names = _numbered(sql)
        given = [parameters[each] for each in names]
        kinds = [PyFormat.BINARY if type(each) is bytes else PyFormat.TEXT for each in given]
        values = self._types.dump_sequence(given, kinds)
        if self._may_prepare:
            self._libpq.send_query_prepared(name, values, self._types.formats, Format.BINARY)
        else:
            self._libpq.send_query_params(text, values, None, self._types.formats, Format.BINARY)

    def _results(self) -> list[PGresult]:
        libpq, results = self._libpq, list[PGresult]()
        libpq.pipeline_sync()
        while libpq.flush():
            is_ready(libpq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            libpq.consume_input()
        while libpq.status == ConnStatus.OK:
            if libpq.is_busy():
                is_ready(libpq.socket, selectors.EVENT_READ)
                libpq.consume_input()
            elif result := libpq.get_result():
                if result.status == ExecStatus.PIPELINE_SYNC:
                    return results
                results.append(result)
        raise OperationalError("the connection was lost")

    def _rows(self, result: PGresult) -> list[Any]:
        self._types.set_pgresult(result)
        rows = self._types.load_rows(0, result.ntuples, tuple)
        # It would keep the result, with its wrapped keys, until the next one.
        self._types.set_pgresult(None)
        return rows


@cache
def _numbered(sql: str) -> tuple[bytes, bytes, list[str]]:
    """A name for the statement, its text with $1 in place of %(name)s, and its parameters in that order."""
    names = list(dict.fromkeys(re.findall(r"%\((\w+)\)s", sql)))
    text = (sql % {name: f"${number}" for number, name in enumerate(names, 1)}).encode()
    return sha256(text).hexdigest()[:32].encode(), text, names
