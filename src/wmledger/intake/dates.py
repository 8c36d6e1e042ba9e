"""Times and durations as people and programs write them.

A spelling is accepted only if it has exactly one reading. No zone means UTC, and the only clock is the
`now` passed in. A message never echoes the value: in a misaligned row, that could be someone's text.
"""

import calendar
import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache

from wmledger.model.errors import InputError
from wmledger.model.times import EPOCH, When

_LATEST = datetime.max.replace(year=9000, tzinfo=UTC)
_MAX_CHARACTERS = 100
_MONTH_LANGUAGES = ["en", "de", "fr", "es", "it", "pt", "nl"]
_ADVICE = "write it like 2026-03-25 or 2026-03-25T14:30:00Z"

# `fromisoformat` takes any character for the T, and would read 2026-03-04+02:00 as two in the morning.
_ISO = re.compile(
    r"\d{4}-?(?:\d\d-?\d\d|W\d\d-?\d)[T ]\d\d(?::?\d\d(?::?\d\d(?:[.,]\d+)?)?)?(?:Z|[+-]\d\d(?::?[0-5]\d)?)?"
)
_NUMBER = re.compile(r"(\d{1,20})(?:\.(\d+))?")
_COMPACT = re.compile(r"(19\d\d|20\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?")
_CLOCK = re.compile(
    r"(?:(?<=\d)t|\bat |(?<!\d))(?<!\+)(?P<hour>\d\d?)(?=:\d\d| ?[ap]\.?m\b)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?(?!\d)"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?(?: ?(?:z|utc|gmt)\b)?"
    r"(?: ?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?(?!\d))?(?: utc\b)?"
)
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/. ]) ?(\d\d?)\2 ?(\d{1,4})\.?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/年](\d\d?)(?:月(?:(\d\d?)日)?)?")
_RELATIVE = re.compile(r"in (.+)|(.+) ago")
_CALENDAR_STEP = re.compile(r"(\d{1,4}) ?(month|year)s?")
_NEARBY_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]

_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+),? ?(?:and )?")
_UNIT_SECONDS = {
    name: seconds
    for seconds, names in [
        (0.001, "ms millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3_600, "h hr hrs hour hours"),
        (86_400, "d day days"),
        (604_800, "w wk wks week weeks"),
    ]
    for name in names.split()
}

_Days = tuple[date, date]
"""The first and the last day of a period that was given without a time of day."""


def parse_time(value: When, now: datetime, *, end: bool = False) -> datetime:
    """An aware UTC time.

    A day or month alone is its start. With `end` it is its last microsecond, or now if it is under way.
    """
    try:
        found = _read(value, now)
        if isinstance(found, tuple):
            moment = datetime.combine(found[0], time.min, UTC)
            if end:
                last = datetime.combine(found[1], time.max, UTC)
                moment = _in_utc(now) if moment <= _in_utc(now) <= last else last
        else:
            moment = _in_utc(found)
        if EPOCH <= moment <= _LATEST:
            return moment
    except ValueError:
        raise InputError(f"there is no such date or time; {_ADVICE}") from None
    except OverflowError:
        pass
    raise InputError("a time must lie in the years 1970 to 9000")


def parse_duration(value: str | timedelta | float) -> timedelta:
    """A length of time, such as "90s", "1h30m" or "2 weeks". A number is seconds; a string needs units."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str):
        seconds = _duration_seconds(" ".join(value.lower().split()))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    else:
        raise InputError(f"a duration cannot be of type {type(value).__name__}")
    if not 0 <= seconds <= 1_000 * 366 * 86_400:
        raise InputError("a duration cannot be negative, or longer than 1,000 years")
    return value if isinstance(value, timedelta) else timedelta(seconds=seconds)


def _duration_seconds(text: str) -> float:
    if text == "0":
        return 0
    if len(text) <= _MAX_CHARACTERS and not _DURATION_PART.sub("", text):
        parts = _DURATION_PART.findall(text)
        if parts and all(unit in _UNIT_SECONDS for _, unit in parts):
            return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in parts)
    raise InputError("not a duration; write it with units and no sign, like 90s, 15m, 1h30m, 7d or 2 weeks")


def _in_utc(moment: datetime) -> datetime:
    if moment.tzinfo is UTC:
        return moment
    return moment.replace(tzinfo=UTC) if moment.utcoffset() is None else moment.astimezone(UTC)


def _read(value: object, now: datetime) -> datetime | _Days:
    if isinstance(value, str):
        if len(value) > _MAX_CHARACTERS:
            raise InputError(f"too long to be a time; {_ADVICE}")
        if _ISO.fullmatch(value):
            return datetime.fromisoformat(value)
        return _read_text(" ".join(value.lower().split()), _in_utc(now))
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _read_number(int(value), value % 1)
    if value is None:
        return now
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return value, value
    raise InputError(f"a time cannot be of type {type(value).__name__}; {_ADVICE}")


def _read_number(whole: int, fraction: float) -> datetime | _Days:
    """Unix time in the unit that its size implies, unless the digits spell YYYYMMDD[hhmm[ss]]."""
    if not 10**9 <= whole < 10**10 and 0 < whole < 10**14 and (match := _COMPACT.fullmatch(str(whole))):
        year, month, day, hour, minute, second = (int(part or 0) for part in match.groups())
        if fraction and not match[6]:
            raise InputError(f"not a date or time; {_ADVICE}")
        moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC) + timedelta(seconds=fraction)
        return moment if match[4] else (moment.date(), moment.date())
    # Anything before March 1973 is far more likely some other kind of number.
    if whole < 10**8:
        raise InputError(f"too small for Unix time (a year alone, or a spreadsheet's day number?); {_ADVICE}")
    nanoseconds = 10**9 if whole < 10**11 else 10**6 if whole < 10**14 else 10**3 if whole < 10**17 else 1
    return EPOCH + timedelta(0, 0, whole * nanoseconds // 1_000 + round(fraction * nanoseconds / 1_000))


def _read_text(text: str, now: datetime) -> datetime | _Days:
    if match := _NUMBER.fullmatch(text):
        return _read_number(int(match[1]), float(f"0.{match[2] or 0}"))
    if text == "now":
        return now
    if match := _RELATIVE.fullmatch(text):
        return _shift(now, match[1] or match[2], 1 if match[1] else -1)
    # The time of day is split off, so that a file of distinct times needs each date read only once.
    clock = _CLOCK.search(text)
    if clock:
        text = f"{text[: clock.start()].rstrip(' ,:')} {text[clock.end() :].lstrip(' ,')}".strip()
    if text in _NEARBY_DAYS:
        first = last = now.date() + timedelta(days=_NEARBY_DAYS[text])
    else:
        first, last = _read_days(text)
    if not clock:
        return first, last
    if first != last:
        raise InputError(f"the time has no day; {_ADVICE}")
    return datetime.combine(first, _time_of_day(clock))


def _shift(now: datetime, amount: str, sign: int) -> datetime:
    amount = re.sub(r"^an? ", "1 ", amount)
    if step := _CALENDAR_STEP.fullmatch(amount):
        months = int(step[1]) * (12 if step[2] == "year" else 1)
        year, month = divmod(now.year * 12 + now.month - 1 + sign * months, 12)
        return now.replace(year, month + 1, min(now.day, calendar.monthrange(year, month + 1)[1]))
    return now + sign * parse_duration(amount)


def _time_of_day(clock: re.Match[str]) -> time:
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise InputError(f"with am or pm the hour must be 1 to 12; {_ADVICE}")
        hour = hour % 12 + 12 * (clock["half"] == "p")
    offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    zone = timezone(-offset if clock["sign"] == "-" else offset)
    microsecond = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    return time(hour, int(clock["minute"] or 0), int(clock["second"] or 0), microsecond, zone)


@lru_cache(maxsize=8192)
def _read_days(text: str) -> _Days:
    if match := _NUMERIC_DATE.fullmatch(text):
        day = _only_reading(match[1], match[3], match[4])
    elif match := _YEAR_FIRST.fullmatch(text):
        if not match[3]:
            return _month(int(match[1]), int(match[2]))
        day = date(*map(int, match.groups()))
    elif re.fullmatch(r"\d{8}|\d{4}-?w\d\d-?\d", text):
        day = date.fromisoformat(text.upper())
    else:
        return _read_named(text)
    return day, day


def _month(year: int, month: int) -> _Days:
    return date(year, month, 1), date(year, month, calendar.monthrange(year, month)[1])


def _only_reading(a: str, b: str, c: str) -> date:
    readings = set()
    for year, month, day in [(a, b, c), (c, b, a), (c, a, b)]:
        if len(year) in (2, 4) and len(month) <= 2 and len(day) <= 2:
            century = 0 if len(year) == 4 else 1900 if int(year) >= 70 else 2000
            try:
                readings.add(date(century + int(year), int(month), int(day)))
            except ValueError:
                continue
    if not readings:
        raise InputError(f"there is no such date; {_ADVICE}")
    if len(readings) > 1:
        options = " or ".join(map(str, sorted(readings)))
        raise InputError(f"the date is ambiguous: it could be {options}; write the one that you mean")
    return readings.pop()


def _read_named(text: str) -> _Days:
    """A date with its month as a word, a four-digit year, and perhaps a day and a weekday."""
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th|er)\b", "", text)
    numbers = sorted(re.findall(r"\d+", text), key=len)
    words = [word for word in re.findall(r"[^\d ,./-]+", text) if word not in ("of", "the", "de", "utc")]
    weekdays = {
        word: number
        for word in words
        for number, name in enumerate(_WEEKDAYS)
        if len(word) >= 3 and name.startswith(word)
    }
    words = [word for word in words if word not in weekdays]
    if [len(number) for number in numbers] not in ([4], [1, 4], [2, 4]) or not words:
        raise InputError(f"not a whole date with a four-digit year; {_ADVICE}")
    if len(words) > 1:
        raise InputError(f"not a date, or its zone is a name rather than UTC or an offset; {_ADVICE}")
    month = _month_number(words[0])
    if month is None or (weekdays and len(numbers) == 1):
        raise InputError(f"not a date or time; {_ADVICE}")
    if len(numbers) == 1:
        return _month(int(numbers[0]), month)
    day = date(int(numbers[1]), month, int(numbers[0]))
    if set(weekdays.values()) - {day.weekday()}:
        raise InputError(f"the weekday does not fit: {day} is a {_WEEKDAYS[day.weekday()].title()}")
    return day, day


@lru_cache(maxsize=1024)
def _month_number(word: str) -> int | None:
    """dateparser is asked for the month's name alone: given a whole date, it fills gaps by guessing."""
    if len(word) < 3 or not word.isalpha():
        return None
    import dateparser

    found = dateparser.parse(
        f"15 {word} 2001",
        languages=_MONTH_LANGUAGES,
        settings={"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "TIMEZONE": "UTC"},
    )
    return found.month if found and (found.day, found.year) == (15, 2001) else None
