"""A receipt: one event with the proof that it is in a signed log. It holds no content."""

import struct
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from wmledger.integrity.merkle import leaf_hash, verify_inclusion
from wmledger.integrity.notes import open_checkpoint, parse_proof
from wmledger.model.content import Content
from wmledger.model.errors import IntegrityError
from wmledger.model.events import Scored, decode
from wmledger.model.findings import Verdict

MAX_BYTES = 16 << 20


class Summary(Struct, frozen=True, forbid_unknown_fields=True):
    """The gist of the event, for a reader. Verification checks it against the event."""

    position: int
    type: str
    valid_at: datetime
    recorded_at: datetime
    verdict: Verdict
    key: str | None
    scorer: int
    commitments: dict[str, str]

    @classmethod
    def of(cls, event: Scored) -> "Summary":
        finding = event.finding
        return cls(
            event.position,
            event.type,
            event.valid_at,
            event.recorded_at,
            finding.verdict,
            finding.key,
            finding.scorer,
            event.commitments,
        )


class Receipt(Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal["wmledger-receipt/1"]
    summary: Summary
    event: str
    """The stored body, exactly."""
    salt: bytes | None
    """None if the content is erased, or if the receipt was made without the master key."""
    proof: str
    """In the C2SP tlog-proof format: index, inclusion proof and signed checkpoint."""

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def verify_receipt(data: bytes | str, verifier_key: str, content: Content | str | None = None) -> Summary:
    """Check a receipt with nothing but the log's public key; and with `content`, that it is about that."""
    try:
        receipt = msgspec.json.decode(data, type=Receipt)
        body = receipt.event.encode()
        event = decode(body)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise IntegrityError(f"not a wmledger receipt: {error}") from None
    index, proof, note, _ = parse_proof(receipt.proof)
    checkpoint = open_checkpoint(note, [verifier_key.strip()])
    verify_inclusion(leaf_hash(body), index, checkpoint.size, proof, checkpoint.root)
    if not isinstance(event, Scored) or event.position != index + 1 or Summary.of(event) != receipt.summary:
        raise IntegrityError("the receipt's summary is not that of its signed event")
    if content is not None:
        if receipt.salt is None:
            raise IntegrityError("the receipt has no salt, so no content can be checked against it")
        # A salt of another length would let its holder move bytes between it and the content.
        given = Content(text=content) if isinstance(content, str) else content
        try:
            meets = len(receipt.salt) == 16 and given.meets(event.commitments, receipt.salt)
        except (UnicodeEncodeError, struct.error):
            meets = False
        if not meets:
            raise IntegrityError("the content is not the one that this receipt is about; even a line end counts")
    return receipt.summary
