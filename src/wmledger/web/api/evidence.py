"""What can be checked away from the server: checkpoints, proofs and receipts."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec import Struct

from wmledger.integrity.notes import peek_checkpoint
from wmledger.integrity.receipts import Receipt
from wmledger.web.api.wire import Anyone, Staff, answer, described
from wmledger.web.inputs import MAX_POSITION, Position

router = APIRouter(prefix="/v1", tags=["evidence"])


class VerifierKey(Struct):
    verifier_key: str


class SignedCheckpoint(Struct):
    known_position: int
    checkpoint: str


class Consistency(Struct):
    old_size: int
    known_position: int
    proof: list[bytes]


@router.get("/verifier-key", **described(VerifierKey))
def verifier_key(caller: Anyone) -> Response:
    """The public key that checks statements, checkpoints and receipts."""
    return answer(VerifierKey(caller.ledger.status().verifier_key))


@router.get("/checkpoint", **described(SignedCheckpoint))
def checkpoint(caller: Staff) -> Response:
    """The latest signed checkpoint."""
    note = caller.ledger.checkpoint()
    return answer(SignedCheckpoint(peek_checkpoint(note).size, note))


@router.get("/consistency", **described(Consistency))
def consistency(
    caller: Staff,
    old_size: Annotated[int, Query(ge=1, le=MAX_POSITION)],
    size: Annotated[int | None, Query(ge=1, le=MAX_POSITION)] = None,
) -> Response:
    """The RFC 6962 proof that the log at `size` (by default, now) extends the log at `old_size`."""
    known = caller.ledger.point(known_at=size).known_position
    return answer(Consistency(old_size, known, caller.ledger.consistency_proof(old_size, known)))


@router.get("/events/{position}/receipt", **described(Receipt))
def receipt(caller: Staff, position: Position) -> Response:
    """The proof that a detection, generation or edit is in the log, for `wmledger verify-receipt`."""
    return Response(caller.ledger.receipt(position).to_json(), media_type="application/json")
