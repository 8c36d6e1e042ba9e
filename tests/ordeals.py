"""Tamperings, kills and outages. The tests run a few of each, and scripts/torture.py runs them all."""

import itertools
import json
import multiprocessing
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from wmledger import IntegrityError, Ledger, StorageError
from wmledger.integrity.merkle import leaf_hash
from wmledger.model.events import ContentErased, Scored
from wmledger.scoring.schemes import scheme_named
from wmledger.store import schema
from wmledger.store.database import Database
from wmledger.store.statements import insert

# A forked child starts in milliseconds. It opens its own ledger, and the parent holds none open.
processes = multiprocessing.get_context("fork")


def secret(number):
    return {"key": f"{number:02x}" * 32}


def marked(number, seed=0, length=60):
    """A series under `secret(number)`, which no ledger has recorded."""
    return scheme_named("uniform").parse(secret(number)).series(1, length, np.random.default_rng(seed))[0].tolist()


def noise(seed, length=40):
    return np.random.default_rng([7, seed]).random(length).tolist()


def small_tokenizer(path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({f"w{number}": number for number in range(50)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(path))
    return path


def series_ledger(location, **options):
    """A ledger whose key rng/1 (position 2, from 2026-01-01) is `secret(1)`."""
    ledger = Ledger.create(location, **options)
    ledger.import_key("rng", "uniform", secret(1), valid_at="2026-01-01")
    return ledger


def busy_ledger(location, folder):
    """A ledger with rows in every table: 2 to 92 are rng/1 and its generations, and all else follows."""
    ledger = series_ledger(location)
    ledger.record("rng", [marked(1, seed) for seed in range(90)], valid_at="2026-02-01")
    ledger.create_key("chat", tokenizer=small_tokenizer(folder / "tokenizer.json"), valid_at="2026-01-01")
    ledger.record("chat", [" ".join(f"w{number}" for number in range(50))])
    ledger.rotate_key("rng", overlap="1d", valid_at="2026-04-01")
    ledger.edit(4, marked(1, 1)[:50], editor="cropper")
    ledger.detect_many([marked(1, seed) for seed in range(80, 110)], valid_at="2026-05-01")
    ledger.detect(noise(0), retain=False)
    ledger.rotate_master_key()
    leak = ledger.compromise_key("rng/1", "leaked", valid_at="2026-03-01")
    correction = ledger.correct(leak.position, "earlier", valid_at="2026-02-15")
    ledger.retract(correction.position, "it was right")
    ledger.correct(5, "wrong model", model="other")
    ledger.retract(6, "a test request")
    ledger.rotate_signing_key()
    ledger.erase([7, 85], reason="requested")
    ledger.set_policy(alpha=0.01)
    ledger.replay([110], known_at="now", record=True)
    ledger.create_key("spare", "uniform")
    ledger.destroy_key("spare/1")
    ledger.detect_many([noise(seed) for seed in range(1, 8)])
    return ledger


@contextmanager
def sql(location):
    """A connection that goes round the ledger, as a database administrator's would."""
    with closing(Database(location)) as database, database.connect() as connection:
        yield connection


def execute(location, *statements):
    with sql(location) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def drop_triggers(location):
    with sql(location) as connection:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("DROP FUNCTION refuse_change CASCADE")
            return
        for name in connection.exec_driver_sql("SELECT name FROM sqlite_master WHERE type = 'trigger'").scalars().all():
            connection.exec_driver_sql(f"DROP TRIGGER {name}")


def read_tables(location):
    with sql(location) as connection:
        return {
            str(name): sorted(map(tuple, connection.execute(sa.select(table))), key=lambda row: row[:3])
            for name, table in schema.metadata.tables.items()
        }


def write_tables(location, tables):
    with closing(Database(location)) as database, database.exclusive() as connection:
        for name, rows in tables.items():
            connection.execute(sa.delete(schema.metadata.tables[name]))
            insert(connection, schema.metadata.tables[name], rows)


def _other(rng, value, kind):
    if value is None:
        return {int: 3, str: "rng", bytes: b"x"}[kind]
    if kind is int:
        return value + rng.choice([-1, 1]) * rng.choice([1, 2, 1000, 10**9])
    at = rng.randrange(len(value))
    if kind is str:
        return value[:at] + rng.choice("aZ7".replace(value[at], "")) + value[at + 1 :]
    return value[:at] + bytes([value[at] ^ rng.randrange(1, 256)]) + value[at + 1 :]


def _with(row, **changes):
    return tuple(changes.get(name, value) for name, value in zip(schema.events.c.keys(), row, strict=True))


def _change_column(rng, name, rows):
    at, columns = rng.randrange(len(rows)), list(schema.metadata.tables[name].c)
    row, number = list(rows[at]), rng.randrange(len(columns))
    row[number] = _other(rng, row[number], columns[number].type.python_type)
    rows[at] = tuple(row)
    return at + 1 if name == "events" and number else None


# Each tampering changes a list of rows in place, and returns the position that must be named, if there is one.


def changed_byte(rng, tables):
    rows = tables["events"]
    at = rng.randrange(len(rows))
    rows[at] = _with(rows[at], body=_other(rng, rows[at][-1], bytes))
    return at + 1


def changed_byte_and_hash(rng, tables):
    rows = tables["events"]
    at = rng.randrange(len(rows))
    body = rows[at][-1].replace(b'"actor":"', b'"actor":"x')
    rows[at] = _with(rows[at], body=body, hash=leaf_hash(body))


def changed_column(rng, tables):
    name = rng.choice(["events"] * 5 + ["nodes", "tokenizers", "secrets", "contents", "head"])
    return _change_column(rng, name, tables[name])


def deleted_row(rng, tables):
    name = rng.choice(["events"] * 8 + list(tables))
    row = tables[name].pop(rng.randrange(len(tables[name])))
    return row[0] if name in ("events", "contents") else None


def swapped_rows(rng, tables):
    name = rng.choice(["events", "events", "contents", "secrets"])
    rows = tables[name]
    a, b = sorted(rng.sample(range(len(rows)), 2))
    rows[a], rows[b] = (rows[a][0], *rows[b][1:]), (rows[b][0], *rows[a][1:])
    return None if name == "secrets" else rows[a][0]


def inserted_row(rng, tables):
    """A well-formed event, with its right hash and columns; those after it move up."""
    rows = tables["events"]
    at = rng.randrange(2, len(rows) + 1)
    model = rng.choice([row for row in rows if row[6] is None])
    body = json.loads(model[-1]) | {"position": at + 1, "recorded_at": json.loads(rows[at - 1][-1])["recorded_at"]}
    body = json.dumps(body).encode()
    forged = _with(model, position=at + 1, recorded_at=rows[at - 1][2], body=body, hash=leaf_hash(body))
    rows[at:] = [forged, *(_with(row, position=row[0] + 1) for row in rows[at:])]


def cut_tail(rng, tables):
    size = rng.randrange(len(tables["events"]))
    del tables["events"][size:]
    return size + 1


def changed_projection(rng, tables):
    name = str(rng.choice(schema.PROJECTIONS).name)
    rows, action = tables[name], rng.choice(["change", "change", "delete", "add"])
    if action == "change":
        _change_column(rng, name, rows)
    elif action == "delete":
        rows.pop(rng.randrange(len(rows)))
    else:
        row = rng.choice(rows)
        rows.append((_other(rng, row[0], int), *row[1:]))


TAMPERINGS = [
    *(changed_byte, changed_byte_and_hash, changed_column, deleted_row),
    *(swapped_rows, inserted_row, cut_tail, changed_projection),
]


def tamper(location, folder, rng, count):
    """Tamper `count` times, each time afresh. Fails unless `verify` catches each, with no kept checkpoint."""
    busy_ledger(location, folder).close()
    drop_triggers(location)
    honest, caught = read_tables(location), Counter()
    while (done := caught.total()) < count:
        tampering, tables = TAMPERINGS[done % len(TAMPERINGS)], {name: list(rows) for name, rows in honest.items()}
        position = tampering(rng, tables)
        changed = [name for name in tables if tables[name] != honest[name]]
        try:
            write_tables(location, {name: tables[name] for name in changed})
        except StorageError as error:
            assert "unique" in str(error).lower(), error
            continue
        try:
            with Ledger(location) as ledger:
                ledger.verify()
        except IntegrityError as error:
            assert position is None or str(error).startswith(f"position {position}:"), (tampering, position, error)
        else:
            raise AssertionError(f"missed {tampering.__name__}: {[set(tables[n]) ^ set(honest[n]) for n in changed]}")
        caught[tampering.__name__] += 1
        write_tables(location, {name: honest[name] for name in changed})
    with Ledger(location) as ledger:
        assert not ledger.verify().skipped
    return caught


# Each job does one piece of work, and returns the (position, type, id) of the events that it was told are in.

BATCH = 7


def _rows(run, step):
    return [{"id": f"{run}.{step}.{row}", "values": noise(run * 10**6 + step * BATCH + row)} for row in range(BATCH)]


def record(ledger, run, step):
    return [(each.position, "GenerationRecorded", each.id) for each in ledger.record("rng", _rows(run, step))]


def detect(ledger, run, step):
    return [(each.position, "DetectionRecorded", each.id) for each in ledger.detect_many(_rows(run, step))]


def rebuild(ledger, run, step):
    ledger.rebuild()
    return []


def erase(ledger, run, step):
    return [(each.position, each.type, None) for each in ledger.erase(ledger.erasable(before="now")[:2], reason="old")]


def rotate_master_key(ledger, run, step):
    return [(ledger.rotate_master_key().position, "MasterKeyRotated", None)]


JOBS = [record, detect, rebuild, erase, rotate_master_key]


def _work(location, jobs, run, pipe, before=None):
    """Repeat the jobs until killed or refused. Each message is below PIPE_BUF, so it is sent whole."""
    try:
        with Ledger(location) as ledger:
            if before:
                before()
            pipe.send([])
            for step, job in enumerate(itertools.cycle(jobs)):
                pipe.send(job(ledger, run, step))
    except StorageError as error:
        pipe.send(str(error))


class Worker:
    def __init__(self, location, jobs, run, before=None):
        self._pipe, theirs = processes.Pipe(duplex=False)
        self.process = processes.Process(target=_work, args=(location, jobs, run, theirs, before), daemon=True)
        self.process.start()
        theirs.close()
        self.acknowledged, self.error = [], None
        self.listen()

    def listen(self):
        message = self._pipe.recv()
        if isinstance(message, str):
            self.error = message
        else:
            self.acknowledged += message

    def finish(self):
        with suppress(EOFError), self._pipe:
            while True:
                self.listen()
        self.process.join()
        return self.acknowledged


def check_survivors(location, acknowledged, checkpoint):
    """Every acknowledged event is there, no batch is there in part, and the log extends the checkpoint."""
    with Ledger(location) as ledger:
        assert not ledger.verify(checkpoint=checkpoint).skipped
        events = list(ledger.log())
        assert set(acknowledged) <= {(each.position, each.type, getattr(each, "id", None)) for each in events}
        ids = [each.id for each in events if isinstance(each, Scored) and re.fullmatch(r"\d+\.\d+\.\d", each.id or "")]
        assert set(Counter(each[:-2] for each in ids).values()) <= {BATCH}
        erased = [each.target for each in events if isinstance(each, ContentErased)]
        assert len(erased) == len(set(erased))
        return ledger.checkpoint()


def prepare(location):
    """Also loads what the jobs need, so that forked workers start at once. Returns the checkpoint."""
    with series_ledger(location) as ledger:
        ledger.record("rng", [noise(10**9 + seed) for seed in range(100)])
        ledger.detect(noise(10**9))
        return ledger.checkpoint()


def kill(location, rng, count):
    checkpoint, acknowledged, kills = prepare(location), [], Counter()
    for run in range(count):
        job = JOBS[run % len(JOBS)]
        worker = Worker(location, [job], run)
        # After the first round, the worker is always somewhere in the job. Before it, it is warming up.
        started = time.monotonic()
        worker.listen()
        time.sleep(rng.uniform(0, 2 * (time.monotonic() - started)))
        worker.process.kill()
        acknowledged += worker.finish()
        assert worker.process.exitcode == -signal.SIGKILL, worker.error
        checkpoint = check_survivors(location, acknowledged, checkpoint)
        kills[job.__name__] += 1
    return kills, len(acknowledged)


def _run_out_of_room(location, count, squeeze):
    checkpoint, acknowledged, errors = prepare(location), [], Counter()
    for run in range(count):
        with squeeze() as before:
            worker = Worker(location, [JOBS[run % len(JOBS)], record], run, before)
            acknowledged += worker.finish()
        assert worker.process.exitcode == 0 and worker.error and "\n" not in worker.error
        errors[worker.error.rpartition(": ")[2]] += 1
        checkpoint = check_survivors(location, acknowledged, checkpoint)
    return errors, len(acknowledged)


def limit_file_size(path, rng, count):
    """Write to an SQLite ledger until no file may grow."""

    @contextmanager
    def squeeze():
        limit = Path(path).stat().st_size + rng.randrange(200_000)
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    return _run_out_of_room(path, count, squeeze)


def fill_disk(folder, rng, count):
    """The same, in a folder on a small file system that this really fills."""

    @contextmanager
    def squeeze():
        ballast = folder / "ballast"
        try:
            with ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(folder).free - rng.randrange(40_000, 600_000))
            yield None
        finally:
            ballast.unlink()

    return _run_out_of_room(str(folder / "full.db"), count, squeeze)


def restart_postgres(server, rng, count):
    """Stop the server with no shutdown checkpoint, under four writers. Returns the events acknowledged."""
    location = server.new_database()
    checkpoint, acknowledged = prepare(location), []
    for run in range(count):
        workers = [Worker(location, [record, detect], 4 * run + number) for number in range(4)]
        for worker in workers:
            worker.listen()
        with Ledger(location) as bystander:
            time.sleep(rng.uniform(0, 0.2))
            server.stop("immediate")
            acknowledged += [event for worker in workers for event in worker.finish()]
            server.start()
            assert all(worker.error and worker.process.exitcode == 0 for worker in workers)
            # A ledger that stayed open finds its connections dead once, and then works again.
            with suppress(StorageError):
                bystander.status()
            acknowledged.append((bystander.set_policy(min_tokens=run).position, "PolicySet", None))
        checkpoint = check_survivors(location, acknowledged, checkpoint)
    return len(acknowledged)


def wal_position(location):
    """The name of PostgreSQL's current WAL file."""
    if "://" not in location:
        return None
    with sql(location) as connection:
        return connection.exec_driver_sql("SELECT pg_walfile_name(pg_current_wal_lsn())").scalar()


def database_files(location, wal_from=None):
    """The bytes of this ledger's files. PostgreSQL's WAL, which erasure cannot reach, is added from `wal_from` on."""
    if "://" not in location:
        # In another process: closing a file here would drop SQLite's locks on it.
        paths = Path(location).parent.glob(f"{Path(location).name}*")
        return subprocess.run(["cat", *paths], capture_output=True, check=True).stdout
    with sql(location) as connection:
        where = "current_setting('data_directory'), oid FROM pg_database WHERE datname = current_database()"
        data, number = connection.exec_driver_sql(f"SELECT {where}").one()
        last = wal_position(location)
        wal = [each.read_bytes() for each in Path(data, "pg_wal").glob("0*") if (wal_from or "Z") <= each.name <= last]
        connection.exec_driver_sql("CHECKPOINT")
    paths = [*Path(data, "base", str(number)).iterdir(), Path(data).parent / "log"]
    return b"".join([*wal, *(path.read_bytes() for path in paths)])
