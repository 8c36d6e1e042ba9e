"""Takes deleted rows out of PostgreSQL's table files.

VACUUM FULL reports success even if it copied deleted rows that an open transaction can still see, or
skipped a table that the role does not own. Both are ruled out here.
"""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, Table

from wmledger.model.errors import StorageError

# A writer in any database of the server holds back the snapshot of VACUUM itself.
_OLDER = """
    SELECT min(pid) FROM pg_stat_activity, age(%s::xid8::xid) AS deletion
    WHERE pid <> pg_backend_pid() AND usesysid IS NOT NULL
    AND (age(backend_xid) > deletion OR datname = current_database() AND age(backend_xmin) > deletion)
"""


def rewrite_tables(connection: Connection, tables: Sequence[Table], wait_seconds: float) -> None:
    deletion = connection.exec_driver_sql("SELECT pg_current_xact_id()::text").scalar()
    deadline = time.monotonic() + wait_seconds
    while process := connection.exec_driver_sql(_OLDER, (deletion,)).scalar():
        if time.monotonic() > deadline:
            raise StorageError(f"server process {process} still sees the old rows; run this command again once it ends")
        time.sleep(0.05)
    for table in tables:
        file_of = f"SELECT pg_relation_filenode('{table.name}')"
        before = connection.exec_driver_sql(file_of).scalar()
        connection.exec_driver_sql(f"VACUUM FULL {table.name}")
        if connection.exec_driver_sql(file_of).scalar() == before:
            raise StorageError(f"old bytes remain in the files of `{table.name}`; run this command again as its owner")
