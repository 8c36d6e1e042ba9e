"""The catalog at every position. Its events are few, so they are read whole and folded in memory."""

from bisect import bisect_right
from datetime import datetime
from functools import lru_cache

from sqlalchemy import Connection

from wmledger.model import events
from wmledger.model.errors import IntegrityError
from wmledger.projections.catalog import Catalog
from wmledger.store.log import Selection, page
from wmledger.store.projector import revisions_of

SigningEvent = events.LedgerCreated | events.SigningKeyRotated


def endorsement_text(verifier_key: str) -> str:
    return f"wmledger-next-key/1\n{verifier_key}\n"


class History:
    def __init__(self, connection: Connection, position: int) -> None:
        self.position = position
        self.events = [entry.event for entry in page(connection, Selection(position, events.CATALOG_TYPES))]
        if not self.events or not isinstance(self.events[0], events.LedgerCreated):
            raise IntegrityError("position 1: the event that created the ledger is missing")
        self.origin: str = self.events[0].origin
        self.signing_events: list[SigningEvent] = [each for each in self.events if isinstance(each, SigningEvent)]
        self._revisions = revisions_of(connection, events.CATALOG_TYPES, position)
        self._changes = sorted([*(event.position for event in self.events), *(since for since, _ in self._revisions)])
        self._eras = [1, *(event.position for event in self.events if isinstance(event, events.MasterKeyRotated))]
        self.destroyed = {each.key: each.position for each in self.events if isinstance(each, events.KeyDestroyed)}
        self._fold = lru_cache(64)(self._fold_changes)

    def at(self, known: int) -> Catalog:
        return self._fold(bisect_right(self._changes, known))

    def _fold_changes(self, count: int) -> Catalog:
        known = self._changes[count - 1] if count else 0
        standing = {event.position: event for event in self.events if event.position <= known}
        standing.update((entry.event.position, entry.standing) for since, entry in self._revisions if since <= known)
        return Catalog(filter(None, standing.values()), self.destroyed)

    def created(self) -> dict[str, events.KeyCreated]:
        """Every key there has been, retracted ones too: a name is never used twice."""
        return {event.key: event for event in self.events if isinstance(event, events.KeyCreated)}

    def content_key(self, position: int) -> str:
        """The name of the secret that seals the content at a position."""
        return f"content {self._eras[bisect_right(self._eras, position) - 1]}"

    def signing_keys(self, now: datetime) -> list[str]:
        """The verifier keys that sign now: the newest first, then any that still co-sign."""
        keys = [self.signing_events[-1].verifier_key]
        for before, after in reversed(list(zip(self.signing_events, self.signing_events[1:], strict=False))):
            if not isinstance(after, events.SigningKeyRotated) or now >= after.cosign_until:
                break
            keys.append(before.verifier_key)
        return keys
