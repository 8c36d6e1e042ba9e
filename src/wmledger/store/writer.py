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
from wmledger.model.times import EPOCH, MICROSECOND, from_micros, to_micros
from wmledger.store import schema
from wmledger.store.log import STORED_LEVEL, Head
from wmledger.store.projector import PROJECTED_TYPES, project
from wmledger.store.statements import insert, run

E = TypeVar("E", bound=Event)
CHANGES_CATALOG = frozenset((*CATALOG_TYPES, EventCorrected, EventRetracted))
_UPDATE_HEAD = f"UPDATE head SET {' = ?, '.join(Head._fields)} = ?"


def row_of(event: Event, body: bytes, recorded_at: int) -> tuple[Any, ...]:
    """The row of `events` for an event. Every column is derived from the body."""
    kind, valid_at = type(event), (event.valid_at - EPOCH) // MICROSECOND
    identity = bytes.fromhex(event.identity) if type(event) is GenerationRecorded else None
    return (
        event.position,
        valid_at,
        recorded_at,
        event.target,
        kind.__name__,
        event.deployment,
        identity,
        leaf_hash(body),
        body,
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
        kinds, catalog_position = set(map(type, stamped)), self.head.catalog_position
        if not kinds.isdisjoint(PROJECTED_TYPES):
            project(self.connection, stamped)
        if not kinds.isdisjoint(CHANGES_CATALOG):
            catalog_position = max(event.position for event in stamped if type(event) in CHANGES_CATALOG)
        self.head = Head(self._frontier.size, micros, catalog_position, "", b"")
        return stamped

    def sign(self, origin: str, signers: Sequence[Signer]) -> Head:
        note = sign_checkpoint(Checkpoint(origin, self._frontier.size, self._frontier.root()), signers)
        self.head = Head(*self.head[:3], note, self._frontier.pack())
        run(self.connection, _UPDATE_HEAD, *self.head)
        return self.head
