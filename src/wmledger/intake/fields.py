"""The rules for each field of a row, whichever format carried it.

Each function returns the field's clean value or raises InputError, and no message quotes a value.
"""

import math
from collections.abc import Sequence
from datetime import datetime
from numbers import Integral, Real
from typing import Any

from wmledger.intake.dates import parse_time
from wmledger.model.content import MAX_LABEL_CHARACTERS, MAX_NUMBERS, MAX_TEXT_CHARACTERS, Content
from wmledger.model.errors import InputError

CONTENT_FIELDS = frozenset({"text", "token_ids", "values"})
ROW_FIELDS = CONTENT_FIELDS | {"id", "valid_at", "model", "exempt", "label"}
TEXT_TOO_LONG = f"the text is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters"
TOO_MANY_NUMBERS = f"the row has more than the limit of {MAX_NUMBERS:,} numbers"

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TRUTH |= {"1.0": True, "0.0": False}
_SPELLINGS = {name.replace("_", ""): name for name in ROW_FIELDS}


def field_name(header: str) -> str | None:
    """The field that a header such as "Valid At" or "tokenIds" means, if any."""
    return _SPELLINGS.get("".join(header.lower().split()).replace("_", "").replace("-", ""))


def check_content(text: object, token_ids: object, values: object) -> Content:
    if values is not None:
        if text is not None or token_ids is not None:
            raise InputError("a row is either a series (values) or a text (text, token_ids), not both")
        return Content(values=_check_values(values))
    if text is None:
        if token_ids is None:
            raise InputError("the row has no content: text, token_ids and values are all null or missing")
    elif not isinstance(text, str):
        raise InputError(f"text must be a string, not {type(text).__name__}")
    elif len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(TEXT_TOO_LONG)
    elif not text.isascii():
        _check_unicode(text, "text")
    if token_ids is None:
        return Content(text)
    ids = _check_token_ids(token_ids)
    if text and not ids:
        raise InputError("token_ids is empty although the text is not")
    return Content(text, ids)


def check_name(value: object, field: str) -> str | None:
    """An id, model or reason. A blank one is none at all."""
    if value is None:
        return None
    if not isinstance(value, str):
        if (number := _whole(value)) is None or number.bit_length() > 256:
            raise InputError(f"{field} must be a string or a whole number, not {type(value).__name__}")
        return str(number)
    if len(value) > MAX_LABEL_CHARACTERS:
        raise InputError(f"{field} is longer than the limit of {MAX_LABEL_CHARACTERS:,} characters")
    if "\0" in value:
        raise InputError(f"{field} holds a NUL character")
    if not value.isascii():
        _check_unicode(value, field)
    return value.strip() or None


def check_time(value: Any, field: str, now: datetime, to_detect: bool) -> datetime | None:
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    try:
        return parse_time(value, now, end=to_detect)
    except InputError as error:
        raise InputError(f"{field}: {error}") from None


def check_exempt(value: object) -> str | None:
    if value is None:
        return None
    # A column of yes and no must not exempt the rows that say no.
    truth = _truth(value)
    if truth:
        raise InputError("exempt must give the reason in words")
    return check_name(value, "exempt") if truth is None else None


def check_label(value: object) -> bool | None:
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    truth = _truth(value)
    if truth is None:
        raise InputError("label must be true or false (or yes or no, 1 or 0)")
    return truth


def _truth(value: object) -> bool | None:
    if isinstance(value, str):
        return _TRUTH.get(value.strip().lower())
    return bool(value) if isinstance(value, Real) and value in (0, 1) else None


def _whole(value: object) -> int | None:
    """Data frames write 12 as 12.0 once a column has a gap. Past 2^53 a float has lost digits."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else None
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None


def _check_unicode(text: str, field: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{field} has a lone surrogate at character {error.start + 1}") from None


def _check_token_ids(value: object) -> list[int]:
    ids = _as_list(value, "token_ids")
    if set(map(type, ids)) - {int}:
        count, ids = len(ids), [number for number in map(_whole, ids) if number is not None]
        if len(ids) < count:
            raise InputError("token_ids must hold whole numbers only")
    if ids and not 0 <= min(ids) <= max(ids) < 2**32:
        raise InputError("token_ids must lie between 0 and 2^32 - 1")
    return ids


def _check_values(value: object) -> list[float]:
    values = _as_list(value, "values")
    kinds = set(map(type, values))
    if kinds - {float} and (bool in kinds or not all(issubclass(kind, Real) for kind in kinds)):
        raise InputError("values must hold numbers only")
    # NaN compares false with everything, so min and max can pass over it; the sum cannot.
    if values and (not 0 <= min(values) <= max(values) <= 1 or math.isnan(sum(values))):
        raise InputError("values must lie between 0 and 1, and none may be NaN")
    return list(map(float, values)) if kinds - {float} else values


def _as_list(value: Any, field: str) -> list[Any]:
    # Arrays are recognised by `ndim`, so that numpy need not be imported.
    is_array = getattr(value, "ndim", None) == 1 and hasattr(value, "tolist")
    if not is_array and (isinstance(value, str | bytes | bytearray) or not isinstance(value, Sequence)):
        raise InputError(f"{field} must be a flat list of numbers, not {type(value).__name__}")
    if len(value) > MAX_NUMBERS:
        raise InputError(TOO_MANY_NUMBERS)
    return value if isinstance(value, list) else list(value.tolist() if is_array else value)
