import hashlib
import os
import random
import threading
from pathlib import Path

import msgspec
import ordeals
import pytest
from ordeals import read_tables

from wmledger import InputError, IntegrityError, Ledger, LedgerError, NotFoundError, RefusedError
from wmledger.store.backup import MAGIC


def small_backup():
    with ordeals.series_ledger("source.db") as ledger:
        ledger.record("rng", [ordeals.marked(1)])
        ledger.detect(ordeals.marked(1))
        ledger.correct(3, "wrong model", model="other")
        ledger.backup("good.backup")
    return Path("good.backup").read_bytes()


def assert_nothing_is_left(location):
    with pytest.raises(NotFoundError):
        Ledger(location)
    assert not list(Path().glob("wmledger.db*"))


def test_a_ledger_moves_to_postgresql_and_back_unchanged(postgres, tmp_path):
    places = ["source.db", postgres.new_database(), "back.db"]
    with ordeals.busy_ledger(places[0], tmp_path) as ledger:
        status, verdicts, checkpoint = ledger.status(), list(ledger.verdicts()), ledger.checkpoint()
        assert ledger.backup("0.backup") == status.position
    for number, place in enumerate(places[1:]):
        with Ledger.restore(f"{number}.backup", place) as ledger:
            ledger.backup(f"{number + 1}.backup")
            assert read_tables(place) == read_tables(places[0])
            assert (ledger.status().root, list(ledger.verdicts())) == (status.root, verdicts)
            assert ledger.detect(ordeals.marked(1)).match.position == 3
            assert not ledger.verify(checkpoint=checkpoint).skipped


def test_a_backup_taken_while_writers_run_is_one_consistent_state(location):
    ordeals.prepare(location)
    workers = [ordeals.Worker(location, [ordeals.record, ordeals.detect], run) for run in range(2)]
    try:
        # Each page that is read waits for another commit.
        with Ledger(location, progress=lambda *_: [worker.listen() for worker in workers]) as ledger:
            position = ledger.backup("live.backup")
    finally:
        for worker in workers:
            worker.process.kill()
            worker.finish()
    with Ledger.restore("live.backup", "restored.db") as restored, Ledger(location) as ledger:
        assert ledger.status().position > restored.status().position == position
        assert list(restored.log()) == list(ledger.log(known_at=position))
        assert ledger.verify(checkpoint=restored.checkpoint()).position > position


def test_a_backup_is_private_restores_without_the_master_key_and_overwrites_nothing(location):
    data = small_backup()
    assert Path("good.backup").stat().st_mode & 0o777 == 0o600
    with Ledger.restore("good.backup", location, master_key_file="absent.key") as ledger:
        with pytest.raises(RefusedError, match="already exists"):
            ledger.backup("good.backup")
        with pytest.raises(RefusedError, match="already holds a ledger"):
            Ledger.restore("good.backup", location)
        assert ledger.verify().position == 5
    assert Path("good.backup").read_bytes() == data


def test_an_old_backup_still_opens_after_master_key_rotation():
    small_backup()
    with Ledger("source.db") as ledger:
        ledger.rotate_master_key()
    with Ledger.restore("good.backup", "restored.db") as restored:
        assert [each.outcome for each in restored.replay()] == ["same"]


def test_a_damaged_backup_leaves_nothing_behind(location):
    data, rng = small_backup(), random.Random(1)
    cuts = [rng.randrange(len(data)) for _ in range(100)]
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in cuts]
    for damaged in (b"", data + b"\0", *flipped, *(data[:at] for at in cuts)):
        Path("bad.backup").write_bytes(damaged)
        with pytest.raises(IntegrityError, match="backup"):
            Ledger.restore("bad.backup", location)
    with pytest.raises(InputError, match=r"absent\.backup"):
        Ledger.restore("absent.backup", location)
    assert_nothing_is_left(location)


def test_a_backup_from_a_pipe_is_checked_before_it_commits(location):
    def restore(data):
        threading.Thread(target=Path("pipe").write_bytes, args=(data,)).start()
        return Ledger.restore("pipe", location)

    data = small_backup()
    os.mkfifo("pipe")
    for damaged in (data[:-1], data[:-100]):
        with pytest.raises(IntegrityError, match="damaged"):
            restore(damaged)
        assert_nothing_is_left(location)
    with restore(data) as ledger:
        assert ledger.status().position == 5


ODD = [None, True, -1, 0, 2**63, 2**64 - 1, -(2**63), 0.5, "", "\0", "events", b"", b"\xff", [], {}]


def fuzzed(rng, data):
    """Damage under a right hash, so that it reaches the parser, the database and the verifier."""
    frames, at = [], len(MAGIC)
    while size := int.from_bytes(data[at : at + 4]):
        frames.append(msgspec.msgpack.decode(data[at + 4 : at + 4 + size]))
        at += 4 + size
    frame = rng.choice(frames)
    part, action = rng.choice([frames, frame, frame[1], *[rng.choice(frame[1])] * 6]), rng.random()
    at = rng.randrange(len(part))
    if action < 0.1:
        del part[at]
    elif action < 0.2:
        part.append(part[at])
    elif action < 0.8:
        part[at] = rng.choice(ODD)
    body = bytearray().join(len(each).to_bytes(4) + each for each in map(msgspec.msgpack.encode, frames)) + bytes(4)
    if action >= 0.8:
        body[rng.randrange(len(body))] = rng.randrange(256)
    return MAGIC + body + hashlib.sha256(MAGIC + body).digest()


def restore_fuzzed(data, location, rng, count):
    """Returns how many were refused. A change that means nothing, such as a null for the next row id, may load."""
    refused, honest = 0, read_tables("source.db")
    for _ in range(count):
        Path("bad.backup").write_bytes(fuzzed(rng, data))
        try:
            Ledger.restore("bad.backup", location).close()
        except LedgerError:
            refused += 1
            assert_nothing_is_left(location)
            continue
        assert read_tables(location) == honest
        if "://" in location:
            ordeals.execute(location, "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
        else:
            Path(location).unlink()
    return refused


def test_a_fuzzed_backup_fails_only_with_our_errors_and_leaves_nothing(location):
    assert restore_fuzzed(small_backup(), location, random.Random(1), 40) >= 30
    with Ledger.restore("good.backup", location) as ledger:
        assert ledger.status().position == 5
