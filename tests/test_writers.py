"""Many writer processes on one ledger."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import ordeals
from ordeals import BATCH, processes, read_tables

from wmledger import Ledger
from wmledger.store.writer import Writer

ROUNDS = 8


def write(location, run, results):
    acknowledged = []
    with Ledger(location) as ledger:
        for step in range(ROUNDS):
            acknowledged += (ordeals.record if step % 2 else ordeals.detect)(ledger, run, step)
            correction = ledger.correct(3, "every writer amends one event", model=f"{run}.{step}")
            acknowledged.append((correction.position, correction.type, None))
    results.put(acknowledged)


def stop_in_the_first_batch(location, run, results):
    sign = Writer.sign

    def stop_then_sign(*arguments):
        Writer.sign = sign
        os.kill(os.getpid(), signal.SIGSTOP)
        return sign(*arguments)

    Writer.sign = stop_then_sign
    write(location, run, results)


def test_eight_writers_leave_no_gap_even_if_one_stops_mid_batch(location):
    checkpoint, results = ordeals.prepare(location), processes.Queue()
    start = len(read_tables(location)["events"])
    stopped = processes.Process(target=stop_in_the_first_batch, args=(location, 0, results), daemon=True)
    stopped.start()
    assert os.WIFSTOPPED(os.waitpid(stopped.pid, os.WUNTRACED)[1])
    others = [processes.Process(target=write, args=(location, run, results), daemon=True) for run in range(1, 8)]
    for process in others:
        process.start()
    end, seen = start + 8 * ROUNDS * (BATCH + 1), []
    with Ledger(location) as reader:
        try:
            time.sleep(0.3)
            assert reader.verify().position == start
        finally:
            os.kill(stopped.pid, signal.SIGCONT)
        # A reader that follows the log would miss a late commit for good.
        while any(process.is_alive() for process in (stopped, *others)) and len(seen) < end:
            seen += reader.log(after=seen[-1].position if seen else 0)
            time.sleep(0.02)
        acknowledged = [event for _ in range(8) for event in results.get(timeout=30)]
        seen += reader.log(after=seen[-1].position)
        assert [event.position for event in seen] == list(range(1, end + 1))
        assert sorted(position for position, *_ in acknowledged) == list(range(start + 1, end + 1))
        assert (times := [event.recorded_at for event in seen]) == sorted(times)
        live = read_tables(location)
        reader.rebuild()
    for process in (stopped, *others):
        process.join()
    assert read_tables(location) == live
    ordeals.check_survivors(location, acknowledged, checkpoint)


def test_threads_that_record_the_same_rows_record_them_once(location):
    with ordeals.series_ledger(location) as ledger, ThreadPoolExecutor(6) as pool:
        first, *rest = pool.map(lambda _: ordeals.record(ledger, 0, 0), range(6))
        assert rest == [first] * 5
        assert ledger.verify().position == 2 + BATCH
