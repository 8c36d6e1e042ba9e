"""Checks a whole ledger within one snapshot, trusting nothing but the stored bodies and signatures."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy import Connection

from wmledger.integrity import merkle, notes
from wmledger.ledger.examiner import fingerprint_prf, fingerprint_rows, prints_of
from wmledger.ledger.history import History, SigningEvent, endorsement_text
from wmledger.ledger.keysmith import Keysmith
from wmledger.ledger.session import Session
from wmledger.model import events
from wmledger.model.errors import IntegrityError, MasterKeyError
from wmledger.model.results import Verification
from wmledger.model.times import from_micros, to_micros
from wmledger.scoring.kernels import mix
from wmledger.store import log, schema
from wmledger.store.projector import BLOCK_BITS, arrivals_of, revision_of
from wmledger.store.statements import stream
from wmledger.store.vault import INDEX, Vault
from wmledger.store.writer import CHANGES_CATALOG, row_of


def _bad(position: object, problem: str) -> IntegrityError:
    return IntegrityError(f"position {position}: {problem}")


def _bad_subtree(first: int, level: int) -> IntegrityError:
    """An event that was changed together with its own hash shows only in the smallest stored hash above it."""
    events = f"this event and the next {(1 << level) - 1:,} do" if level else "the event does"
    return _bad(first, f"{events} not give the stored tree hash")


def _check_frontier(frontier: merkle.Frontier, stored: bytes) -> None:
    first, peaks = 1, frontier.pack()
    levels = [level for level in reversed(range(frontier.size.bit_length())) if frontier.size >> level & 1]
    for count, level in enumerate(levels, 1):
        if not stored.startswith(peaks[: count * merkle.HASH_BYTES]):
            raise _bad_subtree(first, level)
        first += 1 << level
    if stored != peaks:
        raise _bad(first, "the tree has a node that no events lie under")


def _is_endorsed(event: SigningEvent, before: str) -> bool:
    try:
        return notes.open_note(getattr(event, "endorsement", ""), [before]) == endorsement_text(event.verifier_key)
    except IntegrityError:
        return False


class Verifier:
    def __init__(self, session: Session, connection: Connection) -> None:
        self._session, self._connection = session, connection
        self._head = log.read_head(connection)
        self._checked = ["event bodies", "indexed columns", "time order", "tree", "signatures", "projections"]
        self._skipped: list[str] = []

    def run(self, checkpoint: str | None, verifier_key: str | None) -> Verification:
        try:
            frontier = self._check_log()
            history = History(self._connection, frontier.size)
            self._check_signatures(history, frontier, checkpoint, verifier_key)
            self._check_sealed(history, frontier.size)
        except (TypeError, AttributeError, OverflowError, ValueError) as error:
            # SQLite lets a column hold a value of any type.
            raise IntegrityError(f"a stored value has the wrong type ({type(error).__name__})") from None
        return Verification(frontier.size, frontier.root().hex(), self._checked, self._skipped)

    def _rows(self, table: sa.Table) -> Iterator[tuple[Any, ...]]:
        return (tuple(row) for rows in stream(self._connection, table) for row in rows)

    def _event_rows(self, task: str) -> Iterator[Sequence[Any]]:
        position = schema.events.c.position
        query = sa.select(schema.events).order_by(position).limit(log.PAGE)
        rows = self._connection.execute(query).all()
        while rows:
            yield rows
            self._session._progress(task, rows[-1][0], self._head.size)
            rows = self._connection.execute(query.where(position > rows[-1][0])).all()

    def _check_log(self) -> merkle.Frontier:
        frontier, recorded_at, catalog_position = merkle.Frontier(), 0, 0
        nodes = {(level, number): digest for level, number, digest in self._rows(schema.nodes)}
        arrivals, amendments = dict[int, int](), []
        self._has_content = bytearray(1)
        for rows in self._event_rows("Verifying"):
            batch = []
            for position, row in enumerate(rows, frontier.size + 1):
                if row[0] != position:
                    raise _bad(position, f"the event is missing; the next is numbered {row[0]}")
                if not isinstance(row[-1], bytes):
                    raise _bad(position, "the body was changed: it is no longer stored as bytes")
                if merkle.leaf_hash(row[-1]) != row[-2]:
                    raise _bad(position, "the body does not have its stored hash")
                event = log.parse(position, row[-1])
                if row != (expected := row_of(event, row[-1], to_micros(event.recorded_at))):
                    name = next(c.name for c, a, b in zip(schema.events.c, row, expected, strict=True) if a != b)
                    raise _bad(position, f"the column `{name}` is not what the body says")
                if row[2] < recorded_at:
                    raise _bad(position, "it was recorded before the event before it")
                recorded_at = row[2]
                if type(event) in CHANGES_CATALOG:
                    catalog_position = position
                self._has_content.append(isinstance(event, events.Scored))
                if isinstance(event, events.ContentErased) and 0 < (event.target or 0) < position:
                    self._has_content[event.target or 0] = 0
                batch.append(event)
            for level, number, digest in frontier.extend([row[-2] for row in rows], log.STORED_LEVEL):
                if nodes.pop((level, number), None) != digest:
                    raise _bad_subtree((number << level) + 1, level)
            amendments += [event.position for event in batch if isinstance(event, events.AMENDMENT_TYPES)]
            arrivals.update((block, min(time, arrivals.get(block, time))) for block, time in list(arrivals_of(batch)))
        head = self._head
        if not frontier.size:
            raise _bad(1, "the log is empty")
        if frontier.size != head.size:
            problem = "the log is cut short" if frontier.size < head.size else "the event was never signed"
            raise _bad(min(frontier.size, head.size) + 1, f"{problem}; the head says that it ends at {head.size}")
        if nodes:
            raise _bad(head.size + 1, "the tree has a node that no events lie under")
        _check_frontier(frontier, head.frontier)
        if (head.recorded_at, head.catalog_position) != (recorded_at, catalog_position):
            raise _bad(head.size, "the table `head` is not what the log gives")
        self._check_projections(amendments, arrivals)
        return frontier

    def _check_projections(self, amendments: list[int], arrivals: dict[int, int]) -> None:
        connection, stored = self._connection, {row[0]: row for row in self._rows(schema.revisions)}
        following: dict[int, int] = {}
        for position in reversed(amendments):
            since, _, target, *rest = revision_of(
                connection, log.parse(position, log.stored_body(connection, position))
            )
            if stored.pop(position, None) != (since, following.get(target), target, *rest):
                raise _bad(position, "its row in the projection `revisions` is wrong; `rebuild` mends that")
            following[target] = position
        if stored:
            raise _bad(min(stored), "the projection `revisions` has a row that no event made; `rebuild` mends that")
        if wrong := set(self._rows(schema.arrivals)) ^ set(arrivals.items()):
            first = max(1, min(block for block, _ in wrong) << BLOCK_BITS)
            raise _bad(first, "the projection `arrivals` is wrong from here; `rebuild` mends that")

    def _check_signatures(
        self, history: History, frontier: merkle.Frontier, checkpoint: str | None, trusted: str | None
    ) -> None:
        keys = [event.verifier_key for event in history.signing_events]
        for before, event in zip(keys, history.signing_events[1:], strict=False):
            if not _is_endorsed(event, before):
                raise _bad(event.position, "the signing key was not endorsed by the one before")
        if trusted is not None and trusted.strip() not in keys:
            raise _bad(1, "the given verifier key is not one of this log's")
        signed = notes.open_checkpoint(self._head.checkpoint, keys[-1:])
        for cosigner in history.signing_keys(from_micros(self._head.recorded_at))[1:]:
            notes.open_checkpoint(self._head.checkpoint, [cosigner])
        if (signed.origin, signed.size, signed.root) != (history.origin, frontier.size, frontier.root()):
            raise _bad(min(signed.size + 1, frontier.size), "the log up to here is not the one that was signed")
        if checkpoint is None:
            return
        old = notes.open_checkpoint(checkpoint, keys)
        if old.size > frontier.size:
            raise _bad(frontier.size + 1, f"the log is cut short; the checkpoint has {old.size} events")
        if merkle.root(old.size, log.subtrees(self._connection)) != old.root:
            raise IntegrityError(f"history was rewritten: positions 1 to {old.size} are not those of the checkpoint")
        self._checked.append(f"extends the checkpoint at {old.size}")

    def _check_sealed(self, history: History, size: int) -> None:
        connection, created = self._connection, history.created()
        digests = {each.tokenizer.digest for each in created.values() if each.tokenizer}
        for digest in digests | set(connection.scalars(sa.select(schema.tokenizers.c.digest))):
            Keysmith(self._session).stored_tokenizer(connection, digest)
        expected = {INDEX, *(f"key {key}" for key in created if key not in history.destroyed)}
        expected |= {f"signing {event.verifier_key}" for event in history.signing_events}
        expected |= {history.content_key(event.position) for event in history.events}
        if wrong := expected ^ set(connection.scalars(sa.select(schema.secrets.c.name))):
            raise IntegrityError(
                f"the secret '{min(wrong)}' is {'missing' if min(wrong) in expected else 'there, and should not be'}"
            )
        present = bytearray(size + 1)
        for position in connection.scalars(sa.select(schema.contents.c.position)):
            if not 0 < position <= size:
                raise _bad(position, "there is content for an event that does not exist")
            present[position] = 1
        if present != self._has_content:
            position = next(i for i, (a, b) in enumerate(zip(present, self._has_content, strict=True)) if a != b)
            raise _bad(
                position, "it has content that should not be there" if present[position] else "its content is missing"
            )
        vault = Vault(history.origin, self._session._master_key_file)
        try:
            secrets = vault.all_secrets(connection)
        except MasterKeyError:
            if os.access(vault.path, os.R_OK):
                raise
            self._skipped += ["sealed secrets", "sealed content", "fingerprints"]
            return
        for key, event in created.items():
            if key not in history.destroyed and hashlib.sha256(secrets[f"key {key}"]).hexdigest() != event.commitment:
                raise _bad(event.position, f"the sealed secret of {key} does not meet its commitment")
        self._check_contents(history, vault, secrets[INDEX], size)
        self._checked += ["sealed secrets", "sealed content", "fingerprints"]

    def _check_contents(self, history: History, vault: Vault, index_key: bytes, size: int) -> None:
        sums, prf = np.zeros(size + 2, np.uint64), fingerprint_prf(index_key)
        # Rows are compared by their sum per record. A fresh salt stops anyone choosing rows that cancel.
        salt = np.uint64(int.from_bytes(os.urandom(8)))

        def add(rows: Any, sign: Any) -> None:
            words = np.asarray(rows, np.int64).reshape(-1, 3).view(np.uint64)
            sign.at(sums, np.minimum(words[:, 2], size + 1), mix(mix(words[:, 0] ^ salt) + words[:, 1]) | np.uint64(1))

        for rows in self._event_rows("Verifying content"):
            scored = [log.parse(row[0], row[-1]) for row in rows if self._has_content[row[0]]]
            kept = vault.kept(self._connection, [event.position for event in scored], history.content_key)
            for event in scored:
                each = kept[event.position]
                if (each.content and each.content.commit(each.salt)) != (
                    event.commitments if getattr(event, "retained", True) else None
                ):
                    raise _bad(event.position, "the sealed content does not meet its commitment")
            if records := [event for event in scored if isinstance(event, events.RECORD_TYPES)]:
                add(
                    fingerprint_rows(prints_of([kept[each.position].content for each in records], prf), records), np.add
                )
        for rows in stream(self._connection, schema.fingerprints):
            add(rows, np.subtract)
        if sums.any():
            raise _bad(
                np.flatnonzero(sums)[0], "its rows in the projection `fingerprints` are wrong; `rebuild` mends that"
            )
