"""Pages of a listing. A cursor pins both times, so later pages answer the same question as the first."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from fastapi import Depends, HTTPException, Query, Response
from msgspec import Meta, Struct

from wmledger.model.results import Listing
from wmledger.model.times import Known, When
from wmledger.web.api.wire import answer
from wmledger.web.inputs import MAX_POSITION

T = TypeVar("T")
ValidAt = Annotated[str | None, Query(max_length=100, description="A time; a date alone is the end of that day.")]
KnownAt = Annotated[str | None, Query(max_length=100, description="A time, or a position written @N.")]
_Count = Annotated[int, Meta(ge=0, le=MAX_POSITION)]


class Page(Struct, Generic[T]):
    valid_at: datetime
    known_position: int
    items: list[T]
    next: str | None
    """The cursor of the following page, if there is one."""


class _Cursor(Struct, array_like=True):
    valid_at: datetime | None
    known_position: _Count
    after: _Count


@dataclass(frozen=True)
class Window:
    valid_at: When
    known_at: Known
    after: int
    """A position, or in a listing with another order, the number of rows already given."""
    limit: int

    @property
    def as_of(self) -> dict[str, Any]:
        return {"valid_at": self.valid_at, "known_at": self.known_at}

    def by_position(self, listing: Listing[Any], *, open_ended: bool = False) -> Response:
        """For a listing that was asked for from `after`. An open-ended one has no valid time unless given one."""
        rows = list(islice(listing, self.limit + 1))
        after = rows[self.limit - 1].position if len(rows) > self.limit else None
        return self._page(listing, rows, after, open_ended and self.valid_at is None)

    def by_count(self, listing: Listing[Any]) -> Response:
        rows = list(islice(listing, self.after, self.after + self.limit + 1))
        return self._page(listing, rows, self.after + self.limit if len(rows) > self.limit else None, False)

    def _page(self, listing: Listing[Any], rows: list[Any], after: int | None, undated: bool) -> Response:
        point, cursor = listing.point, None
        if after is not None:
            pinned = _Cursor(None if undated else point.valid_at, point.known_position, after)
            cursor = urlsafe_b64encode(msgspec.json.encode(pinned)).decode().rstrip("=")
        return answer(Page(point.valid_at, point.known_position, rows[: self.limit], cursor))


async def _window(
    valid_at: ValidAt = None,
    known_at: KnownAt = None,
    cursor: Annotated[
        str | None, Query(max_length=200, description="A page's `next`. It overrides both times.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Window:
    if cursor is None:
        return Window(valid_at, known_at, 0, limit)
    try:
        pinned = msgspec.json.decode(urlsafe_b64decode(f"{cursor}=="), type=_Cursor)
    except (ValueError, msgspec.DecodeError):
        raise HTTPException(422, "cursor: expected the `next` of an earlier page") from None
    return Window(pinned.valid_at, pinned.known_position, pinned.after, limit)


Paged = Annotated[Window, Depends(_window)]
