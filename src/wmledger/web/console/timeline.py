"""The geometry of the keys' chart. Places are percentages of its width, so it fits any screen."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from wmledger.model.keys import Key

TICKS = 5


class Bar(NamedTuple):
    kind: str
    start: float
    width: float


class Timeline(NamedTuple):
    lanes: list[tuple[Key, list[Bar]]]
    ticks: list[tuple[float, str]]
    asked: float
    """The place of the valid time."""


def _ticks(start: datetime, end: datetime) -> list[tuple[datetime, str]]:
    """Round times in [start, end], at most `TICKS` of them."""
    if end - start > timedelta(days=75):
        months = range(12 * start.year + start.month, 12 * end.year + end.month)
        step = next((n for n in (1, 2, 3, 6) if len(months) <= n * TICKS), 12 * (len(months) // (12 * TICKS) + 1))
        times = [datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC) for month in months if month % step == 0]
        return [(time, time.strftime("%b %Y")) for time in times]
    hours = next(n for n in (1, 3, 6, 12, 24, 48, 96, 168, 360) if end - start <= timedelta(hours=n * TICKS))
    midnight = start.replace(hour=0, minute=0, second=0, microsecond=0)
    times = [midnight + timedelta(hours=hours * i) for i in range(24 + TICKS + 1)]
    return [(time, time.strftime("%H:%M" if time.hour else "%d %b")) for time in times if start <= time <= end]


def lay_out(keys: Sequence[Key], asked: datetime) -> Timeline:
    times = [asked, *(t for key in keys for t in (key.active_from, key.retired_from, key.compromised_from) if t)]
    margin = max((max(times) - min(times)) / 25, timedelta(hours=1))
    start, end = min(times) - margin, max(times) + margin

    def place(time: datetime) -> float:
        return round(100 * (time - start) / (end - start), 2)

    def bars(key: Key) -> list[Bar]:
        last = key.retired_from or end
        periods = [
            ("retired", last, end),
            ("active", key.active_from, min(last, asked)),
            ("scheduled", max(key.active_from, asked), last),
            ("compromised", key.compromised_from or end, end),
        ]
        return [Bar(kind, place(a), round(max(place(b) - place(a), 0.3), 2)) for kind, a, b in periods if a < b]

    ticks = [(place(time), label) for time, label in _ticks(start, end) if 3 < place(time) < 97]
    return Timeline([(key, bars(key)) for key in keys], ticks, place(asked))
