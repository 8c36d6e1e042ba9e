"""Appending and reading events, beside eventsourcing at the same durability. Run by benchmark.py."""

import multiprocessing
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from wmledger import Ledger
from wmledger.model.events import DetectionReviewed

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from postgres import Postgres

Row = tuple[str, float, str, float]
BATCH, BATCHES, SINGLES, WRITERS = 1000, 40, 1500, 8
PAYLOAD = "x" * 240
"""With its envelope, an event is about 400 bytes on both sides."""


class Notes(Aggregate):
    count = 0

    @event("Noted")
    def note(self, reason: str) -> None:
        self.count += 1


class Peer:
    """SQLite in WAL mode with synchronous=FULL, or PostgreSQL as it comes: every commit is on disk."""

    def __init__(self, location: str) -> None:
        url = urlsplit(location)
        sqlite = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": location}
        postgres = {
            "PERSISTENCE_MODULE": "eventsourcing.postgres",
            "POSTGRES_DBNAME": url.path[1:],
            "POSTGRES_HOST": "127.0.0.1",
            "POSTGRES_PORT": str(url.port),
            "POSTGRES_USER": "postgres",
            "POSTGRES_PASSWORD": "unused",
        }
        self.application: Any = Application(env=postgres if url.scheme else sqlite)
        self.notes = Notes()
        self.application.save(self.notes)

    def append(self, count: int) -> None:
        for _ in range(count):
            self.notes.note(PAYLOAD)
        self.application.save(self.notes)

    def fold(self) -> int:
        return int(self.application.repository.get(self.notes.id).count)


class Ours:
    """The write transaction that every command uses: encoded, hashed into the tree, signed and committed."""

    def __init__(self, location: str) -> None:
        self.ledger = Ledger.create(location, exist_ok=True)

    def append(self, count: int) -> None:
        with self.ledger._writing() as (writer, _):
            now = writer.now
            writer.append([DetectionReviewed(valid_at=now, decision="ours", reason=PAYLOAD) for _ in range(count)])

    def fold(self) -> int:
        return sum(isinstance(each, DetectionReviewed) for each in self.ledger.log())


def rate(work: Callable[[], object], times: int, each: int) -> float:
    work()
    start = time.perf_counter()
    for _ in range(times):
        work()
    return times * each / (time.perf_counter() - start)


def _write(kind: Any, location: str, barrier: Any, turn: Any) -> None:
    with turn:  # eventsourcing runs DDL as it starts, which fails if two do at once
        side = kind(location)
    side.append(1)
    barrier.wait()
    for _ in range(SINGLES // 3):
        side.append(1)
    barrier.wait()


def contended_rate(kind: Any, location: str) -> float:
    context = multiprocessing.get_context("spawn")
    barrier, turn = context.Barrier(WRITERS + 1, timeout=60), context.Lock()
    writers = [context.Process(target=_write, args=(kind, location, barrier, turn)) for _ in range(WRITERS)]
    for writer in writers:
        writer.start()
    barrier.wait()
    start = time.perf_counter()
    barrier.wait()
    seconds = time.perf_counter() - start
    for writer in writers:
        writer.join()
    return WRITERS * (SINGLES // 3) / seconds


def measure(kind: Any, location: str) -> dict[str, float]:
    side = kind(location)
    rates = {"Batched append": rate(lambda: side.append(BATCH), BATCHES, BATCH)}
    rates["Reading and folding"] = rate(side.fold, 3, side.fold())
    rates["Single durable append"] = rate(lambda: side.append(1), SINGLES, 1)
    if "://" in location:
        rates["Single durable append, 8 writers"] = contended_rate(kind, location)
    return rates


def rows(folder: Path) -> Iterator[Row]:
    targets = {"Single durable append": 1, "Single durable append, 8 writers": 2}
    with Postgres() as server:
        for name, place in {
            "SQLite": lambda: str(folder / f"{uuid.uuid4().hex}.db"),
            "PostgreSQL": server.new_database,
        }.items():
            ours, peer = measure(Ours, place()), measure(Peer, place())
            for work in ours:
                print(f"{work}, {name}: {ours[work]:,.0f} events/s; eventsourcing {peer[work]:,.0f}")
                yield f"{work}, {name}, over eventsourcing", ours[work] / peer[work], ">=", targets.get(work, 3)
