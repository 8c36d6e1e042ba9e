import random
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from wmledger.intake import dates
from wmledger.intake.dates import parse_duration, parse_time
from wmledger.model.errors import InputError

NOW = datetime(2026, 5, 31, 12, tzinfo=UTC)
SPELLINGS = {
    "2026-05-31T12:00": [None, "now", " NOW "],
    "2026-03-25": [
        *["2026-03-25", "20260325", 20260325, "2026/3/25", "25/03/2026", "3/25/2026", "25.03.2026"],
        *["3/25/26", "25 March 2026", "Mar 25th, 2026", "25-Mar-2026", "Wednesday, 25 March 2026"],
        *["25. März 2026", "25 de marzo de 2026", "2026年3月25日", "2026-W13-3", date(2026, 3, 25)],
    ],
    "2026-03-03": ["03/03/2026", "3 March 2026"],
    "2026-03-01": ["2026-03", "March 2026"],
    "2026-03-25T14:30": [
        *["2026-03-25T14:30:00Z", "2026-03-25t14:30:00z", "2026-03-25 14:30", "20260325T143000Z"],
        *["2026-03-25T16:30:00+02:00", "2026-03-25 09:30:00 -0500", "2026-03-25 14:30:00 UTC"],
        *["Wed, 25 Mar 2026 14:30:00 GMT", "Wed Mar 25 14:30:00 UTC 2026", "25/Mar/2026:15:30:00 +0100"],
        *["3/25/2026 2:30 PM", "25 March 2026 at 2:30pm", "20260325143000", "25.03.2026 16:30 GMT+2"],
        *[1774449000, "1774449000", 1774449000.0, 1774449000_000, 1774449000_000000, 1774449000 * 10**9],
        datetime(2026, 3, 25, 14, 30),  # noqa: DTZ001
        datetime(2026, 3, 25, 15, 30, tzinfo=timezone(timedelta(hours=1))),
    ],
    "2026-03-25T14:30:00.25": [1774449000.25, "1774449000.25", 1774449000_250, "25/03/2026 14:30:00,25"],
    "2026-05-30": ["yesterday", "yesterday 12am"],
    "2026-05-29T12:00": ["2 days ago", "48h ago"],
    "2026-04-30T12:00": ["a month ago"],
    "2026-05-31T13:00": ["in an hour"],
}
REFUSED = [
    *["", " ", "2026", 2026, 0, 46106, -5, "March", "3 March", "Monday", "14:30", "soon", "25 Foo 2026"],
    *["2026-02-30", "2026-13", "20261301", "2026-03-25T25:00", "2026-03-25 13pm", "March 2026 14:30"],
    *["Monday 25 March 2026", "25 March 26", "2026-03-25 14:30 CST", "2026-03-04+02:00", "1.77E+09"],
    *["1969-12-31", "9001-01-01", "0001-01-01T00:00+05:00", "9999 years ago", "25 noon 2026", "25 EST 2026"],
    *[True, float("nan"), float("inf"), 10**5000, [], "x" * 1000, "2026-03-25 14:30 15:30", "25 today 2026"],
]


@pytest.mark.parametrize(("expected", "value"), [(k, v) for k, values in SPELLINGS.items() for v in values])
def test_spellings(expected, value):
    found = parse_time(value, NOW)
    assert found == datetime.fromisoformat(expected).replace(tzinfo=UTC)
    assert found.tzinfo is UTC


@pytest.mark.parametrize("value", ["03/04/2026", "03.04.26", "3-4-2026 10:00", "25/03/26"])
def test_a_date_with_two_readings_is_refused(value):
    with pytest.raises(InputError, match="ambiguous"):
        parse_time(value, NOW)


@pytest.mark.parametrize("place", range(len(REFUSED)))
def test_nothing_is_guessed(place):
    with pytest.raises(InputError):
        parse_time(REFUSED[place], NOW)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2026-03-25", "2026-03-25T23:59:59.999999Z"),
        ("yesterday", "2026-05-30T23:59:59.999999Z"),
        ("2024-02", "2024-02-29T23:59:59.999999Z"),
        ("2026-06-01", "2026-06-01T23:59:59.999999Z"),
        ("2026-05-31", "2026-05-31T12:00Z"),
        ("May 2026", "2026-05-31T12:00Z"),
        ("2026-03-25T00:00", "2026-03-25T00:00Z"),
    ],
)
def test_the_end_of_a_period_is_now_while_it_lasts(value, expected):
    assert parse_time(value, NOW, end=True) == datetime.fromisoformat(expected)


def test_a_month_name_is_looked_up_once_however_many_times_use_it():
    before = dates._month_number.cache_info().misses
    times = [NOW.replace(month=7, day=1) + timedelta(minutes=n) for n in range(0, 40_000, 20)]
    assert [parse_time(f"{time.day} July 2026 {time:%H:%M}", NOW) for time in times] == times
    assert dates._month_number.cache_info().misses - before <= 1


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *[("90s", 90), ("15m", 900), ("1.5H", 5400), ("7d", 604800), ("1h30m", 5400), ("2 weeks", 1209600)],
        *[("1 hour and 5 minutes", 3900), ("0", 0), (2.5, 2.5), (timedelta(minutes=1), 60)],
    ],
)
def test_durations(value, seconds):
    assert parse_duration(value) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "value", ["", "15", "-2h", "1h30", "h", "1 month", "9" * 50 + "d", -1, float("nan"), True, timedelta(-1)]
)
def test_bad_durations(value):
    with pytest.raises(InputError):
        parse_duration(value)


def test_mangled_times_fail_only_with_our_error():
    rng = random.Random(2)
    texts = [value for values in SPELLINGS.values() for value in values if isinstance(value, str)]
    for _ in range(4000):
        text = rng.choice(texts)
        at = rng.randrange(len(text))
        piece = rng.choice(["", *"09:-+/., Tz٣²\0\ud800", "9999", " ago", "pm"])
        text = text[:at] + piece + text[at + rng.randrange(3) :]
        with suppress(InputError):
            assert 1970 <= parse_time(text, NOW, end=rng.random() < 0.5).year <= 9000
        with suppress(InputError):
            assert parse_duration(text) >= timedelta(0)
