"""Fast execution of the statements that every command needs.

SQLAlchemy's overhead per statement is ten times what SQLite takes to run it. So these are compiled
once, and go straight to the driver. Values are passed and returned in the driver's own types.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import ClauseElement, Connection, Dialect, Insert, Table, insert
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import ExpandedState, SQLCompiler

Values = Mapping[str, Any]


def run(db: Connection, statement: ClauseElement, *values: Values) -> list[tuple[Any, ...]]:
    """Run once for each of `values`. Pass a constant statement, or it is compiled every time."""
    lists = {name: tuple(it) for name, it in values[0].items() if isinstance(it, list | tuple)}
    shape = tuple((name, len(lists[name]) if name in lists else None) for name in values[0])
    compiled = _compiled(statement, db.dialect, shape)
    given = [{**compiled.parameters, **each} for each in values]
    for name, items in lists.items():
        given[0].update(zip(compiled.parameter_expansion[name], items, strict=True))
    return run_text(db, compiled.statement, *given)


def run_text(db: Connection, sql: str, *values: Values) -> list[tuple[Any, ...]]:
    cursor, driver_error = db.connection.cursor(), db.dialect.loaded_dbapi.Error
    try:
        if len(values) > 1:
            cursor.executemany(sql, values)
        else:
            cursor.execute(sql, *values)
        return list(cursor.fetchall()) if cursor.description else []
    except driver_error as error:
        raise DBAPIError.instance(sql, None, error, driver_error) from error
    finally:
        cursor.close()


def scalar(db: Connection, query: ClauseElement, values: Values) -> Any:
    rows = run(db, query, values)
    return rows[0][0] if rows else None


def add(db: Connection, table: Table, *rows: Values) -> None:
    run(db, _insert(table), *rows)


@cache  # `_compiled` recognises a statement by its identity
def _insert(table: Table) -> Insert:
    return insert(table).inline()


@lru_cache(maxsize=1024)  # compiling each time would add over half to the service's CPU time
def _compiled(
    statement: ClauseElement, dialect: Dialect, shape: tuple[tuple[str, int | None], ...]
) -> ExpandedState:
    """Compile a statement for the parameter names and list lengths in `shape`."""
    example = {name: None if length is None else [None] * length for name, length in shape}
    compiler = statement.compile(dialect=dialect, column_keys=list(example))
    assert isinstance(compiler, SQLCompiler)
    return compiler.construct_expanded_state(example)
