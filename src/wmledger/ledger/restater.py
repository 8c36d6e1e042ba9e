"""Restates stored findings as of one position. It needs no content and no secret."""

from bisect import bisect_right
from collections import defaultdict
from datetime import datetime
from itertools import accumulate

from sqlalchemy import Connection

from wmledger.ledger.session import Session
from wmledger.model.events import RECORD_TYPES, DetectionRecorded, Scored
from wmledger.model.results import VerdictRow
from wmledger.model.times import FOREVER
from wmledger.projections.rulings import restate
from wmledger.store.projector import Arrivals, revisions_of


def _brought_forward(before: Scored | None, after: Scored | None) -> datetime:
    """From when a record, so amended, could match what it could not before."""
    if after and (not before or after.valid_at < before.valid_at or after.deployment != before.deployment):
        return after.valid_at
    return FOREVER


class Restater:
    def __init__(self, session: Session, known: int) -> None:
        self._session, self._known, self._history = session, known, session._history()
        self._catalog = self._history.at(known)
        with session._database.connect() as connection:
            self._arrivals = Arrivals(connection, known)
            revisions = revisions_of(connection, RECORD_TYPES, known)
        self._revised: dict[int, Scored | None] = {}
        self._deployments = defaultdict[int, list[tuple[int, str | None]]](list)
        self._since, moves = [since for since, _ in revisions], []
        for since, (event, standing) in revisions:
            moves.append(_brought_forward(self._revised.get(event.position, event), standing))
            self._revised[event.position] = standing
            self._deployments[event.position].append((since, (standing or event).deployment))
        self._earliest_move = list(accumulate(reversed(moves), min, initial=FOREVER))[::-1]

    def _deployment_at(self, original: Scored, known: int) -> str | None:
        revised = (name for since, name in reversed(self._deployments.get(original.position, ())) if since <= known)
        return next(revised, original.deployment)

    def _match_stands(self, connection: Connection, event: Scored) -> bool:
        match = event.finding.match
        if match is None or (match.position not in self._revised and event.valid_at >= event.finding.valid_at):
            return True
        record = self._session._entry(connection, match.position, self._known).standing
        return bool(record and record.valid_at <= event.valid_at and event.deployment in (None, record.deployment))

    def row(self, connection: Connection, original: Scored, standing: Scored) -> VerdictRow:
        finding, earliest = standing.finding, None
        is_detection = isinstance(standing, DetectionRecorded)
        deployment = self._deployment_at(original, finding.known_position)
        then = self._history.at(finding.known_position).scope(
            finding.valid_at, standing.kind, deployment, any_date=not is_detection
        )
        if is_detection:
            # A detection moved to a later date was compared with none of the records in between.
            since = finding.known_position if standing.valid_at <= finding.valid_at else 0
            moved = self._earliest_move[bisect_right(self._since, since)]
            earliest = min(self._arrivals.earliest_after(connection, since), moved)
        stands = self._match_stands(connection, standing)
        ruling, doubt = restate(standing, then, self._catalog.scope_of(standing), stands, earliest)
        return VerdictRow(
            standing.position,
            standing.id,
            standing.valid_at,
            ruling.verdict,
            original.finding.verdict,
            doubt is not None,
            doubt,
            ruling.key,
            ruling.log10_p,
            finding.match if stands else None,
        )
