"""Appends to the log, under the write lock.

Position and `recorded_at` are assigned here and nowhere else. The events, the tree, the projections
and the signed checkpoint commit together or not at all.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, TypeVar

from msgspec.structs import replace
from sqlalchemy import Connection

from wmledger.integrity.merkle import Frontier, leaf_hash
from wmledger.integrity.notes import Checkpoint, Signer, sign_checkpoint
from wmledger.model.events import CATALOG_TYPES, Event, EventCorrected, EventRetracted, GenerationRecorded, encode
from wmledger.model.times import from_micros, to_micros
from wmledger.store import schema
from wmledger.store.database import insert, run
from wmledger.store.log import STORED_LEVEL, Head
from wmledger.store.projector import project

E = TypeVar("E", bound=Event)
CHANGES_CATALOG = frozenset((*CATALOG_TYPES, EventCorrected, EventRetracted))


def row_of(event: Event, body: bytes, recorded_at: int) -> tuple[Any, ...]:
    """The row of `events` for an event. Every column is derived from the body."""
    identity = bytes.fromhex(event.identity) if isinstance(event, GenerationRecorded) else None
    return (
        *(event.position, to_micros(event.valid_at), recorded_at, event.target),
        *(type(event).__name__, event.deployment, identity, leaf_hash(body), body),
    )


class Writer:
    def __init__(self, connection: Connection, head: Head, now: datetime, actor: str) -> None:
        self.connection, self.head, self._actor = connection, head, actor
        self._frontier = Frontier(head.size, head.frontier)
        self._micros = max(to_micros(now), head.recorded_at)
        self.now = from_micros(self._micros)

    def append(self, drafts: Sequence[E]) -> list[E]:
        now, actor, micros = self.now, self._actor, self._micros
        stamped = [
            replace(draft, position=position, version=draft.VERSION, recorded_at=now, actor=actor)
            for position, draft in enumerate(drafts, self.head.size + 1)
        ]
        rows = [row_of(event, encode(event), micros) for event in stamped]
        insert(self.connection, schema.events, rows)
        insert(self.connection, schema.nodes, self._frontier.extend([row[-2] for row in rows], STORED_LEVEL))
        project(self.connection, stamped)
        changes = (event.position for event in reversed(stamped) if type(event) in CHANGES_CATALOG)
        self.head = self.head._replace(
            size=self._frontier.size, recorded_at=micros, catalog_position=next(changes, self.head.catalog_position)
        )
        return stamped

    def sign(self, origin: str, signers: Sequence[Signer]) -> Head:
        note = sign_checkpoint(Checkpoint(origin, self._frontier.size, self._frontier.root()), signers)
        self.head = self.head._replace(checkpoint=note, frontier=self._frontier.pack())
        run(self.connection, f"UPDATE head SET {' = ?, '.join(Head._fields)} = ?", *self.head)
        return self.head
