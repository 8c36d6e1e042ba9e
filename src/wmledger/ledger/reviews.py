"""Human review. A decision is shown beside the machine's verdict, and never replaces it."""

import heapq
import math
from collections.abc import Callable

from wmledger.ledger.queries import Queries
from wmledger.ledger.session import checked_label
from wmledger.model.content import Item
from wmledger.model.errors import InputError, RefusedError
from wmledger.model.events import DECISIONS, Decision, DetectionRecorded, DetectionReviewed
from wmledger.model.results import Doubt, Listing, VerdictRow
from wmledger.model.times import Known, When

NEAR_DECADES = 1.5
_DOUBTS: dict[str, Callable[[VerdictRow, float], object]] = {
    "restated since": lambda row, alpha: row.verdict != row.original_verdict,
    "untrusted": lambda row, alpha: row.verdict == "untrusted",
    "matched but altered": lambda row, alpha: row.match and row.match.changed_words,
    "near alpha": lambda row, alpha: (
        not row.match and row.log10_p < 0 and abs(row.log10_p - math.log10(alpha)) <= NEAR_DECADES
    ),
    "watermarked but never recorded": lambda row, alpha: row.verdict == "watermarked",
    "needs replay": lambda row, alpha: row.needs_replay,
}
"""The gravest first."""


def _doubts(row: VerdictRow, alpha: float) -> list[str]:
    return [reason for reason, holds in _DOUBTS.items() if holds(row, alpha)]


class Reviews(Queries):
    def review(self, position: int, decision: Decision, reason: str, *, valid_at: When = None) -> DetectionReviewed:
        if decision not in DECISIONS:
            raise InputError(f"a decision is one of {', '.join(DECISIONS)}")
        with self._writing() as (writer, _):
            event, standing = self._entry(writer.connection, position, writer.head.size)
            if not isinstance(standing, DetectionRecorded):
                state = f"a {event.type}" if standing else "retracted"
                raise RefusedError(f"position {position} is {state}; only a detection is reviewed")
            time, reason = self._past(valid_at, writer.now), checked_label("reason", reason)
            if time.date() < standing.valid_at.date():
                raise RefusedError(f"a review cannot be earlier than its detection ({standing.valid_at.date()})")
            draft = DetectionReviewed(
                valid_at=time, deployment=event.deployment, target=position, decision=decision, reason=reason
            )
            return writer.append([draft])[0]

    def review_queue(
        self, *, limit: int | None = None, valid_at: When = None, known_at: Known = None
    ) -> Listing[Doubt]:
        """The doubtful detections with no decision, or restated since theirs; the most doubtful first."""
        rows = self.verdicts(valid_at=valid_at, known_at=known_at)
        catalog = self._catalog(rows.point.known_position)
        doubts = (
            Doubt(row, reasons)
            for row in rows
            if (reasons := _doubts(row, catalog.scope(row.valid_at, "text", None).alpha)) and not self._is_settled(row)
        )

        def urgency(doubt: Doubt) -> tuple[int, int, int]:
            return list(_DOUBTS).index(doubt.reasons[0]), -len(doubt.reasons), doubt.detection.position

        return Listing(
            rows.point, iter(sorted(doubts, key=urgency) if limit is None else heapq.nsmallest(limit, doubts, urgency))
        )

    def _is_settled(self, row: VerdictRow) -> bool:
        if row.review is None or row.review.decision == "unsure":
            return False
        then = self.show(row.position, known_at=row.review.position, content=False).verdict
        return then is not None and then.verdict == row.verdict

    def reviewed_items(self, *, valid_at: When = None, known_at: Known = None) -> list[Item]:
        """The kept content of decided detections, labelled with the decision, for `evaluate`."""
        rows = self.verdicts(valid_at=valid_at, known_at=known_at)
        decided = [row for row in rows if row.review and row.review.decision != "unsure"]
        with self._database.connect() as connection:
            kept = self._kept(connection, [row.position for row in decided])
        return [
            Item(content, row.id, row.valid_at, f"position {row.position}", label=row.review.decision == "ours")
            for row in decided
            if row.review and row.position in kept and (content := kept[row.position].content)
        ]
