"""SQLAlchemy writes each statement's SQL once; the driver then runs it directly.

An audited call runs about ten small statements, and `Connection.execute` spends several times longer on each
than SQLite does. Only text, integers, booleans and bytes are stored, which both drivers take as they are.
"""

from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, cast

from sqlalchemy import ClauseElement, Dialect, Select
from sqlalchemy.dialects.postgresql import psycopg
from sqlalchemy.dialects.sqlite import pysqlite
from sqlalchemy.sql.compiler import SQLCompiler


class Prepared(NamedTuple):
    sql: str
    constants: Mapping[str, object]
    row: Callable[[Iterable[object]], Any]


@cache
def prepared(statement: ClauseElement, backend: str, names: tuple[str, ...], among: int = 0) -> Prepared:
    """`statement` must be a module's constant. Its expanding parameter becomes among_1 to among_N."""
    dialect = _dialect(backend)
    if not isinstance(statement, Select):
        compiled = cast(SQLCompiler, statement.compile(dialect=dialect, column_keys=list(names)))
        return Prepared(str(compiled), compiled.params, tuple)
    given: dict[str, object] = dict.fromkeys(names)
    expanded = statement.compile(dialect=dialect).construct_expanded_state(
        given | ({"among": [""] * among} if among else {})
    )
    row = namedtuple("row", list(statement.selected_columns.keys()))  # type: ignore[misc]
    return Prepared(expanded.statement, expanded.parameters, row._make)


@cache
def _dialect(backend: str) -> Dialect:
    kind: Any = pysqlite.dialect if backend == "sqlite" else psycopg.dialect
    return cast(Dialect, kind(paramstyle="named" if backend == "sqlite" else "pyformat"))
