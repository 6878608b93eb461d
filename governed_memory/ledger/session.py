"""One database transaction, in which writes wait to travel with the next read or with the commit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from governed_memory.errors import StorageError

Parameters = Mapping[str, object]
Query = tuple[str, Parameters]
Write = tuple[str, Sequence[Parameters]]
# Runs the writes and then the queries, and returns each query's rows.
Runner = Callable[[Sequence[Write], Sequence[Query]], list[list[Any]]]


def one_by_one(connection: Any, writes: Sequence[Write], queries: Sequence[Query]) -> list[list[Any]]:
    cursor = connection.cursor()
    for sql, rows in writes:
        if len(rows) == 1:
            cursor.execute(sql, rows[0])
        else:
            cursor.executemany(sql, rows)
    return [cursor.execute(*query).fetchall() for query in queries]


class Session:
    """Statements on a driver's connection. With PostgreSQL, all that is sent together takes one round trip.

    Attributes:
        failure: What went wrong with a statement. The transaction can then only be rolled back.
    """

    def __init__(self, run: Runner, backend: str, *, defers: bool = True) -> None:
        self._run = run
        self.backend = backend
        self._defers = defers
        self._waiting: list[Write] = []
        # Where in `_waiting` the part that can be undone begins, or None once a savepoint marks it.
        self._mark: int | None = 0
        self._is_marking = False
        self.failure: BaseException | None = None

    def write(self, sql: str, rows: Sequence[Parameters] = ({},)) -> None:
        self._waiting.append((sql, rows))
        if not self._defers:
            self.send()

    def send(self, *queries: Query) -> list[list[Any]]:
        """Run the waiting writes, then the queries, and return each query's rows."""
        if self.failure:
            raise StorageError(
                f"An earlier statement in the transaction failed with {type(self.failure).__name__}, so this "
                "call changed nothing. Try again."
            ) from self.failure
        if self._is_marking and self._mark is not None and self._mark < len(self._waiting):
            self._waiting.insert(self._mark, ("SAVEPOINT call", [{}]))
            self._mark = None
        elif self._mark:
            self._mark = 0
        writes, self._waiting = self._waiting, []
        try:
            return self._run(writes, queries) if writes or queries else []
        except BaseException as error:
            self.failure = error
            raise

    def mark(self) -> None:
        """Let `undo` take back what is written from here on."""
        self._is_marking, self._mark = True, len(self._waiting)

    def keep(self) -> None:
        if self._mark is None:
            self.write("RELEASE SAVEPOINT call")
        self._is_marking = False

    def undo(self) -> None:
        del self._waiting[self._mark or 0 :]
        if self._mark is None:
            self.write("ROLLBACK TO SAVEPOINT call")
        self.keep()
