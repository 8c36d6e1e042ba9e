import threading
from contextlib import closing

import pytest
from ordeals import database_files, execute, marked, noise, read_tables, series_ledger
from support import Clock

from wmledger import Ledger, NotFoundError, RefusedError, StorageError
from wmledger.store import database

ROWS = [{"id": "a", "values": marked(1)}, {"values": marked(1, 1)}, {"values": marked(1, 2)}]


@pytest.fixture
def ledger(location):
    """Generations 3, 4 and 5. 6 is an edit of 3, 7 matched 3, 8 matched 6, and 9 matched 3 but was not kept."""
    with series_ledger(location, clock=Clock("2026-06-01")) as ledger:
        ledger.record("rng", ROWS, valid_at="2026-02-01")
        edited = marked(1)[:50] + noise(0, 20)
        ledger.edit(3, edited, valid_at="2026-03-01")
        found = [*ledger.detect_many([marked(1), edited]), ledger.detect(marked(1), retain=False)]
        assert [each.match.position for each in found] == [3, 6, 3]
        yield ledger


def test_erasure_lists_and_covers_the_copies(ledger):
    assert ledger.erasable([3]) == [3, 6, 7, 8]
    verdicts, checkpoint = list(ledger.verdicts()), ledger.checkpoint()
    assert [each.target for each in ledger.erase([3], reason="requested")] == [3, 6, 7, 8]
    states = [ledger.show(position, known_at="@9").content_state for position in range(3, 10)]
    assert states == ["erased", "kept", "kept", "erased", "erased", "erased", "not_retained"]
    assert list(ledger.verdicts()) == verdicts
    assert not ledger.verify(checkpoint=checkpoint).skipped
    assert ledger.detect(marked(1), dry_run=True).verdict == "watermarked"
    assert ledger.erase([3], reason="again") == []
    assert [(each.outcome, each.reason) for each in ledger.replay(content=[marked(1)])] == [
        *[("not_rescored", "its content is erased")] * 2,
        ("not_rescored", "the matched record 3 is erased"),
    ]


def test_retracted_copies_and_those_matched_only_by_a_replay_are_covered(ledger):
    ledger.retract(7, "a test")
    ledger.retract(4, "a test request")
    detection = ledger.detect(marked(1, 1)).position
    late = ledger.record("rng", [{"id": "late", "values": marked(1, 1)}], valid_at="2026-03-01")[0].position
    ledger.replay([detection], known_at="now", record=True)
    ledger.retract(11, "it was real")
    ledger.replay([detection], known_at="now", record=True)
    assert ledger.show(detection).verdict.match.position == 4
    assert ledger.erasable([3]) == [3, 6, 7, 8]
    assert ledger.erasable([4]) == [4, detection]
    assert ledger.erasable([late]) == [detection, late]


def test_neither_rebuild_nor_importing_again_brings_it_back(ledger, location):
    ledger.erase([3, 4], reason="requested")
    erased = read_tables(location)
    assert {row[-1] for row in erased["fingerprints"]} == {5}
    ledger.rebuild()
    assert [(each.position, each.new) for each in ledger.record("rng", ROWS)] == [(3, False), (4, False), (5, False)]
    assert read_tables(location) == erased


def test_erasure_by_age_goes_by_corrected_dates(ledger):
    ledger.correct(5, "wrong date", valid_at="2026-02-10")
    assert ledger.erasable(before="2026-02-01") == []
    assert [each.target for each in ledger.erase(before="2026-02-10", reason="retention")] == [3, 4, 6, 7, 8]


def test_only_content_is_erased_and_an_erasure_is_final(ledger):
    with pytest.raises(RefusedError, match="has no content"):
        ledger.erase([4, 2], reason="requested")
    with pytest.raises(NotFoundError):
        ledger.erase([4, 99], reason="requested")
    [erasure] = ledger.erase([4], reason="requested")
    with pytest.raises(RefusedError, match="cannot be corrected or retracted"):
        ledger.retract(erasure.position, "a mistake")
    with pytest.raises(RefusedError, match="erased"):
        ledger.edit(4, noise(1))


def pieces(sealed):
    return [sealed[at : at + 16] for at in range(0, len(sealed) - 16, 16)]


def test_erased_bytes_are_gone_from_the_files(ledger, location):
    big = ledger.record("rng", [noise(1, 3000), *map(noise, range(2, 60))])[0].position
    execute(location, "ANALYZE")
    tables = read_tables(location)
    doomed = [piece for at, sealed in tables["contents"] if at in (3, 6, 7, 8, big) for piece in pieces(sealed)[:40]]
    # SQLite stores an integer big-endian, in as few bytes as it needs.
    order, low = ("little", slice(6)) if "://" in location else ("big", slice(-6, None))
    prints = [value.to_bytes(8, order, signed=True)[low] for value, _, at in tables["fingerprints"] if at == 3]
    before = database_files(location)
    assert all(piece in before for piece in doomed[:20]) and any(piece in before for piece in prints)
    ledger.erase([3, big], reason="requested")
    after = database_files(location)
    assert not any(piece in after for piece in doomed[::4] + prints)


def test_erasure_waits_for_a_reader_that_still_sees_the_bytes(ledger, location):
    sealed, begun, done = dict(read_tables(location)["contents"])[4], threading.Event(), threading.Event()

    def read_slowly():
        with closing(database.Database(location)) as other, other.snapshot() as connection:
            connection.exec_driver_sql("SELECT size FROM head").all()
            begun.set()
            done.wait(0.5)

    reader = threading.Thread(target=read_slowly)
    reader.start()
    begun.wait()
    ledger.erase([4], reason="requested")
    files = database_files(location)
    done.set()
    reader.join()
    assert sealed[:40] not in files


def test_erasure_says_so_if_the_reader_never_ends(ledger, location, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.1)
    with closing(database.Database(location)) as other, other.snapshot() as connection, Ledger(location) as impatient:
        connection.exec_driver_sql("SELECT size FROM head").all()
        with pytest.raises(StorageError, match="run this command again"):
            impatient.erase([4], reason="requested")


def test_a_destroyed_key_is_gone_on_both_axes(ledger, location):
    unrecorded = ledger.detect(marked(1, 9)).position
    sealed, verdicts = dict(read_tables(location)["secrets"])["key rng/1"], list(ledger.verdicts())
    execute(location, "ANALYZE")
    with Ledger(location) as bystander:
        assert bystander.detect(marked(1, 9), dry_run=True).verdict == "watermarked"
        destruction = ledger.destroy_key("rng/1")
        found = bystander.detect(marked(1, 9), dry_run=True)
    assert (found.verdict, found.untested) == ("inconclusive", ("rng/1",))
    files = database_files(location)
    assert not any(piece in files for piece in pieces(sealed))
    assert [key.state for key in ledger.keys(valid_at="2026-02-01", known_at="@2")] == ["destroyed"]
    assert list(ledger.verdicts()) == verdicts
    for options in ({}, {"known_at": "now"}):
        [replayed] = ledger.replay([unrecorded], **options)
        assert (replayed.outcome, replayed.reason) == ("not_rescored", "rng/1 is destroyed")
    assert ledger.destroy_key("rng/1") == destruction
    for refused in (lambda: ledger.retract(destruction.position, "undo"), lambda: ledger.export_key("rng/1", "out")):
        with pytest.raises(RefusedError):
            refused()
    assert not ledger.verify().skipped


def test_erase_and_destroy_ask_first(ledger, location, cli):
    for command in (("erase", 3, "--reason", "requested"), ("key", "destroy", "rng/1")):
        size = ledger.status().position
        assert "cannot be undone" in cli("--ledger", location, *command, input="n\n", code=1).output
        assert ledger.status().position == size
        cli("--ledger", location, *command, "--yes")
        assert ledger.status().position > size
