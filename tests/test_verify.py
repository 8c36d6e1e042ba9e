import random
from datetime import timedelta
from pathlib import Path

import ordeals
import pytest
from ordeals import drop_triggers, execute, marked, read_tables, series_ledger, write_tables
from support import Clock

from wmledger import IntegrityError, Ledger, MasterKeyError
from wmledger.integrity import merkle, notes
from wmledger.model.events import PolicySet
from wmledger.store import keyring


@pytest.fixture
def busy(location, tmp_path):
    with ordeals.busy_ledger(location, tmp_path) as ledger:
        drop_triggers(location)
        yield ledger


def test_random_tamperings_are_all_caught(location, tmp_path):
    caught = ordeals.tamper(location, tmp_path, random.Random(1), 48)
    assert caught == {tampering.__name__: 6 for tampering in ordeals.TAMPERINGS}


def test_the_first_of_several_bad_positions_is_named(busy, location):
    execute(location, "UPDATE events SET deployment = 'other' WHERE position IN (40, 120)")
    execute(location, "DELETE FROM events WHERE position = 100")
    with pytest.raises(IntegrityError, match=r"^position 40: the column `deployment`"):
        busy.verify()


def test_a_body_edited_with_plain_sql_is_named(tmp_path):
    with series_ledger("wmledger.db") as ledger:
        drop_triggers("wmledger.db")
        execute("wmledger.db", "UPDATE events SET body = replace(body, 'rng/1', 'rng/2') WHERE position = 2")
        with pytest.raises(IntegrityError, match=r"^position 2: the body"):
            ledger.verify()


def test_an_event_changed_with_its_hash_is_narrowed_to_its_subtree(busy, location):
    rows = read_tables(location)["events"]
    body = rows[69][-1].replace(b'"actor":"', b'"actor":"x')
    rows[69] = (*rows[69][:-2], merkle.leaf_hash(body), body)
    write_tables(location, {"events": rows})
    with pytest.raises(IntegrityError, match=r"^position 65: this event and the next 63"):
        busy.verify()


def test_rebuild_mends_every_projection(busy, location):
    honest = read_tables(location)
    for damage in ("UPDATE revisions SET body = NULL", "UPDATE arrivals SET earliest = 1", "DELETE FROM fingerprints"):
        execute(location, damage)
        with pytest.raises(IntegrityError, match=r"^position .*`rebuild` mends that"):
            busy.verify()
        busy.rebuild()
        assert read_tables(location) == honest


def test_only_a_kept_checkpoint_catches_a_rollback_or_a_rewrite_by_the_key_holder(location):
    with series_ledger(location) as ledger:
        drop_triggers(location)
        older, before = ledger.checkpoint(), read_tables(location)
        ledger.compromise_key("rng/1", "leaked")
        kept = ledger.checkpoint()
    write_tables(location, before)
    with Ledger(location) as ledger:
        assert ledger.verify(checkpoint=older).position == 2
        with pytest.raises(IntegrityError, match=r"^position 3: the log is cut short"):
            ledger.verify(checkpoint=kept)
        ledger.detect_many([marked(1), marked(1, 1)])
        assert ledger.verify().position == 4
        with pytest.raises(IntegrityError, match="history was rewritten: positions 1 to 3"):
            ledger.verify(checkpoint=kept)


def test_a_signed_log_whose_time_runs_backwards_is_caught():
    with series_ledger("wmledger.db") as ledger:
        with ledger._writing() as (writer, _):
            writer.now, writer._micros = writer.now - timedelta(days=1), writer._micros - 86_400_000_000
            writer.append([PolicySet(valid_at=writer.now, alpha=0.1)])
        with pytest.raises(IntegrityError, match=r"^position 3: it was recorded before"):
            ledger.verify()


def test_a_signing_key_that_the_last_did_not_endorse_is_caught():
    with series_ledger("wmledger.db") as ledger:
        first = ledger.rotate_signing_key()
        ledger.rotate_signing_key()
        ledger._append(first)
        with pytest.raises(IntegrityError, match=r"^position 5: the signing key was not endorsed"):
            ledger.verify()


def test_another_ledger_is_not_taken_for_this_one():
    with series_ledger("ours.db") as ours, series_ledger("theirs.db") as theirs:
        with pytest.raises(IntegrityError, match="trusted key"):
            theirs.verify(checkpoint=ours.checkpoint())
        with pytest.raises(IntegrityError, match="not one of this log's"):
            theirs.verify(verifier_key=ours.status().verifier_key)


def test_nothing_is_signed_on_top_of_a_forged_head(location):
    with series_ledger(location) as ledger:
        [head] = read_tables(location)["head"]
        write_tables(location, {"head": [(*head[:-1], bytes(32))]})
        with pytest.raises(IntegrityError, match="not the one that was signed"):
            ledger.set_policy(alpha=0.1)


def test_both_signing_keys_sign_during_the_overlap(location):
    clock = Clock("2026-06-01")
    with series_ledger(location, clock=clock) as ledger:
        old, first = ledger.status().verifier_key, ledger.checkpoint()
        new = ledger.rotate_signing_key(overlap="10d").verifier_key
        assert ledger.status().verifier_key == new != old
        assert notes.open_checkpoint(ledger.checkpoint(), [old]) == notes.open_checkpoint(ledger.checkpoint(), [new])
        clock.set("2026-06-11")
        ledger.set_policy(alpha=0.01)
        assert notes.open_checkpoint(ledger.checkpoint(), [new]).size == 4
        with pytest.raises(IntegrityError, match="trusted key"):
            notes.open_checkpoint(ledger.checkpoint(), [old])
        assert "extends the checkpoint at 2" in ledger.verify(checkpoint=first, verifier_key=old).checked


def test_after_master_key_rotation_only_the_new_key_opens_the_ledger(location):
    with series_ledger(location) as ledger, Ledger(location) as bystander:
        bystander.detect(marked(1))
        ledger.rotate_master_key()
        bystander.detect(marked(1, 1))
        old, new = Path(ledger.status().master_key_file).read_text().split()
    for name, key in (("old.key", old), ("new.key", new)):
        Path(name).write_text(key)
    with Ledger(location, master_key_file="new.key") as ledger:
        assert not ledger.verify().skipped
        assert [each.outcome for each in ledger.replay()] == ["same", "same"]
    with Ledger(location, master_key_file="old.key") as ledger, pytest.raises(MasterKeyError):
        ledger.verify()


def test_ledgers_that_share_a_key_file_can_rotate_at_once(tmp_path):
    path = tmp_path / "shared.key"
    keyring.ensure(path)
    crowd = [ordeals.processes.Process(target=lambda: [keyring.add_key(path) for _ in range(10)]) for _ in range(4)]
    for process in crowd:
        process.start()
    for process in crowd:
        process.join()
    assert len(set(keyring.read(path))) == 41
    assert path.stat().st_mode & 0o777 == 0o600
