"""Erasure: content goes for good, and the log, which holds only salted commitments, stays whole."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy import Connection

from wmledger.ledger.queries import descendants
from wmledger.ledger.session import Session, checked_label
from wmledger.model.errors import RefusedError
from wmledger.model.events import RECORD_TYPES, ContentErased, DetectionRecorded, Scored
from wmledger.model.times import When
from wmledger.store import schema
from wmledger.store.log import Selection, in_parts, page
from wmledger.store.projector import revisions_of


def _rematched(connection: Connection, known: int) -> dict[int, set[int]]:
    """By record, the kept detections that any replay has matched with it, even if a later one did not."""
    copies = defaultdict[int, set[int]](set)
    for _, (event, standing) in revisions_of(connection, [DetectionRecorded], known):
        if event.retained and standing and standing.finding.match:
            copies[standing.finding.match.position].add(event.position)
    return copies


class Erasure(Session):
    def _with_copies(self, connection: Connection, positions: Sequence[int], known: int) -> list[int]:
        found, rematched = set[int](), _rematched(connection, known)
        for part in in_parts(positions, 10_000):
            entries = {
                each.event.position: each.event
                for each in page(connection, Selection(known, positions=[p for p in part if 0 < p <= known]))
            }
            for position in part:
                event = entries.get(position) or self._entry(connection, position, known).event
                if not isinstance(event, Scored):
                    raise RefusedError(f"position {position} is a {event.type}, which has no content")
            copies = (entry.event for _, entry in descendants(connection, part, known))
            wanted = {*part, *(each.position for each in copies if getattr(each, "retained", True))}
            wanted.update(copy for record in list(wanted) for copy in rematched.get(record, ()))
            column = schema.contents.c.position
            for some in in_parts(list(wanted), 10_000):
                found.update(connection.scalars(sa.select(column).where(column.in_(some))))
        return sorted(found)

    def erasable(self, positions: Sequence[int] = (), *, before: When = None) -> list[int]:
        """What `erase` would remove: the content at these positions or dated before `before`, and its
        copies (edits, and kept detections that matched it). What is already erased is left out."""
        point, named = self.point(), list(positions)
        if before is not None:
            limit = self._time("before", before, point.valid_at)
            selection = Selection(point.known_position, [*RECORD_TYPES, DetectionRecorded], valid_to=limit)
            entries = (entry for entries in self._pages(selection, "Listing") for entry in entries)
            named += [event.position for event, standing in entries if (standing or event).valid_at < limit]
        with self._database.connect() as connection:
            return self._with_copies(connection, named, point.known_position)

    def erase(
        self, positions: Sequence[int] = (), *, reason: str, before: When = None, valid_at: When = None
    ) -> list[ContentErased]:
        """Remove content, weights, salt and fingerprints from the database's files, and record each removal."""
        reason, named, erased = checked_label("reason", reason), self.erasable(positions, before=before), []
        with self._writing() as (writer, _):
            connection, known, time = writer.connection, writer.head.size, self._past(valid_at, writer.now)
            # Again under the lock, in case a copy has just been made.
            for part in in_parts(self._with_copies(connection, named, known), 10_000):
                targets = [entry.event for entry in page(connection, Selection(known, positions=part))]
                drafts = [
                    ContentErased(valid_at=time, deployment=each.deployment, target=each.position, reason=reason)
                    for each in targets
                ]
                erased += writer.append(drafts)
                connection.execute(sa.delete(schema.contents).where(schema.contents.c.position.in_(part)))
            if erased:
                gone = sa.select(schema.events.c.target).where(schema.events.c.position > known)
                connection.execute(sa.delete(schema.fingerprints).where(schema.fingerprints.c.position.in_(gone)))
        # Also when nothing was left to erase: an earlier run may have been cut off before this step.
        self._database.scrub(schema.contents, schema.fingerprints)
        return erased
