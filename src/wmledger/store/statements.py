"""The statements that go straight to the driver: bulk inserts, scans and the fingerprint look-up."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Table

_ROWS_PER_INSERT = 100


def cursor_of(connection: Connection) -> Any:
    """One driver cursor for each connection, since psycopg's are slow to make."""
    info = connection.info
    if "cursor" not in info:
        cursor = info["cursor"] = connection.connection.cursor()
        if adapters := getattr(cursor, "adapters", None):
            # For COPY, psycopg would pick a dumper for bytea that is written in Python.
            adapters.register_dumper(None, adapters.get_dumper(bytes, "b"))
    return info["cursor"]


@cache
def _insert_sql(table: Table, rows: int) -> str:
    row = f"({','.join('?' * len(table.c))})"
    return f"INSERT INTO {table.name} ({', '.join(table.c.keys())}) VALUES {','.join([row] * rows)}"


def insert(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Bulk insert of tuples in the table's column order, straight to the driver."""
    if len(rows) < 2:
        for row in rows:
            run(connection, _insert_sql(table, 1), *row)
    elif connection.dialect.name == "sqlite":
        whole = len(rows) - len(rows) % _ROWS_PER_INSERT
        groups = ([*chain(*rows[at : at + _ROWS_PER_INSERT])] for at in range(0, whole, _ROWS_PER_INSERT))
        cursor_of(connection).executemany(_insert_sql(table, _ROWS_PER_INSERT), groups)
        cursor_of(connection).executemany(_insert_sql(table, 1), rows[whole:])
    else:
        sql = f"COPY {table.name} ({', '.join(table.c.keys())}) FROM STDIN (FORMAT BINARY)"
        with cursor_of(connection).copy(sql) as copy:
            copy.set_types([{int: "int8", str: "text", bytes: "bytea"}[c.type.python_type] for c in table.c])
            for row in rows:
                copy.write_row(row)


def run(connection: Connection, sql: str, *parameters: Any) -> list[Any]:
    """A fixed statement on the path of every append, straight to the driver. Parameters are `?`."""
    cursor = cursor_of(connection)
    if connection.dialect.name == "sqlite":
        return list(cursor.execute(sql, parameters))
    cursor.execute(sql.replace("?", "%s"), parameters)
    return [] if cursor.rownumber is None else list(cursor.fetchall())


def stream(connection: Connection, table: Table) -> Iterator[Sequence[Sequence[Any]]]:
    """Every row of a table, a page at a time, within a snapshot."""
    select = f"SELECT {', '.join(table.c.keys())} FROM {table.name}"
    size = 1 if table.name == "tokenizers" else 100 if table.name == "contents" else 5000
    if connection.dialect.name == "sqlite":
        cursor: Any = connection.connection.cursor()
        cursor.execute(select)
        yield from iter(lambda: cursor.fetchmany(size), [])
        return
    run(connection, f"DECLARE every_row BINARY NO SCROLL CURSOR FOR {select}")
    pages: Any = connection.connection.cursor()
    yield from iter(lambda: pages.execute(f"FETCH {size} FROM every_row", binary=True, prepare=False).fetchall(), [])
    run(connection, "CLOSE every_row")


def earliest_holders(connection: Connection, values: list[int], known: int, most: int) -> dict[int, list[int]]:
    """For each stored fingerprint among `values`, the earliest records up to `known` that hold it."""
    holders = (
        "SELECT position FROM fingerprints WHERE fingerprint = value AND position <= ? "
        "ORDER BY valid_second, position LIMIT ?"
    )
    if connection.dialect.name == "sqlite":
        sql = (
            f"SELECT value, (SELECT json_group_array(position) FROM ({holders})) FROM json_each(?) "
            "WHERE EXISTS (SELECT 1 FROM fingerprints WHERE fingerprint = value)"
        )
        rows: Iterator[Any] = (
            (value, json.loads(found)) for value, found in run(connection, sql, known, most, json.dumps(values))
        )
    else:
        sql = f"SELECT * FROM (SELECT value, ARRAY({holders}) AS found FROM unnest(?::bigint[]) AS value OFFSET 0) AS x"
        rows = iter(
            run(connection, sql + " WHERE cardinality(found) > 0", known, most, f"{{{json.dumps(values)[1:-1]}}}")
        )
    return {value: found for value, found in rows if found}
