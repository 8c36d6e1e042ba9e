"""The auditor's pages: the log, verdicts, what changed, receipts and a report. None shows content."""

from collections import Counter
from datetime import timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from wmledger.model.events import EVENT_TYPES
from wmledger.model.findings import Verdict
from wmledger.model.results import VerdictRow
from wmledger.web.console.pages import first, render
from wmledger.web.console.timeline import lay_out
from wmledger.web.console.visits import Reader, Staff, asked
from wmledger.web.inputs import MAX_POSITION, Position

router = APIRouter()

Place = Annotated[int, Query(ge=0, le=MAX_POSITION)]
REPORT_ROWS = 500
CAUSES = (
    *("KeyCreated", "KeyRotated", "KeyRetired", "KeyCompromised", "KeyDestroyed"),
    *("PolicySet", "EventCorrected", "EventRetracted"),
)
"""The events that change how content is judged."""


@router.get("/log")
def log_page(visit: Reader, kind: Annotated[str, Query(alias="type")] = "", before: Place = 0) -> Response:
    listing = visit.ledger.log(
        types=[kind] if kind else (),
        valid_at=visit.point.valid_at if "valid_at" in asked(visit.request) else None,
        known_at=visit.point.known_position,
        before=before or None,
        newest_first=True,
    )
    rows, more = first(listing)
    return render(visit.request, "log", rows=rows, more=more, kinds=sorted(EVENT_TYPES))


@router.get("/verdicts")
def verdicts_page(visit: Reader, verdict: Verdict | Literal[""] = "", before: Place = 0) -> Response:
    listing = visit.ledger.verdicts(verdict=verdict or None, before=before or None, newest_first=True, **visit.as_of)
    rows, more = first(listing)
    return render(visit.request, "verdicts", rows=rows, more=more)


@router.get("/changes")
def changes_page(visit: Reader, since: str = "", after: Place = 0) -> Response:
    start = visit.ledger.point(known_at=since).known_position if since.strip() else 0
    rows, more = first(visit.ledger.changes(start, after=after, **visit.as_of))
    causes, more_causes = first(
        visit.ledger.log(types=CAUSES, after=start, known_at=visit.point.known_position, newest_first=True)
    )
    return render(visit.request, "changes", start=start, rows=rows, more=more, causes=causes, more_causes=more_causes)


@router.get("/events/{position}/receipt")
def download_receipt(visit: Staff, position: Position) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="receipt-{position}.json"'}
    return Response(visit.ledger.receipt(position).to_json(), headers=headers, media_type="application/json")


@router.get("/report")
def report_page(visit: Reader, valid_from: str = "") -> Response:
    ledger, end = visit.ledger, visit.point.valid_at
    # By default, the twelve calendar months that end with the valid time's.
    year_ago = (end.replace(day=15) - timedelta(days=335)).date().replace(day=1)
    start = valid_from.strip() or max(year_ago.isoformat(), "1970-01-01")
    period = {"valid_from": start, **visit.as_of}
    counts, decisions, totals = Counter[str](), Counter[str](), Counter[str]()
    restated: list[VerdictRow] = []
    for row in ledger.verdicts(**period):
        counts[row.verdict] += 1
        decisions.update([row.review.decision] if row.review else [])
        totals.update(restated=row.verdict != row.original_verdict, needs_replay=row.needs_replay)
        if (row.verdict != row.original_verdict or row.needs_replay) and len(restated) <= REPORT_ROWS:
            restated.append(row)
    keys = list(ledger.keys(**visit.as_of))
    return render(
        visit.request,
        "report",
        start=start,
        keys=keys,
        timeline=lay_out(keys, end),
        coverage=list(ledger.coverage(by="month", **period)),
        counts=counts,
        decisions=decisions,
        totals=totals,
        restated=first(restated, REPORT_ROWS),
        causes=first(ledger.log(types=CAUSES, **period), REPORT_ROWS),
        policy=ledger.policy(**visit.as_of),
        verifier_key=ledger.status().verifier_key,
        checkpoint=ledger.checkpoint(),
    )
