"""One suite for both databases."""

import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import ordeals
import pytest
import sqlalchemy as sa
from alembic.config import Config
from alembic.script import ScriptDirectory
from ordeals import execute, marked, noise, read_tables, series_ledger, sql
from support import Clock

from wmledger import InputError, Ledger, MasterKeyError, NotFoundError, RefusedError, StorageError
from wmledger.model.events import EVENT_TYPES, Event, PolicySet
from wmledger.store import keyring, schema


def test_triggers_refuse_changes(location, tmp_path):
    ordeals.busy_ledger(location, tmp_path).close()
    before = read_tables(location)
    for table, column in (("events", "body"), ("nodes", "hash"), ("tokenizers", "definition")):
        wholesale = f"TRUNCATE {table}" if "://" in location else f"REPLACE INTO {table} SELECT * FROM {table}"
        for statement in (f"UPDATE {table} SET {column} = {column}", f"DELETE FROM {table}", wholesale):
            with pytest.raises(StorageError, match="append-only"):
                execute(location, statement)
    if "://" not in location:
        twin = "SELECT 999, type, 0, 0, NULL, NULL, identity, hash, body FROM events WHERE position = 3"
        with pytest.raises(StorageError, match="append-only"):
            execute(location, f"REPLACE INTO events {twin}")
    assert read_tables(location) == before


def test_a_batch_takes_consecutive_positions_and_one_time(location):
    with series_ledger(location, actor="importer") as ledger:
        recorded = ledger.record("rng", [noise(seed) for seed in range(130)])
        assert [each.position for each in recorded] == list(range(3, 133))
        assert len({(each.recorded_at, each.actor, each.version) for each in ledger.log(after=2)}) == 1
        assert ledger.verify().position == 132


def test_a_write_that_fails_leaves_no_trace(location):
    with series_ledger(location) as ledger:
        before = read_tables(location)
        with pytest.raises(ZeroDivisionError), ledger._writing() as (writer, _):
            writer.append([PolicySet(valid_at=writer.now, alpha=0.1)] * 70)
            raise ZeroDivisionError
        assert read_tables(location) == before
        assert ledger.set_policy(min_tokens=5).position == 3
        assert ledger.policy().alpha == 0.001


def test_order_and_earlier_answers_hold_under_a_frozen_then_an_earlier_clock(location):
    clock = Clock("2026-06-01")
    with series_ledger(location, clock=clock) as ledger:
        ledger.set_policy(alpha=0.01)
        ledger.set_policy(alpha=0.02)
        assert ledger.policy().alpha == 0.02
        clock.set("2026-05-01")
        ledger.set_policy(alpha=0.03)
        assert {each.recorded_at for each in ledger.log()} == {datetime(2026, 6, 1, tzinfo=UTC)}
        assert [ledger.policy(known_at=f"@{at}").alpha for at in (2, 3, 4, 5)] == [0.001, 0.01, 0.02, 0.03]
        assert ledger.point(known_at="2026-05-15").known_position == 0
        assert ledger.detect(marked(1)).verdict == "watermarked"
        assert ledger.verify().position == 6


def test_an_answer_names_its_position_and_that_position_repeats_it(location):
    with series_ledger(location, clock=Clock("2026-06-01")) as ledger:
        ledger.detect(marked(1), valid_at="2026-05-01")
        first = ledger.verdicts(known_at="2026-06-02")
        ledger.compromise_key("rng/1", "leaked", valid_at="2026-03-01")
        rows, second = list(first), ledger.verdicts(known_at="2026-06-02")
        assert (first.point.known_position, [row.verdict for row in rows]) == (3, ["watermarked"])
        assert (second.point.known_position, [row.verdict for row in second]) == (4, ["untrusted"])
        assert list(ledger.verdicts(known_at="@3")) == rows
        with pytest.raises(NotFoundError, match="ends at 4"):
            ledger.verdicts(known_at="@5")


def test_the_schema_that_queries_see_is_the_migrations(location):
    Ledger.create(location).close()
    with sql(location) as connection:
        inspector = sa.inspect(connection)
        migrated = {
            name: {column["name"]: column["type"].python_type for column in inspector.get_columns(name)}
            for name in set(inspector.get_table_names()) - {"alembic_version"}
        }
    assert migrated == {name: {c.name: c.type.python_type for c in t.c} for name, t in schema.metadata.tables.items()}
    settings = Config()
    settings.set_main_option("script_location", "wmledger.migrations:.")
    assert ScriptDirectory.from_config(settings).get_heads() == [schema.REVISION]
    assert Ledger.upgrade(location) == (schema.REVISION, schema.REVISION)


def refusal(cli, location, *arguments):
    [line] = cli("--ledger", location, *arguments, code=1).output.splitlines()
    return line


def test_a_newer_schema_is_refused(location, cli):
    Ledger.create(location).close()
    execute(location, "UPDATE alembic_version SET version_num = '9999'")
    for command in ("status", "init", "upgrade"):
        assert "install a newer wmledger" in refusal(cli, location, command)


def test_a_missing_ledger_is_named_and_not_created(location, cli):
    for command in ("status", "log", "verify", "upgrade"):
        assert "no ledger at" in refusal(cli, location, command)
    assert not list(Path().glob("wmledger.db*"))
    Ledger.create(location).close()
    with pytest.raises(RefusedError, match="already holds a ledger"):
        Ledger.create(location)


def test_an_unknown_key_and_a_bad_date_get_one_line(location, cli):
    series_ledger(location).close()
    assert "no key is named 'rng/9'" in refusal(cli, location, "key", "retire", "rng/9")
    assert "ambiguous" in refusal(cli, location, "key", "list", "--valid-at", "03/04/2026")


def test_what_is_not_a_ledger_is_refused():
    Path("notes.txt").write_text("not a database, but long enough to have a header" * 10)
    with pytest.raises(StorageError, match="not a database"):
        Ledger("notes.txt")
    with pytest.raises(InputError, match="mysql"):
        Ledger("mysql:///ledger")


def test_nine_processes_initialise_and_start_at_once(location):
    def start(number):
        barrier.wait()
        Ledger.create(location, exist_ok=True).close()
        barrier.wait()
        with Ledger(location) as ledger:
            ledger.set_policy(min_tokens=number)

    barrier = ordeals.processes.Barrier(9, timeout=60)
    crowd = [ordeals.processes.Process(target=start, args=(number,)) for number in range(9)]
    for process in crowd:
        process.start()
    for process in crowd:
        process.join()
    assert [process.exitcode for process in crowd] == [0] * 9
    with Ledger(location) as ledger:
        assert ledger.verify().position == 10
        assert sorted(each.min_tokens for each in ledger.log(after=1)) == list(range(9))


def test_a_wrong_or_missing_master_key_gets_one_line(location, cli, monkeypatch):
    series_ledger(location).close()
    keyring.ensure(Path("other.key"))
    Path("garbled.key").write_text("hunter2")
    causes = {"other.key": "not this ledger's", "garbled.key": "not a master key file", "absent.key": "cannot be read"}
    for name, cause in causes.items():
        monkeypatch.setenv("WMLEDGER_MASTER_KEY_FILE", name)
        assert cause in refusal(cli, location, "generate", "rng", "--length", "50")
        assert cause in refusal(cli, location, "key", "retire", "rng/1")
    assert len(read_tables(location)["events"]) == 2


def test_an_auditor_needs_no_master_key(location, tmp_path):
    def answers(ledger):
        listings = ledger.log(), ledger.keys(), ledger.verdicts(), ledger.changes("@100"), ledger.coverage()
        return [*map(list, listings), ledger.policy(), ledger.lineage(4), ledger.checkpoint(), ledger.receipt(3).proof]

    with ordeals.busy_ledger(location, tmp_path) as owner, Ledger(location, master_key_file="absent.key") as auditor:
        assert answers(auditor) == answers(owner)
        assert (owner.show(3).content_state, auditor.show(3).content_state) == ("kept", "sealed")
        assert not auditor.status().has_master_key
        assert auditor.verify().skipped == ["sealed secrets", "sealed content", "fingerprints"]
        before = read_tables(location)
        for needs_it in (auditor.replay, auditor.rebuild):
            with pytest.raises(MasterKeyError):
                needs_it()
        assert read_tables(location) == before


MANUAL = Path(__file__).parents[1] / "docs" / "storage.md"


def test_the_manual_lists_every_table_event_and_field():
    rows = [line.split("|")[1:] for line in MANUAL.read_text().split("\n") if line.startswith("| `")]
    listed = {name.strip(" `"): [set(re.findall(r"`(\w+)`", cell)) for cell in cells] for name, *cells in rows}
    for name, table in schema.metadata.tables.items():
        assert listed[name][0] == set(table.c.keys())
    for name, kind in EVENT_TYPES.items():
        assert listed[name][0] >= set(kind.__struct_fields__) - set(Event.__struct_fields__)
        assert listed[name][1] == set(kind.CORRECTABLE)


def test_the_manuals_sql_runs(location):
    sqlite, postgresql = re.findall(r"^SELECT .*", MANUAL.read_text(), re.MULTILINE)
    with series_ledger(location) as ledger, sql(location) as connection:
        ledger.detect(marked(1))
        query, rows = (postgresql, []) if "://" in location else (sqlite, [(3, "watermarked")])
        assert connection.exec_driver_sql(query).all() == rows


def test_the_manuals_script_tells_our_checkpoint_from_another():
    [script] = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    with series_ledger("wmledger.db") as ours, series_ledger("theirs.db") as theirs:
        ours.detect_many([noise(seed) for seed in range(9)])
        kept = {ours.checkpoint(): 0, theirs.checkpoint(): 1}
        ours.detect(noise(9))
    for checkpoint, code in kept.items():
        Path("kept.checkpoint").write_bytes(checkpoint.encode())
        assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == code
