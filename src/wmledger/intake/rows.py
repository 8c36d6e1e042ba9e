"""Parsed rows, and the loose values of Python and HTTP callers, as items.

A fault in one row never raises: it becomes a BadRow in that row's place. Unknown fields are ignored.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from wmledger.intake.completions import Fields, completion_items, is_envelope
from wmledger.intake.fields import (
    CONTENT_FIELDS,
    ROW_FIELDS,
    check_content,
    check_exempt,
    check_label,
    check_name,
    check_time,
    field_name,
)
from wmledger.model.content import BadRow, Content, Item
from wmledger.model.errors import InputError

_cached_field_name = lru_cache(maxsize=256)(field_name)


def parse_row(row: object, source: str, now: datetime, *, to_detect: bool = False) -> list[Item | BadRow]:
    """The items of one JSON object: one for a plain row, and one per choice for an engine's response."""
    try:
        if type(row) is not dict and not isinstance(row, Mapping):
            raise InputError(f"a row must be a JSON object, not {type(row).__name__}")
        fields = row if row.keys() <= ROW_FIELDS else _plain_fields(row)
        if not CONTENT_FIELDS.isdisjoint(fields):
            return [_plain_item(fields, source, now, to_detect)]
        if "choices" in row or is_envelope(row):
            return completion_items(row, source, now, to_detect)
        if "error" in row or row.get("object") == "error":
            raise InputError("the request failed: the row is an error")
        raise InputError("the row has no text, token_ids or values, and is not an engine's response")
    except InputError as error:
        return [BadRow(source, str(error))]


def is_row(value: object) -> bool:
    """Whether a JSON value has one of the shapes that `parse_row` reads, valid or not."""
    return isinstance(value, dict) and (
        "choices" in value or is_envelope(value) or not CONTENT_FIELDS.isdisjoint(map(field_name, value))
    )


def as_items(
    inputs: Iterable[str | Content | Item | BadRow | Mapping[str, Any] | Sequence[float]],
    now: datetime,
    *,
    to_detect: bool = False,
) -> Iterator[Item | BadRow]:
    """Checked items. A string is a text, a sequence or array is a series, and a mapping is a row."""
    if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
        raise InputError(f"expected a list of items, not one {type(inputs).__name__}; put it in a list")
    for number, value in enumerate(inputs, 1):
        if isinstance(value, BadRow):
            yield value
        elif isinstance(value, Item):
            yield _recheck(value, value.source or f"item {number}", now, to_detect)
        else:
            yield from parse_row(_as_row(value), f"item {number}", now, to_detect=to_detect)


def _as_row(value: object) -> object:
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, Content):
        return {"text": value.text, "token_ids": value.token_ids, "values": value.values}
    return value if isinstance(value, Mapping) else {"values": value}


def _plain_fields(row: Mapping[Any, Any]) -> Fields:
    """The row's own fields under their usual spellings; none if it is a completion."""
    fields: dict[str, Any] = {}
    if isinstance(row.get("choices"), list) and "text" not in row:
        return fields
    for header, value in row.items():
        if isinstance(header, str) and len(header) < 30 and (name := _cached_field_name(header)):
            if name in fields:
                raise InputError(f"the row gives {name} twice")
            fields[name] = value
    return fields


def _plain_item(fields: Fields, source: str, now: datetime, to_detect: bool) -> Item:
    get = fields.get
    return Item(
        check_content(get("text"), get("token_ids"), get("values")),
        check_name(get("id"), "id"),
        check_time(get("valid_at"), "valid_at", now, to_detect),
        source,
        model=check_name(get("model"), "model"),
        exempt=check_exempt(get("exempt")),
        label=check_label(get("label")),
    )


def _recheck(item: Item, source: str, now: datetime, to_detect: bool) -> Item | BadRow:
    content = item.content
    try:
        if not isinstance(content, Content):
            raise InputError(f"an Item's content must be a Content, not {type(content).__name__}")
        if type(item.choice) is not int or not 0 <= item.choice < 2**31:
            raise InputError("choice must be a whole number from 0")
        return Item(
            check_content(content.text, content.token_ids, content.values),
            check_name(item.id, "id"),
            check_time(item.valid_at, "valid_at", now, to_detect),
            source,
            item.choice,
            check_name(item.model, "model"),
            check_exempt(item.exempt),
            bool(item.has_reasoning),
            check_label(item.label),
        )
    except InputError as error:
        return BadRow(source, str(error))
