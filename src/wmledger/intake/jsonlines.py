"""JSON input: one object or `data:` event per line, or one document. Every result names its first line."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from wmledger.intake.completions import is_envelope
from wmledger.intake.rows import is_row, parse_row
from wmledger.intake.streams import Streams
from wmledger.model.content import BadRow, Item
from wmledger.model.errors import InputError

BLANK = " \t\r\n\ufeff"
"""What may surround a row. Files that were joined together keep their byte-order marks."""

_OTHER_EVENT_LINES = (":", "event:", "id:", "retry:")
_SPACE = re.compile(f"[{BLANK}]*")
_decode = msgspec.json.Decoder().decode


def load_json(text: str) -> object:
    try:
        return _decode(text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        pass
    # Python's loggers write NaN, -Infinity and lone surrogates, mostly in fields that are never read.
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(_describe(error)) from None


def starts_rows(line: str) -> bool:
    """Whether a line shows that its file holds rows, rather than being one text."""
    line = line.strip(BLANK)
    if line.startswith("data:"):
        return line[5:].lstrip().startswith(("{", "[DONE]"))
    try:
        return line.startswith("{") and is_row(load_json(line))
    except InputError:
        return False


def starts_engine_log(line: str) -> bool:
    """Like `starts_rows`, but a plain row does not count: a text may well be a JSON object with a `text`."""
    line = line.strip(BLANK)
    if not starts_rows(line):
        return False
    row: Any = line.startswith("{") and load_json(line)
    return not row or "choices" in row or is_envelope(row)


def starts_document(line: str) -> bool:
    """Whether a line opens a list of objects, or an object that is spread over several lines."""
    return bool(re.match(r"[{\[]$|\[\s*[{\]]", line.strip(BLANK)))


def read_json_lines(lines: Iterable[str], name: str, now: datetime, to_detect: bool) -> Iterator[Item | BadRow]:
    streams = Streams(now, to_detect)
    for number, line in enumerate(lines, 1):
        if line[0] != "{":
            line = line.strip(BLANK)
            if not line or line.startswith(_OTHER_EVENT_LINES):
                continue
        source = f"{name}:{number}"
        if line.startswith("data:"):
            yield from _read_event(line[5:].strip(), source, streams)
            yield from streams.overflow()
            continue
        try:
            row = load_json(line)
        except InputError as error:
            yield BadRow(source, str(error))
        else:
            yield from parse_row(row, source, now, to_detect=to_detect)
    yield from streams.leftovers()


def read_json_document(text: str, name: str, now: datetime, to_detect: bool) -> Iterator[Item | BadRow]:
    line, counted = 1, 0
    try:
        for start, row in _document_rows(text):
            line += text.count("\n", counted, start)
            counted = start
            yield from parse_row(row, f"{name}:{line}", now, to_detect=to_detect)
    except (ValueError, RecursionError) as error:
        # Not a bad row: there is no telling where the next one starts, so it cannot be skipped.
        raise InputError(f"{name}:{getattr(error, 'lineno', line)}: {_describe(error)}") from None


def _read_event(data: str, source: str, streams: Streams) -> list[Item | BadRow]:
    if data == "[DONE]":
        return streams.done()
    chunk = None
    try:
        if data:
            chunk = load_json(data)
            streams.add(chunk, source)
    except InputError as error:
        streams.damage(source, unreadable=chunk is None)
        return [BadRow(source, str(error))]
    return []


def _document_rows(text: str) -> Iterator[tuple[int, object]]:
    """The offset and value of each top-level value, or of its elements if it is a list."""

    def skip(at: int) -> int:
        match = _SPACE.match(text, at)
        return match.end() if match else at

    decode = json.JSONDecoder().raw_decode
    at = skip(0)
    while at < len(text):
        if text[at] != "[":
            row, end = decode(text, at)
            yield at, row
            at = skip(end)
            continue
        at = skip(at + 1)
        while not text.startswith("]", at):
            row, end = decode(text, at)
            yield at, row
            at = skip(end)
            if text.startswith(",", at):
                at = skip(at + 1)
            elif not text.startswith("]", at):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
        at = skip(at + 1)


def _describe(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "not usable JSON (nested too deeply, or a number is too long)"
