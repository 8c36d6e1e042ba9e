"""Connections and transactions, on SQLite and PostgreSQL.

Connections are in autocommit mode and transactions are explicit. A query bounded by a position needs
none, since nothing at or before a committed position changes.
"""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, Table

from wmledger.model.errors import InputError, NotFoundError, StorageError, needs_extra
from wmledger.store.schema import REVISION
from wmledger.store.statements import cursor_of, run
from wmledger.store.vacuum import rewrite_tables

LOCK_WAIT_SECONDS = 900
_LOCK_POSTGRESQL = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(8605673218473887090)"
_PRAGMAS = ("synchronous=FULL", "secure_delete=ON", "cache_size=-16000", "journal_size_limit=67108864")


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
        self._errors: tuple[type[Exception], ...] = sa.exc.SQLAlchemyError, self.engine.dialect.loaded_dbapi.Error
        self._writer: Connection | None = None
        self._one_writer = threading.Lock()

    def _open_file(self) -> sqlite3.Connection:
        assert self.path
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            timeout=LOCK_WAIT_SECONDS,
            uri=True,
            check_same_thread=False,
            isolation_level=None,
        )
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
        self.engine.dispose()

    def _failure(self, error: Exception) -> StorageError:
        # A restarted server leaves every pooled connection dead.
        self.engine.dispose()
        cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
        advice = "; even to read it, SQLite must write beside it, so copy it to a folder of your own"
        return StorageError(f"{self.name}: {cause}{advice * ('readonly database' in cause)}")

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                try:
                    yield connection
                except self._errors:
                    # Or the pool would try to reset a dead connection, and log a traceback.
                    connection.invalidate()
                    raise
        except self._errors as error:
            raise self._failure(error) from None

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        """A transaction under the ledger's one write lock. Readers are not held up."""
        with self._one_writer:
            try:
                cursor = self._begin()
                assert self._writer is not None
                yield self._writer
                cursor.execute("COMMIT")
            except BaseException as error:
                self._drop_writer()
                if isinstance(error, self._errors):
                    raise self._failure(error) from None
                raise

    def _begin(self) -> Any:
        """The writing connection is kept open, since checking one out costs a third of an append."""
        begin = "BEGIN IMMEDIATE" if self.path else _LOCK_POSTGRESQL
        if self._writer is not None:
            try:
                return cursor_of(self._writer).execute(begin)
            except self._errors:
                if self.path:
                    raise
                # The server may have restarted since it was last used.
                self._drop_writer()
        self._writer = self.engine.connect()
        if self.path:
            # A chunk of records touches pages all over the fingerprint index.
            run(self._writer, "PRAGMA cache_size=-160000")
        return cursor_of(self._writer).execute(begin)

    def _drop_writer(self) -> None:
        if self._writer is not None:
            _end(self._writer)
            self._writer = None

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self.connect() as connection:
            try:
                run(connection, "BEGIN" if self.path else "BEGIN ISOLATION LEVEL REPEATABLE READ")
                yield connection
            finally:
                _end(connection)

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
            # ANALYZE copies sample rows of each index here, in builds that have this table.
            if run(connection, "SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat4'"):
                run(connection, "DELETE FROM sqlite_stat4")
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise StorageError("a long reader keeps old bytes in the WAL; run this command again once it ends")


def _end(connection: Connection) -> None:
    """Roll back and give the connection up; one that cannot even do that is thrown away."""
    try:
        connection.connection.cursor().execute("ROLLBACK")
    except (sa.exc.SQLAlchemyError, connection.dialect.loaded_dbapi.Error):
        connection.invalidate()
    connection.close()
