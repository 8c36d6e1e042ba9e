"""A few of each outage. scripts/torture.py runs hundreds."""

import os
import random
import signal

import ordeals
import pytest

from wmledger import Ledger
from wmledger.store import keyring
from wmledger.store.database import Database
from wmledger.store.vault import Vault
from wmledger.store.writer import Writer


def test_a_kill_at_any_moment_loses_nothing(location):
    kills, acknowledged = ordeals.kill(location, random.Random(1), 10)
    assert kills == {job.__name__: 2 for job in ordeals.JOBS}
    assert acknowledged >= 4 * ordeals.BATCH


def test_running_out_of_room_is_one_clear_error_and_loses_nothing(tmp_path):
    errors, _ = ordeals.limit_file_size(str(tmp_path / "wmledger.db"), random.Random(1), 5)
    assert errors.total() == 5


def test_a_restart_of_postgresql_loses_nothing(postgres, caplog):
    assert ordeals.restart_postgres(postgres, random.Random(1), 1) > 4 * ordeals.BATCH
    assert not caplog.records


STEPS = [(os, "fsync"), (os, "replace"), (keyring, "add_key"), (Vault, "add_secrets"), (Writer, "sign")]


def test_master_key_rotation_survives_a_kill_after_each_step(location):
    def rotate_and_die(owner, name):
        step = getattr(owner, name)
        setattr(owner, name, lambda *arguments: (step(*arguments), os.kill(os.getpid(), signal.SIGKILL)))
        Ledger(location).rotate_master_key()

    checkpoint = ordeals.prepare(location)
    for owner, name in [*STEPS, (Database, "scrub")]:
        process = ordeals.processes.Process(target=rotate_and_die, args=(owner, name))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        after = ordeals.check_survivors(location, [], checkpoint)
        assert (after != checkpoint) == (name == "scrub")


def test_an_erasure_cut_off_before_its_scrub_is_finished_by_running_it_again(monkeypatch):
    with ordeals.series_ledger("wmledger.db") as ledger:
        ledger.record("rng", [ordeals.noise(0)])
        [(_, sealed)] = ordeals.read_tables("wmledger.db")["contents"]
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Database, "scrub", lambda *arguments: 1 / 0)
            ledger.erase([3], reason="requested")
        assert sealed in ordeals.database_files("wmledger.db")
        assert ledger.erase([3], reason="requested") == []
        assert sealed not in ordeals.database_files("wmledger.db")
