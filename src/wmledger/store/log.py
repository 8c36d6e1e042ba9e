"""Reads the log. Every read is bounded by a known position, so its answer never changes."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from wmledger.integrity import merkle
from wmledger.model.errors import IntegrityError
from wmledger.model.events import Event, decode
from wmledger.model.times import to_micros
from wmledger.store.schema import events, nodes, revisions
from wmledger.store.statements import run

STORED_LEVEL = 6
"""Subtrees of at least 2^6 leaves are stored; smaller ones are hashed again from their leaves."""
PAGE = 2000


class Head(NamedTuple):
    size: int
    recorded_at: int
    catalog_position: int
    """Of the last event that can have changed the catalog."""
    checkpoint: str
    frontier: bytes


class Entry(NamedTuple):
    event: Any
    """As it was stored."""
    standing: Any
    """With amendments up to the known position applied; None if it is retracted."""


@dataclass(frozen=True)
class Selection:
    """Events in (after, through], as known at `known`. Dates and deployment are the corrected ones."""

    known: int
    types: Collection[type[Event]] = ()
    after: int = 0
    through: int | None = None
    positions: Collection[int] | None = None
    targets: Collection[int] | None = None
    valid_from: datetime | None = None
    valid_to: datetime | None = None
    deployment: str | None = None
    newest_first: bool = False


def read_head(connection: Connection) -> Head:
    rows = run(connection, f"SELECT {', '.join(Head._fields)} FROM head")
    if len(rows) != 1:
        raise IntegrityError(f"the table `head` should have one row, and has {len(rows)}")
    return Head(*rows[0])


def parse(position: int, body: bytes) -> Any:
    try:
        event = decode(body)
    except (ValueError, TypeError, msgspec.DecodeError) as error:
        raise IntegrityError(f"position {position}: the stored event cannot be read ({error})") from None
    if event.version > event.VERSION:
        raise IntegrityError(f"position {position}: version {event.version} needs a newer wmledger")
    return event


def position_at(connection: Connection, time: datetime) -> int:
    """The last position recorded by then, or 0. `recorded_at` never decreases, so it needs no index."""

    def recorded_at(position: int) -> int:
        found = run(connection, "SELECT recorded_at FROM events WHERE position = ?", position)
        if not found:
            raise IntegrityError(f"position {position}: the event is missing")
        return int(found[0][0])

    return bisect_right(range(1, read_head(connection).size + 1), to_micros(time), key=recorded_at)


@cache
def _query(filters: frozenset[str], newest_first: bool) -> Any:
    """Built once for each set of filters, since building costs more than running it."""
    e, r, value = events.c, revisions.c, sa.bindparam
    known = value("known", type_=sa.BigInteger)
    current = (r.target == e.position) & (r.since <= known) & (r.until.is_(None) | (r.until > known))
    valid_at = sa.func.coalesce(r.valid_at, e.valid_at)
    # An explicit list is the narrowest filter; keep the planner from choosing a range instead.
    position, kind = (e.position + 0, e.type.concat("")) if filters & {"positions", "targets"} else (e.position, e.type)
    conditions = {
        "after": position > value("after"),
        "through": position <= value("through"),
        "types": kind.in_(value("types", expanding=True)),
        "positions": e.position.in_(value("positions", expanding=True)),
        "targets": e.target.in_(value("targets", expanding=True)),
        "valid_from": valid_at >= value("valid_from"),
        "valid_to": valid_at <= value("valid_to"),
        "deployment": sa.func.coalesce(r.deployment, e.deployment) == value("deployment"),
    }
    query = sa.select(e.position, e.body, r.since, r.body).select_from(events.outerjoin(revisions, current))
    query = query.where(*(condition for name, condition in conditions.items() if name in filters))
    query = query.order_by(position.desc() if newest_first else position)
    return query.limit(value("size")) if "size" in filters else query


def _rows(connection: Connection, selection: Selection, size: int | None) -> Any:
    known = selection.known
    values = {
        "known": known,
        "size": size,
        "after": selection.after,
        "through": known if selection.through is None else min(known, selection.through),
        "types": [each.__name__ for each in selection.types] or None,
        "positions": None if selection.positions is None else list(selection.positions),
        "targets": None if selection.targets is None else list(selection.targets),
        "valid_from": selection.valid_from and to_micros(selection.valid_from),
        "valid_to": selection.valid_to and to_micros(selection.valid_to),
        "deployment": selection.deployment,
    }
    given = {name: value for name, value in values.items() if value is not None}
    return connection.execute(_query(frozenset(given), selection.newest_first), given).all()


def page(connection: Connection, selection: Selection, size: int | None = None) -> list[Entry]:
    for name in ("positions", "targets"):
        if len(listed := getattr(selection, name) or ()) > 10_000:
            changes: list[Any] = [{name: part} for part in in_parts(sorted(listed), 10_000)]
            parts = (replace(selection, **change) for change in changes)
            entries = chain.from_iterable(page(connection, part) for part in parts)
            return sorted(entries, key=lambda entry: entry.event.position, reverse=selection.newest_first)[:size]
    return [
        Entry(event := parse(position, body), event if since is None else revised and parse(position, revised))
        for position, body, since, revised in _rows(connection, selection, size)
    ]


def after_page(selection: Selection, entries: Sequence[Entry]) -> Selection:
    last = entries[-1].event.position
    return replace(selection, through=last - 1) if selection.newest_first else replace(selection, after=last)


def in_parts(values: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def stored_body(connection: Connection, position: int) -> bytes:
    body: bytes = connection.scalar(sa.select(events.c.body).where(events.c.position == position))
    return body


def positions_of(connection: Connection, identities: Sequence[bytes]) -> dict[bytes, int]:
    query = sa.select(events.c.identity, events.c.position)
    parts = (connection.execute(query.where(events.c.identity.in_(part))) for part in in_parts(identities, 10_000))
    return {row.identity: row.position for row in chain.from_iterable(parts)}


def subtrees(connection: Connection) -> merkle.Subtree:
    def subtree(level: int, number: int) -> bytes:
        if level >= STORED_LEVEL:
            found = connection.scalar(sa.select(nodes.c.hash).where(nodes.c.level == level, nodes.c.number == number))
            if found is None:
                raise IntegrityError(f"position {(number << level) + 1}: a node of the tree is missing")
            return bytes(found)
        leaves = events.c.position.between((number << level) + 1, (number + 1) << level)
        frontier = merkle.Frontier()
        frontier.extend(
            connection.scalars(sa.select(events.c.hash).where(leaves).order_by(events.c.position)).all(), 64
        )
        return frontier.root()

    return subtree
