"""The log, what is sealed beside it, and the projections."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# In SQLite only an INTEGER primary key is the row id.
Number = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _required(name: str, kind: sa.types.TypeEngine) -> sa.Column:  # type: ignore[type-arg]
    return sa.Column(name, kind, nullable=False)


def _key(name: str, kind: sa.types.TypeEngine = Number) -> sa.Column:  # type: ignore[type-arg]
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def upgrade() -> None:
    text, blob = sa.Text(), sa.LargeBinary()
    op.create_table(
        "events",
        _key("position"),
        _required("type", text),
        _required("valid_at", Number),
        _required("recorded_at", Number),
        sa.Column("deployment", text),
        sa.Column("target", Number),
        sa.Column("identity", blob),
        _required("hash", blob),
        _required("body", blob),
    )
    op.create_index("events_by_type", "events", ["type", "position"])
    for column, unique in (("target", False), ("identity", True)):
        present = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"events_by_{column}", "events", [column], unique=unique, sqlite_where=present, postgresql_where=present
        )
    op.create_table("nodes", _key("level"), _key("number"), _required("hash", blob), sqlite_with_rowid=False)
    op.create_table(
        "head",
        _required("size", Number),
        _required("recorded_at", Number),
        _required("catalog_position", Number),
        _required("frontier", blob),
        _required("checkpoint", text),
    )
    op.create_table("tokenizers", _key("digest", text), _required("definition", blob))
    op.create_table("secrets", _key("name", text), _required("sealed", blob))
    op.create_table("contents", _key("position"), _required("sealed", blob))
    op.create_table(
        "revisions",
        _key("since"),
        sa.Column("until", Number),
        _required("target", Number),
        sa.Column("valid_at", Number),
        sa.Column("deployment", text),
        sa.Column("body", blob),
    )
    op.create_index("revisions_by_target", "revisions", ["target"])
    op.create_table("arrivals", _key("block"), _required("earliest", Number))
    op.create_table(
        "fingerprints", _key("fingerprint"), _key("valid_second"), _key("position"), sqlite_with_rowid=False
    )
    _refuse_changes("events", "nodes", "tokenizers")
    if op.get_bind().dialect.name == "postgresql":
        # ANALYZE would copy sample values into pg_statistic, where erasure does not reach.
        for table, column in (("secrets", "sealed"), ("contents", "sealed"), ("fingerprints", "fingerprint")):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET STATISTICS 0")


def _refuse_changes(*tables: str) -> None:
    message = "the ledger is append-only"
    if op.get_bind().dialect.name == "sqlite":
        for table in tables:
            for action in ("UPDATE", "DELETE"):
                op.execute(
                    f"CREATE TRIGGER {table}_no_{action.lower()} BEFORE {action} ON {table} "
                    f"BEGIN SELECT RAISE(ABORT, '{message}'); END"
                )
        # REPLACE deletes a row without firing its DELETE trigger.
        taken = {
            "events": "NEW.position <= (SELECT size FROM head) "
            "OR NEW.identity IS NOT NULL AND EXISTS (SELECT 1 FROM events WHERE identity = NEW.identity)",
            "nodes": "EXISTS (SELECT 1 FROM nodes WHERE level = NEW.level AND number = NEW.number)",
            "tokenizers": "EXISTS (SELECT 1 FROM tokenizers WHERE digest = NEW.digest)",
        }
        for table in tables:
            op.execute(
                f"CREATE TRIGGER {table}_no_replace BEFORE INSERT ON {table} WHEN {taken[table]} "
                f"BEGIN SELECT RAISE(ABORT, '{message}'); END"
            )
        return
    op.execute(f"CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE '{message}'; END$$")
    for table in tables:
        op.execute(
            f"CREATE TRIGGER {table}_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
            "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
        )
