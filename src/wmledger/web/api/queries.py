"""Questions at a point on both time axes. Every answer names the position that it was known at."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from msgspec import Struct

from wmledger.model.events import Event
from wmledger.model.findings import Verdict
from wmledger.model.keys import Key
from wmledger.model.results import Coverage, Doubt, Lineage, Shown, VerdictRow
from wmledger.web.api.paging import KnownAt, Page, Paged, ValidAt
from wmledger.web.api.wire import Reader, Staff, answer, described
from wmledger.web.inputs import Position

router = APIRouter(prefix="/v1", tags=["queries"])

Deployment = Annotated[str | None, Query(max_length=64)]
ValidFrom = Annotated[str | None, Query(max_length=100, description="The start of the period.")]


class Family(Struct):
    known_position: int
    root: Lineage


@router.get("/keys", **described(Page[Key]))
def list_keys(caller: Staff, window: Paged, deployment: Deployment = None) -> Response:
    """Keys and their states, without their secrets."""
    return window.by_count(caller.ledger.keys(deployment, **window.as_of))


@router.get("/coverage", **described(Page[Coverage]))
def coverage(
    caller: Staff,
    window: Paged,
    deployment: Deployment = None,
    by: Literal["day", "month"] = "day",
    valid_from: ValidFrom = None,
) -> Response:
    """For each deployment and period: did its long outputs carry the right key's mark?"""
    return window.by_count(caller.ledger.coverage(deployment, by=by, valid_from=valid_from, **window.as_of))


@router.get("/events", **described(Page[Event]))
def list_events(
    caller: Reader,
    window: Paged,
    types: Annotated[list[str] | None, Query(alias="type", max_length=32)] = None,
    deployment: Deployment = None,
    valid_from: ValidFrom = None,
) -> Response:
    """The log, oldest first. Scheduled events are included unless `valid_at` is given."""
    listing = caller.ledger.log(
        types=types or (), deployment=deployment, valid_from=valid_from, after=window.after, **window.as_of
    )
    return window.by_position(listing, open_ended=True)


@router.get("/events/{position}", **described(Shown))
def show_event(caller: Staff, position: Position, valid_at: ValidAt = None, known_at: KnownAt = None) -> Response:
    """One event with its corrections and verdict; for analysts and admins, also its content and diff."""
    return answer(caller.ledger.show(position, valid_at=valid_at, known_at=known_at, content=caller.sees_content))


@router.get("/events/{position}/lineage", **described(Family))
def lineage(caller: Staff, position: Position, valid_at: ValidAt = None, known_at: KnownAt = None) -> Response:
    """The generation that an event leads back to, with its edits and the detections that matched them."""
    point = caller.ledger.point(valid_at, known_at)
    root = caller.ledger.lineage(position, valid_at=point.valid_at, known_at=point.known_position)
    return answer(Family(point.known_position, root))


@router.get("/verdicts", **described(Page[VerdictRow]))
def list_verdicts(
    caller: Reader, window: Paged, verdict: Verdict | None = None, valid_from: ValidFrom = None
) -> Response:
    """Detections, each judged at its own date with what was known at `known_at`."""
    return window.by_position(
        caller.ledger.verdicts(verdict=verdict, valid_from=valid_from, after=window.after, **window.as_of)
    )


@router.get("/changes", **described(Page[VerdictRow]))
def list_changes(
    caller: Reader, window: Paged, since: Annotated[str, Query(max_length=100, examples=["@1"])]
) -> Response:
    """Detections whose verdict is not what it was at `since` (a time or @N), and all that need a replay."""
    return window.by_position(caller.ledger.changes(since, after=window.after, **window.as_of))


@router.get("/review-queue", **described(Page[Doubt]))
def review_queue(caller: Reader, window: Paged) -> Response:
    """Doubtful detections that await a decision, the most doubtful first."""
    return window.by_count(caller.ledger.review_queue(limit=window.after + window.limit + 1, **window.as_of))
