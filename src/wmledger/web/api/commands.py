"""The routes that append to the log. An answer is sent only after its events are committed."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Request, Response
from msgspec import Meta, Struct

from wmledger.model.content import Content
from wmledger.model.events import Decision, Event
from wmledger.model.findings import Verdict
from wmledger.model.keys import Key
from wmledger.model.results import Detection, Recorded
from wmledger.web.access import Caller
from wmledger.web.api.wire import Admin, Analyst, Asker, Recorder, answer, body, described
from wmledger.web.inputs import MAX_POSITION

router = APIRouter(prefix="/v1", tags=["commands"])

MAX_ITEMS = 5000
Deployment = Annotated[str, Meta(pattern="^[A-Za-z0-9._@-]{1,64}$", examples=["chat"])]
KeyName = Annotated[str, Meta(pattern="^[A-Za-z0-9._@-]{1,64}/[0-9]{1,9}$", examples=["chat/1"])]
Time = Annotated[str, Meta(max_length=100, examples=["2026-03-25T14:30:00Z"])] | float | None
Target = Annotated[int, Meta(ge=1, le=MAX_POSITION)]


class Body(Struct, kw_only=True, forbid_unknown_fields=True):
    valid_at: Time = None


class GenerationsBody(Body, kw_only=True):
    """An item is a row (text, token_ids or values; id, valid_at, model, exempt) or an engine's response."""

    deployment: Deployment
    items: Annotated[
        list[dict[str, Any]], Meta(min_length=1, max_length=MAX_ITEMS, examples=[[{"id": "r1", "text": "Hello."}]])
    ]


class EditBody(Body, kw_only=True):
    position: Target
    text: str | None = None
    values: list[float] | None = None
    editor: str | None = None
    reason: str | None = None


class DetectionBody(Body, kw_only=True):
    """A public token sends one of text, token_ids and values, and nothing else."""

    text: str | None = None
    token_ids: list[int] | None = None
    values: list[float] | None = None
    id: str | None = None
    deployment: Deployment | None = None
    retain: bool = False
    dry_run: bool = False
    known_at: Annotated[str, Meta(max_length=100)] | None = None


class ReviewBody(Body, kw_only=True):
    position: Target
    decision: Decision
    reason: str


class RotationBody(Body, kw_only=True):
    deployment: Deployment
    overlap: Annotated[str, Meta(max_length=100, examples=["15m"])] = "0"


class RetirementBody(Body, kw_only=True):
    key: KeyName
    reason: str | None = None


class CompromiseBody(Body, kw_only=True):
    key: KeyName
    reason: str


class Batch(Struct):
    known_position: int
    items: list[Recorded]


class Written(Struct):
    position: int
    event: Event


class Statement(Struct):
    """All that the public is told. `statement` is a signed note of the content's hash, verdict, detector and time."""

    verdict: Verdict
    statement: str


def _written(event: Event) -> Response:
    return answer(Written(event.position, event))


@router.post("/generations", **described(Batch, takes=GenerationsBody))
def record_generations(
    request: Request, caller: Recorder, given: Annotated[GenerationsBody, body(GenerationsBody)]
) -> Response:
    """Record outputs. One that is already recorded keeps its position, so a batch can be sent again."""
    rows = caller.ledger.record(given.deployment, given.items, valid_at=given.valid_at)
    for row in rows:
        request.app.state.metrics.generations.labels("yes" if row.key else "no").inc(row.new)
    return answer(Batch(caller.ledger.point().known_position, rows))


@router.post("/edits", **described(Written, takes=EditBody))
def record_edit(caller: Recorder, given: Annotated[EditBody, body(EditBody)]) -> Response:
    """Record a new version of the generation or edit at `position`."""
    content = Content(text=given.text, values=given.values)
    return _written(
        caller.ledger.edit(given.position, content, editor=given.editor, reason=given.reason, valid_at=given.valid_at)
    )


def _check_question(caller: Caller, given: DetectionBody) -> None:
    bare = DetectionBody(text=given.text, token_ids=given.token_ids, values=given.values)
    if caller.role == "public" and given != bare:
        raise HTTPException(403, "a public token sends the content alone: no date, id, deployment or option")
    # A statement names one form, so no other may have a say in its verdict.
    if caller.role == "public" and given.text is not None and given.token_ids is not None:
        raise HTTPException(422, "give text or token_ids, not both")
    if given.known_at is not None and not given.dry_run:
        raise HTTPException(422, "a recorded detection uses all that is known; known_at needs dry_run")


@router.post("/detections", **described(Detection, Statement, takes=DetectionBody))
def detect(request: Request, caller: Asker, given: Annotated[DetectionBody, body(DetectionBody)]) -> Response:
    """Is this ours? The content is kept only with `retain`. A public token gets a `Statement`."""
    _check_question(caller, given)
    found = caller.ledger.detect(
        {"text": given.text, "token_ids": given.token_ids, "values": given.values, "id": given.id},
        deployment=given.deployment,
        valid_at=given.valid_at,
        known_at=given.known_at,
        dry_run=given.dry_run,
        retain=given.retain,
    )
    request.app.state.metrics.detections.labels(found.verdict).inc()
    if caller.role != "public":
        return answer(found)
    content = Content(given.text, given.token_ids, given.values)
    return answer(Statement(found.verdict, caller.ledger.statement(content, found)))


@router.post("/reviews", **described(Written, takes=ReviewBody))
def review(caller: Analyst, given: Annotated[ReviewBody, body(ReviewBody)]) -> Response:
    """Record a decision on the detection at `position`. It stands beside the verdict, and never replaces it."""
    return _written(caller.ledger.review(given.position, given.decision, given.reason, valid_at=given.valid_at))


@router.post("/rotations", **described(Key, takes=RotationBody))
def rotate_key(caller: Admin, given: Annotated[RotationBody, body(RotationBody)]) -> Response:
    """Give a deployment a fresh key. Its secret is never sent; `wmledger key export` writes it."""
    return answer(caller.ledger.rotate_key(given.deployment, overlap=given.overlap, valid_at=given.valid_at))


@router.post("/retirements", **described(Written, takes=RetirementBody))
def retire_key(caller: Admin, given: Annotated[RetirementBody, body(RetirementBody)]) -> Response:
    """From `valid_at` the key no longer marks. It still detects."""
    return _written(caller.ledger.retire_key(given.key, reason=given.reason, valid_at=given.valid_at))


@router.post("/compromises", **described(Written, takes=CompromiseBody))
def compromise_key(caller: Admin, given: Annotated[CompromiseBody, body(CompromiseBody)]) -> Response:
    """From `valid_at`, usually in the past, anyone could have made this key's mark."""
    return _written(caller.ledger.compromise_key(given.key, given.reason, valid_at=given.valid_at))
