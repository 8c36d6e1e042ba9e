"""Connections and transactions, and all that differs between SQLite and PostgreSQL.

Connections are in autocommit mode and transactions are explicit. A query bounded by a position needs
none, since nothing at or before a committed position changes.
"""

import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, Table

from wmledger.model.errors import InputError, NotFoundError, StorageError, needs_extra
from wmledger.store.schema import REVISION
from wmledger.store.vacuum import rewrite_tables

LOCK_WAIT_SECONDS = 900
_PRAGMAS = ("synchronous=FULL", "secure_delete=ON", "cache_size=-200000", "journal_size_limit=67108864")


class Database:
    def __init__(self, location: str | Path) -> None:
        location = str(location)
        try:
            url = sa.make_url(location) if "://" in location else sa.URL.create("sqlite", database=location)
        except (sa.exc.ArgumentError, ValueError):
            raise InputError("the ledger's URL is malformed; expected postgresql://USER@HOST/DATABASE") from None
        self.path: Path | None = None
        options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True, "max_overflow": 64}
        if url.get_backend_name() == "sqlite":
            self.path = Path(url.database or "").expanduser().absolute()
            self.name = str(self.path)
            self.engine = sa.create_engine(
                sa.URL.create("sqlite", database=self.name), creator=self._open_file, **options
            )
        elif url.get_backend_name() in ("postgresql", "postgres"):
            # This form is safe to print or to send to a worker.
            bare = sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database, url.query)
            self.name = bare.difference_update_query(["password", "sslpassword"]).render_as_string()
            with needs_extra("postgres"):
                self.engine = sa.create_engine(url.set(drivername="postgresql+psycopg"), pool_size=16, **options)
        else:
            raise InputError(f"a ledger is an SQLite file or a postgresql:// URL, not {url.get_backend_name()}")
        self._driver_error: type[Exception] = self.engine.dialect.loaded_dbapi.Error
        self._one_writer = threading.Lock()

    def _open_file(self) -> sqlite3.Connection:
        assert self.path
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw", LOCK_WAIT_SECONDS, uri=True, check_same_thread=False, isolation_level=None
        )
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sa.exc.SQLAlchemyError, self._driver_error) as error:
            # A restarted server leaves every pooled connection dead.
            self.engine.dispose()
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
            raise StorageError(f"{self.name}: {cause}") from None

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        with self.connect() as connection:
            cursor = connection.connection.cursor()
            cursor.execute(begin)
            try:
                yield connection
                cursor.execute("COMMIT")
            except BaseException:
                with suppress(self._driver_error):
                    cursor.execute("ROLLBACK")
                raise

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        """A transaction under the ledger's one write lock. Readers are not held up."""
        begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(8605673218473887090)"
        with self._one_writer, self._transaction("BEGIN IMMEDIATE" if self.path else begin) as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self._transaction("BEGIN" if self.path else "BEGIN ISOLATION LEVEL REPEATABLE READ") as connection:
            yield connection

    def revision(self, connection: Connection) -> str | None:
        exists = "SELECT name FROM sqlite_master WHERE name = 'alembic_version'"
        if connection.exec_driver_sql(exists if self.path else "SELECT to_regclass('alembic_version')").scalar():
            return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        return None

    def check(self, *, upgrading: bool = False) -> str:
        """The schema revision; refuses one that this version cannot use."""
        revision = None
        if self.path is None or self.path.is_file():
            with self.connect() as connection:
                revision = self.revision(connection)
        if revision is None:
            raise NotFoundError(f"no ledger at {self.name}; `wmledger init` creates one, --ledger names another")
        if revision > REVISION:
            raise StorageError(f"{self.name} has schema {revision}, newer than {REVISION}; install a newer wmledger")
        if revision < REVISION and not upgrading:
            raise StorageError(f"{self.name} has schema {revision}, older than {REVISION}; run `wmledger upgrade`")
        return revision

    def prepare(self) -> None:
        """Make an SQLite ledger's file, if it is not there."""
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch()
        except OSError as error:
            raise StorageError(f"cannot create {self.name}: {error.strerror}") from None
        with self.connect() as connection:
            # Changing the journal mode does not wait for a lock, so racing creators take turns here.
            while connection.exec_driver_sql("PRAGMA journal_mode").scalar() != "wal":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                connection.exec_driver_sql("COMMIT")
                try:
                    if connection.exec_driver_sql("PRAGMA journal_mode=WAL").scalar() != "wal":
                        raise StorageError(f"{self.name} is on a file system that cannot hold SQLite's WAL")
                except sa.exc.OperationalError as error:
                    if "locked" not in str(error.orig):
                        raise

    def migrate(self, connection: Connection) -> None:
        from alembic import command, config, util

        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "wmledger.migrations:.")
        try:
            command.upgrade(settings, "head")
        except util.CommandError as error:
            raise StorageError(f"{self.name}: {error}") from None

    def scrub(self, *tables: Table) -> None:
        """Leave no deleted bytes in the database's own files."""
        with self._one_writer, self.connect() as connection:
            if self.path is None:
                rewrite_tables(connection, tables, LOCK_WAIT_SECONDS)
                return
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise StorageError("a long reader keeps old bytes in the WAL; run this command again once it ends")


def insert(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Bulk insert of tuples in the table's column order, straight to the driver."""
    if not rows:
        return
    cursor: Any = connection.connection.cursor()
    into = f"{table.name} ({', '.join(table.c.keys())})"
    if connection.dialect.name == "sqlite":
        cursor.executemany(f"INSERT INTO {into} VALUES ({','.join('?' * len(rows[0]))})", rows)
    elif len(rows) == 1:
        cursor.execute(f"INSERT INTO {into} VALUES ({','.join(['%s'] * len(rows[0]))})", rows[0])
    else:
        with cursor.copy(f"COPY {into} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types([{int: "int8", str: "text", bytes: "bytea"}[c.type.python_type] for c in table.c])
            for row in rows:
                copy.write_row(row)


def run(connection: Connection, sql: str, *parameters: Any) -> Any:
    """A fixed statement on the path of every append, straight to the driver. Parameters are `?`."""
    cursor = connection.connection.cursor()
    cursor.execute(sql if connection.dialect.name == "sqlite" else sql.replace("?", "%s"), parameters)
    return cursor


def stream(connection: Connection, table: Table) -> Iterator[Sequence[Sequence[Any]]]:
    """Every row of a table, a page at a time, within a snapshot."""
    select = f"SELECT {', '.join(table.c.keys())} FROM {table.name}"
    size = 1 if table.name == "tokenizers" else 100 if table.name == "contents" else 5000
    if connection.dialect.name == "sqlite":
        cursor = run(connection, select)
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
        rows = ((value, json.loads(found)) for value, found in run(connection, sql, known, most, json.dumps(values)))
    else:
        sql = f"SELECT * FROM (SELECT value, ARRAY({holders}) AS found FROM unnest(?::bigint[]) AS value OFFSET 0) AS x"
        rows = run(connection, sql + " WHERE cardinality(found) > 0", known, most, f"{{{json.dumps(values)[1:-1]}}}")
    return {value: found for value, found in rows if found}
