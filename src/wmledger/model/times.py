"""Times are aware UTC datetimes in Python and JSON, and microseconds since 1970 in SQL."""

from datetime import UTC, date, datetime, timedelta

from msgspec import Struct

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FOREVER = datetime.max.replace(tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

When = datetime | date | str | int | float | None
"""A time as callers give it. A number is Unix time, and None is now."""

Known = datetime | date | str | int | None
"""A transaction time as callers give it. An integer or "@N" is a position, and None is now."""


class Point(Struct, frozen=True):
    """A place on both time axes: what was so at `valid_at`, going by events 1 to `known_position`."""

    valid_at: datetime
    known_position: int


def to_micros(time: datetime) -> int:
    return (time - EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=micros)


def spell(time: datetime) -> str:
    """The short form for people: no zone (it is UTC), and no time of day at midnight."""
    return time.strftime("%Y-%m-%d %H:%M:%S").removesuffix(" 00:00:00")
