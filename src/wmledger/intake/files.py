"""The one way in for files, folders and stdin.

Items come in input order, one file open at a time, in memory that does not grow with a file's length. A
fault in one row is a BadRow; a fault after which the rest of a file cannot be trusted raises InputError.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TextIO

from wmledger.intake.jsonlines import (
    BLANK,
    read_json_document,
    read_json_lines,
    starts_document,
    starts_engine_log,
    starts_rows,
)
from wmledger.intake.rows import parse_row
from wmledger.intake.sources import MAX_ROW_CHARACTERS, STDIN, check_no_nul, open_text, read_lines, source_name
from wmledger.intake.tables import read_table, starts_table
from wmledger.model.content import MAX_TEXT_CHARACTERS, BadRow, Item
from wmledger.model.errors import InputError

_JSON_LINES = (".jsonl", ".ndjson", ".sse")
# How many non-blank lines may show that these hold rows. A server's log can open with its banner.
_LINES_TO_LOOK_AT = {".log": 100, ".out": 100}
_ROTATION = re.compile(r"([._-][0-9][0-9_-]*)?(\.gz)?$")
_SERIES = re.compile(r"(?:\s*+(?:0\.[0-9]++|1\.0++|[1-9][.0-9]*+e-[0-9]++)(?:,?\s|,|\Z)){10,}+\s*+")


def read_items(
    paths: Iterable[str | Path], now: datetime, *, encoding: str = "utf-8-sig", to_detect: bool = False
) -> Iterator[Item | BadRow]:
    """The items in these files and folders. With `to_detect`, a row's date alone means that day's end,
    and an engine's `created` is not believed."""
    for path in list_files([paths] if isinstance(paths, str | Path) else paths):
        name = source_name(path)
        kind = STDIN if str(path) == STDIN else Path(_ROTATION.sub("", str(path).lower(), count=1)).suffix
        with open_text(path, encoding) as file:
            if kind in (".csv", ".tsv"):
                yield from read_table(read_lines(file, name), name, now, to_detect)
            else:
                yield from _read_by_content(file, kind, name, now, to_detect)


def list_files(paths: Iterable[str | Path]) -> Iterator[str | Path]:
    """The paths, with each folder replaced by the visible files under it, in order of name."""
    for path in paths:
        if path == "":
            raise InputError("a file name cannot be empty")
        try:
            if str(path) != STDIN and Path(path).is_dir():
                yield from _walk(Path(path), frozenset())
            else:
                yield path
        except OSError as error:
            raise InputError(f"cannot read {source_name(error.filename or path)}: {error.strerror}") from None


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, above | {real})
        # A pipe or socket would block for ever, whereas a broken link should be reported.
        elif path.is_file() or not path.exists():
            yield path.absolute() if str(path) == STDIN else path


def _read_by_content(file: TextIO, kind: str, name: str, now: datetime, to_detect: bool) -> Iterator[Item | BadRow]:
    # Under any name, an engine's log is never one text: it can hold prompts and secrets.
    lines: Iterator[str]
    lines, shows_rows = iter(lambda: file.readline(MAX_TEXT_CHARACTERS + 1), ""), starts_engine_log
    if kind in (STDIN, ".json", ".log", *_JSON_LINES):
        lines, shows_rows = read_lines(file, name), starts_rows
    head, has_rows = _look_ahead(lines, _LINES_TO_LOOK_AT.get(kind, 1), shows_rows)
    if kind in _JSON_LINES:
        has_rows, kind = not starts_document(head), ".json"
    if has_rows or (kind == STDIN and starts_table(head)):
        seen, read = io.StringIO(head, newline="").readlines(), read_json_lines if has_rows else read_table
        yield from read(chain(seen, read_lines(file, name, len(seen))), name, now, to_detect)
        return
    limit = MAX_ROW_CHARACTERS if kind == ".json" else MAX_TEXT_CHARACTERS
    text = head + file.read(max(0, limit + 1 - len(head)))
    check_no_nul(text, name)
    if kind != ".json" and _SERIES.fullmatch(text):
        yield from parse_row({"values": [float(each) for each in text.replace(",", " ").split()]}, name, now)
    elif kind != ".json":
        yield from parse_row({"text": text}, name, now)
    elif len(text) > limit:
        raise InputError(f"{name}: one JSON document is limited to 64 MB; write one row per line instead")
    else:
        yield from read_json_document(text, name, now, to_detect)


def _look_ahead(lines: Iterator[str], count: int, shows_rows: Callable[[str], bool]) -> tuple[str, bool]:
    """What was read, and whether one of the first `count` non-blank lines is a row."""
    head, size = io.StringIO(newline=""), 0
    while count and size <= MAX_ROW_CHARACTERS and (line := next(lines, "")):
        size += head.write(line)
        if line.strip(BLANK):
            if shows_rows(line):
                return head.getvalue(), True
            count -= 1
    return head.getvalue(), False
