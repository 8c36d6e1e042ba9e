"""Tables for people, JSON lines and CSV for programs. Results go to stdout, and all else to stderr.

Users' text stays text: control characters are escaped for terminals, and formulas for spreadsheets.
"""

import csv
import io
import math
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from wmledger.model.times import Point, spell

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")
TABLE_ROWS = 50
COLOURS = {
    **dict.fromkeys(("matched", "watermarked", "active", "same"), "green"),
    **dict.fromkeys(("untrusted", "compromised", "destroyed", "changed"), "red"),
    **dict.fromkeys(("inconclusive", "scheduled", "not_rescored"), "yellow"),
}
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_bars: "list[Progress]" = []


def plain(text: str, *, lines: bool = False) -> str:
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return text if lines else text.replace("\n", "\\n").replace("\t", " ")


def _clear_bar() -> None:
    while _bars:
        _bars.pop().stop()


def say(styled: str = "") -> None:
    """Print text that has been through `plain`."""
    _clear_bar()
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(styled.encode(encoding, "backslashreplace").decode(encoding))


def note(text: str) -> None:
    _clear_bar()
    click.echo(plain(text, lines=True), err=True)


def write(data: bytes) -> None:
    if sys.stdout.isatty():
        _clear_bar()
    sys.stdout.buffer.write(data)


def print_json(value: object, **extra: object) -> None:
    line = msgspec.json.encode(value)
    write((line[:-1] + b"," + msgspec.json.encode(extra)[1:] if extra else line) + b"\n")


def done(value: object, as_json: bool, message: str, **extra: object) -> None:
    """Report what a command did."""
    if as_json:
        print_json(value, **extra)
    else:
        say(plain(message, lines=True))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def p_value(log10_p: float) -> str:
    """From its logarithm, since it may be too small for a float."""
    if log10_p > -2:
        return f"{10**log10_p:.2g}"
    mantissa, carry = f"{10 ** (log10_p % 1):.0e}".split("e")
    return f"{mantissa}e{math.floor(log10_p) + int(carry)}"


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return spell(value.replace(second=0))[:16]
    return "" if value is None else plain(str(value))


def coloured(word: str) -> str:
    return click.style(word, fg=COLOURS.get(word), bold=True)


def table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Columns with nothing in them are left out. A table wider than the terminal is wrapped."""
    used = [i for i in range(len(headers)) if any(row[i] not in (None, "") for row in rows)]
    lines = [[headers[i] for i in used], *([cell(row[i]) for i in used] for row in rows)]
    numeric = [all(row[i] is None or isinstance(row[i], int | float) for row in rows) for i in used]
    widths = [max(len(line[i]) for line in lines) for i in range(len(used))]
    fits = not sys.stdout.isatty() or sum(widths) + 2 * (len(used) - 1) <= shutil.get_terminal_size().columns
    if not fits or not all(text.isascii() for line in lines for text in line):
        return _wrapped_table(lines, numeric)
    for number, line in enumerate(lines):
        padded = [
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(line, widths, numeric, strict=True)
        ]
        padded[-1] = padded[-1].rstrip()
        styled = (click.style(text, fg=COLOURS.get(text.strip()), bold=not number) if text else "" for text in padded)
        say("  ".join(styled).rstrip(" "))


def _wrapped_table(lines: list[list[str]], numeric: list[bool]) -> None:
    """rich knows how wide each character is, and how to share too little room; it is slow to import."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    _clear_bar()
    drawn = Table(box=None, pad_edge=False)
    for i, header in enumerate(lines[0]):
        longest = max(len(word) for line in lines for word in line[i].split() or [""])
        drawn.add_column(header, justify="right" if numeric[i] else "left", overflow="fold", min_width=min(longest, 12))
    for line in lines[1:]:
        drawn.add_row(*(Text(text, COLOURS.get(text, "")) for text in line))
    Console(width=None if sys.stdout.isatty() else 1000).print(drawn)


def fields(pairs: Mapping[str, object]) -> None:
    shown = {name: value for name, value in pairs.items() if value not in (None, "")}
    for name, value in shown.items():
        say(f"{name:{max(map(len, shown))}}  {spell(value) if isinstance(value, datetime) else cell(value)}")


def _csv_cell(value: object) -> object:
    if isinstance(value, dict | list | tuple):
        return msgspec.json.encode(value).decode()
    if isinstance(value, str):
        return "'" * (value.lstrip()[:1] in tuple("=+-@＝＋－＠") or value[:1] in ("\t", "\r")) + plain(value)
    return str(value).lower() if isinstance(value, bool) else value


def print_csv(rows: Iterable[Mapping[str, Any]], header: Sequence[str]) -> None:
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    for row in chain(rows, [None]):
        if row is not None:
            writer.writerow([_csv_cell(row.get(name)) for name in header])
        write(buffer.getvalue().encode())
        buffer.seek(0)
        buffer.truncate()


def columns(*names: str, **renamed: str) -> dict[str, Callable[[Any], Any]]:
    """Table columns that each show an attribute."""
    return {header.replace("_", " "): attrgetter(name) for header, name in [*((n, n) for n in names), *renamed.items()]}


def spell_point(point: Point) -> str:
    return f"Valid at {spell(point.valid_at)}, known at @{point.known_position}."


def show_listing(
    point: Point,
    rows: Iterable[T],
    kind: type[msgspec.Struct],
    columns: Mapping[str, Callable[[T], object]],
    empty: str,
    *,
    as_json: bool,
    as_csv: bool,
    limit: int | None,
    csv_row: Callable[[T], Mapping[str, Any]] = msgspec.to_builtins,
    csv_extra: Sequence[str] = (),
) -> None:
    """A table of the first rows, or all rows as JSON or CSV. Every form names the known position."""
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    rows = iter(rows)
    if as_json:
        for row in islice(rows, limit):
            print_json(row, known_position=point.known_position)
    elif as_csv:
        header = [*kind.__struct_fields__, *csv_extra, "known_position"]
        print_csv(({**csv_row(row), "known_position": point.known_position} for row in islice(rows, limit)), header)
    else:
        shown = list(islice(rows, TABLE_ROWS if limit is None else limit))
        if shown:
            table(list(columns), [[column(row) for column in columns.values()] for row in shown])
        more = " More rows follow: use --limit, --json or --csv." * (next(rows, None) is not None)
        say(click.style(f"{f'{empty} ' * (not shown)}{spell_point(point)}{more}", dim=True))


@contextmanager
def progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """Draws a bar on a terminal, once work has taken half a second."""
    started = time.monotonic()

    def update(task: str, done: int, total: int | None) -> None:
        if not sys.stderr.isatty() or time.monotonic() - started < 0.5:
            return
        if _bars and _bars[0].tasks[0].description != task:
            _clear_bar()
        if not _bars:
            from rich import console, progress

            columns = (
                progress.TextColumn(task),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(),
            )
            _bars.append(
                progress.Progress(
                    *columns,
                    console=console.Console(stderr=True),
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
            )
            _bars[0].add_task(task, total=total)
            _bars[0].start()
        _bars[0].update(_bars[0].task_ids[0], completed=done, total=total)

    try:
        yield update
    finally:
        _clear_bar()
        sys.stdout.flush()
