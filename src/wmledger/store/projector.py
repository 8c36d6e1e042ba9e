"""Keeps the stored projections that follow from the log alone. Appending and `rebuild` both use it.

`revisions` has a row for each amendment: what the event at the root of its chain says from then on.
`arrivals` has the earliest valid time of the records in each block of positions, so that "was an
earlier generation recorded since?" needs no scan.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from wmledger.model.errors import IntegrityError
from wmledger.model.events import AMENDMENT_TYPES, RECORD_TYPES, Event, encode
from wmledger.model.times import FOREVER, from_micros, to_micros
from wmledger.projections.revisions import revise
from wmledger.store.log import Entry, Selection, page, parse, stored_body
from wmledger.store.schema import arrivals, events, revisions
from wmledger.store.statements import insert, run

BLOCK_BITS = 10
PROJECTED_TYPES = (*RECORD_TYPES, *AMENDMENT_TYPES)
_NEVER = to_micros(FOREVER)
_RECORD_NAMES = [each.__name__ for each in RECORD_TYPES]


def root_of(connection: Connection, event: Event) -> Event:
    while isinstance(event, AMENDMENT_TYPES):
        if not 0 < (event.target or 0) < event.position:
            raise IntegrityError(f"position {event.position}: it amends no earlier event")
        event = parse(event.target or 0, stored_body(connection, event.target or 0))
    return event


def amendments_of(connection: Connection, event: Event, known: int) -> list[Event]:
    """The amendments of an event, theirs, and so on."""
    chain, level = list[Event](), [event]
    while level:
        selection = Selection(known, AMENDMENT_TYPES, targets=[each.position for each in level])
        level = [entry.event for entry in page(connection, selection)]
        chain += level
    return chain


def revision_of(connection: Connection, amendment: Event) -> tuple[Any, ...]:
    """The amendment's row of `revisions`, while it is the latest."""
    root = root_of(connection, amendment)
    standing = revise(root, amendments_of(connection, root, amendment.position))
    columns = (to_micros(standing.valid_at), standing.deployment, encode(standing)) if standing else (None,) * 3
    return amendment.position, None, root.position, *columns


def arrivals_of(batch: Sequence[Event]) -> Iterator[tuple[int, int]]:
    earliest: dict[int, datetime] = {}
    for event in batch:
        if isinstance(event, RECORD_TYPES) and event.valid_at < earliest.get(event.position >> BLOCK_BITS, FOREVER):
            earliest[event.position >> BLOCK_BITS] = event.valid_at
    return ((block, to_micros(time)) for block, time in earliest.items())


def project(connection: Connection, batch: Sequence[Event]) -> None:
    for block, earliest in arrivals_of(batch):
        run(
            connection,
            "INSERT INTO arrivals (block, earliest) VALUES (?, ?) ON CONFLICT (block) "
            "DO UPDATE SET earliest = excluded.earliest WHERE excluded.earliest < arrivals.earliest",
            block,
            earliest,
        )
    for event in batch:
        if isinstance(event, AMENDMENT_TYPES):
            row = revision_of(connection, event)
            run(connection, "UPDATE revisions SET until = ? WHERE target = ? AND until IS NULL", row[0], row[2])
            insert(connection, revisions, [row])


def revisions_of(connection: Connection, types: Sequence[type[Event]], known: int) -> list[tuple[int, Entry]]:
    """Every revision up to `known` of the events of these types, each with its position, in order."""
    e, r = events.c, revisions.c
    query = sa.select(r.since, r.target, e.body, r.body).join_from(revisions, events, r.target == e.position)
    query = query.where(r.since <= known, e.type.concat("").in_([each.__name__ for each in types])).order_by(r.since)
    return [
        (since, Entry(parse(target, body), revised and parse(target, revised)))
        for since, target, body, revised in connection.execute(query)
    ]


def has_records(connection: Connection) -> bool:
    return bool(run(connection, "SELECT 1 FROM arrivals LIMIT 1"))


class Arrivals:
    """The earliest valid time among the records appended in (position, known]."""

    def __init__(self, connection: Connection, known: int) -> None:
        self._known, self._blocks = known, dict[int, _Suffixes]()
        whole = sa.select(arrivals).where(arrivals.c.block < known >> BLOCK_BITS).order_by(arrivals.c.block)
        last = known >> BLOCK_BITS, self._block(connection, known >> BLOCK_BITS).after(-1)
        self._by_block = _Suffixes([*connection.execute(whole), last])

    def _block(self, connection: Connection, block: int) -> "_Suffixes":
        if block not in self._blocks:
            c = events.c
            within = c.position.between(block << BLOCK_BITS, min(self._known, ((block + 1) << BLOCK_BITS) - 1))
            query = sa.select(c.position, c.valid_at).where(within, c.type.concat("").in_(_RECORD_NAMES))
            self._blocks = dict(list(self._blocks.items())[-8:])
            self._blocks[block] = _Suffixes(connection.execute(query.order_by(c.position)).all())
        return self._blocks[block]

    def earliest_after(self, connection: Connection, position: int) -> datetime:
        block = position >> BLOCK_BITS
        earliest = self._by_block.after(block)
        if self._by_block.after(block - 1) < earliest:
            earliest = min(earliest, self._block(connection, block).after(position))
        return from_micros(earliest)


class _Suffixes:
    def __init__(self, pairs: Sequence[Sequence[int]]) -> None:
        self._keys = [pair[0] for pair in pairs]
        self._least = list(accumulate(reversed([pair[1] for pair in pairs]), min, initial=_NEVER))[::-1]

    def after(self, key: int) -> int:
        return self._least[bisect_right(self._keys, key)]
