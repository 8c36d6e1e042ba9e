"""CSV and TSV as spreadsheets and people save them.

The header is the first row that names a content column, and it alone decides the delimiter. A text cell
is kept exactly. A row that does not line up with the header is bad, and broken quoting stops the file,
because after it nothing tells rows from the lines of a text.
"""

import csv
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from wmledger.intake.fields import CONTENT_FIELDS, TOO_MANY_NUMBERS, field_name
from wmledger.intake.jsonlines import load_json
from wmledger.intake.rows import parse_row
from wmledger.intake.sources import MAX_ROW_CHARACTERS, row_too_long
from wmledger.model.content import MAX_NUMBERS, BadRow, Item
from wmledger.model.errors import InputError

MAX_TITLE_ROWS = 50
_MAX_HEADER_CHARACTERS = 100_000
_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=([^\w"\r\n])"?[,;\s]*', re.IGNORECASE)
_NUMBER_CHARACTERS = re.compile(r"[0-9eE.,;+\s-]*")
_BARE_COMMA = re.compile(r",\d")
_OTHER_SEPARATOR = re.compile(r"[\d.][\s;]+[\d.+-]")


class _Header(NamedTuple):
    line: int
    cells: list[str]
    columns: dict[str, int]
    delimiter: str
    padded: bool
    """A space follows each delimiter, as when people type a table."""


def read_table(lines: Iterator[str], name: str, now: datetime, to_detect: bool) -> Iterator[Item | BadRow]:
    # The limit is process-wide, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS + 1))
    header, read_ahead = _find_header(lines, name)
    if header is None:
        return
    for at, cell in enumerate(header.cells):
        if (field := field_name(cell)) and header.columns[field] != at:
            raise InputError(f"{name}:{header.line}: the header has two {field} columns")
    for source, cells in _records(chain(read_ahead, lines), header, name):
        if not any(map(str.strip, cells)) or (len(cells) > 1 and cells == header.cells):
            continue
        try:
            row = _as_row(cells, header)
        except InputError as error:
            yield BadRow(source, str(error))
        else:
            yield from parse_row(row, source, now, to_detect=to_detect)


def starts_table(line: str) -> bool:
    """Whether a line can only be a header: it names content and another of our fields."""
    header = _as_header(line.strip(), 1, _DELIMITERS) if "\r" not in line.strip() else None
    return header is not None and len(header.columns) > 1


def _find_header(lines: Iterator[str], name: str) -> tuple[_Header | None, list[str]]:
    """The header, or None if the file is blank, and the line after it if that had to be read."""
    delimiters, titles, header = _DELIMITERS, 0, None
    for number, line in enumerate(lines, 1):
        bare = line.lstrip("\ufeff")
        if not header and (match := _SEP_LINE.fullmatch(bare)):
            delimiters = match[1]
            continue
        found = _as_header(bare, number, delimiters)
        # A heading such as "Values" can stand over the real header, which then names more fields.
        if found and (not header or len(found.columns) > len(header.columns)):
            header = found
        elif header:
            return header, [line]
        elif bare.strip(' \r\n"' + _DELIMITERS) and (titles := titles + 1) > MAX_TITLE_ROWS:
            break
    if titles and not header:
        raise InputError(f"{name}: found no header with a column named text, token_ids or values")
    return header, []


def _as_header(line: str, number: int, delimiters: str) -> _Header | None:
    if len(line) > _MAX_HEADER_CHARACTERS:
        return None
    readings = [(next(csv.reader([line], delimiter=d, skipinitialspace=True)), d) for d in delimiters]
    cells, delimiter = max(readings, key=lambda pair: sum(bool(field_name(cell)) for cell in pair[0]))
    columns = {field: at for at, cell in enumerate(cells) if (field := field_name(cell))}
    if CONTENT_FIELDS.isdisjoint(columns):
        return None
    if len(cells) == 1:
        # With one column nothing is a delimiter, and NUL is the one character that cannot occur.
        return _Header(number, cells, columns, "\0", padded=False)
    return _Header(number, cells, columns, delimiter, padded=line.count(delimiter + " ") >= len(cells) - 1)


def _records(lines: Iterator[str], header: _Header, name: str) -> Iterator[tuple[str, list[str]]]:
    source, size = f"{name}:{header.line + 1}", 0

    def limited() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += len(line)
            if size > MAX_ROW_CHARACTERS:
                raise row_too_long(source)
            yield line

    reader = csv.reader(limited(), delimiter=header.delimiter, skipinitialspace=header.padded, strict=True)
    try:
        for cells in reader:
            yield source, cells
            source, size = f"{name}:{header.line + reader.line_num + 1}", 0
    except csv.Error:
        raise InputError(
            f'{source}: a quoted cell is not closed, or text follows its closing quote; write " in one as ""'
        ) from None


def _as_row(cells: list[str], header: _Header) -> dict[str, object]:
    width = len(header.cells)
    if len(cells) > width and any(map(str.strip, cells[width:])):
        raise InputError(f"the row has {len(cells)} cells but the header {width}; is a delimiter unquoted?")
    if len(cells) <= max(header.columns.values()):
        raise InputError(f"the row has only {len(cells)} of the header's {width} cells")
    row: dict[str, object] = {}
    for field, at in header.columns.items():
        if cells[at].strip():
            row[field] = _numbers(cells[at], field) if field in ("token_ids", "values") else cells[at]
    # An empty cell is an absent field, unless it is the text and the row has no other content.
    if CONTENT_FIELDS.isdisjoint(row):
        row["text"] = cells[header.columns["text"]] if "text" in header.columns else None
    return row


def _numbers(cell: str, field: str) -> object:
    """A list written as JSON, or separated by spaces, semicolons or commas."""
    cell = cell.strip()
    if cell.startswith("[") and cell.endswith("]"):
        try:
            return load_json(cell)
        except InputError:
            cell = cell[1:-1]
    not_numbers = InputError(f"{field} must be numbers: a JSON list, or separated by spaces or semicolons")
    if not _NUMBER_CHARACTERS.fullmatch(cell) or re.search(r"[,;]\s*[,;]", cell):
        raise not_numbers
    if _BARE_COMMA.search(cell):
        cell = _resolve_commas(cell, field)
    parts = cell.replace(",", " ").replace(";", " ").split(maxsplit=MAX_NUMBERS)
    if len(parts) > MAX_NUMBERS:
        raise InputError(TOO_MANY_NUMBERS)
    try:
        return list(map(float if field == "values" else int, parts))
    except ValueError:
        raise not_numbers from None


def _resolve_commas(cell: str, field: str) -> str:
    """Turn decimal commas into points, and leave the commas that separate."""
    separated = bool(_OTHER_SEPARATOR.search(cell))
    if field == "values" and "." not in cell:
        # Alone, 0,25 cannot be two values, since 25 is out of range; 0,1 can.
        if separated or ", " in cell or (cell.count(",") == 1 and cell[-2:] not in (",0", ",1")):
            return _BARE_COMMA.sub(lambda match: "." + match[0][1:], cell)
    elif not separated:
        return cell
    raise InputError(f"the commas in {field} are ambiguous; write a JSON list, such as [0, 1]")
