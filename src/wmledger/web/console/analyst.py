"""The analyst's pages: check a text, look into an event, and decide the doubtful cases."""

from typing import cast

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from wmledger.model.errors import InputError, RefusedError
from wmledger.model.events import DECISIONS, Decision, Scored
from wmledger.model.results import Lineage
from wmledger.model.times import Point
from wmledger.web.console.pages import ROWS, first, render
from wmledger.web.console.visits import Analyst, Form, Reader, Staff, Visit, asked
from wmledger.web.inputs import Position
from wmledger.web.problems import explain

router = APIRouter()


def _lineage(visit: Visit, position: int, point: Point) -> Lineage | None:
    try:
        return visit.ledger.lineage(position, valid_at=point.valid_at, known_at=point.known_position)
    except RefusedError:
        return None


@router.get("/detect")
def detect_page(visit: Analyst) -> Response:
    form = {"existed_at": asked(visit.request).get("valid_at", "")}
    return render(visit.request, "detect", form=form, found=None, complaint=None)


@router.post("/detect")
def check_text(visit: Analyst, form: Form) -> Response:
    """The result is shown at once, since the text may not be kept. With past knowledge, nothing is recorded."""
    known_at = visit.point.known_position if "known_at" in asked(visit.request) else None
    try:
        found = visit.ledger.detect(
            {"text": form.get("text", ""), "id": form.get("id")},
            valid_at=form.get("existed_at", "").strip() or None,
            known_at=known_at,
            dry_run=known_at is not None,
            retain="retain" in form,
        )
    except (InputError, RefusedError) as error:
        problem = explain(error)
        return render(visit.request, "detect", problem.status, form=form, found=None, complaint=problem.message)
    request, point = visit.request, Point(found.valid_at, found.position or found.known_position)
    request.app.state.metrics.detections.labels(found.verdict).inc()
    lineage = _lineage(visit, found.match.position, point) if found.match else None
    pinned = Point(found.valid_at, found.known_position)
    return render(request, "detect", form=form, found=found, complaint=None, lineage=lineage, point=pinned)


@router.get("/events/{position}")
def event_page(visit: Staff, position: Position) -> Response:
    shown = visit.ledger.show(position, content=visit.caller.sees_content, **visit.as_of)
    is_scored = isinstance(shown.event, Scored)
    lineage = _lineage(visit, position, visit.point) if is_scored else None
    # A verdict is restated under the policy that is now known to have held at its date.
    row = shown.verdict
    alpha = row and visit.ledger.policy(valid_at=row.valid_at, known_at=shown.known_position).alpha
    return render(
        visit.request, "event", shown=shown, is_scored=is_scored, lineage=lineage, alpha=alpha, decisions=DECISIONS
    )


@router.post("/events/{position}/review")
def decide(visit: Analyst, position: Position, form: Form) -> Response:
    visit.ledger.review(position, cast(Decision, form.get("decision")), form.get("reason", ""))
    return RedirectResponse(f"/events/{position}", 303)


@router.get("/reviews")
def queue_page(visit: Reader) -> Response:
    doubts, more = first(visit.ledger.review_queue(limit=ROWS + 1, **visit.as_of))
    return render(visit.request, "reviews", doubts=doubts, more=more)
