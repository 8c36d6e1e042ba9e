"""What an outsider can check: status, checkpoints, proofs, receipts and verification."""

from contextlib import suppress

from wmledger.integrity import merkle, notes
from wmledger.integrity.receipts import Receipt, Summary
from wmledger.ledger.session import Session
from wmledger.model.errors import MasterKeyError, NotFoundError, RefusedError
from wmledger.model.events import Scored
from wmledger.model.results import Status, Verification
from wmledger.model.times import from_micros
from wmledger.store import log
from wmledger.store.vault import INDEX


class Evidence(Session):
    def status(self) -> Status:
        with self._database.connect() as connection:
            head, has_master_key = log.read_head(connection), False
            history = self._history(connection, head)
            vault = self._vault(history)
            with suppress(MasterKeyError):
                has_master_key = bool(vault.secret(connection, INDEX))
        now, catalog = self._now(head), history.at(head.size)
        return Status(
            self._database.name,
            history.origin,
            head.size,
            from_micros(head.recorded_at),
            merkle.Frontier(head.size, head.frontier).root().hex(),
            history.signing_events[-1].verifier_key,
            str(vault.path),
            has_master_key,
            [key.key for key in catalog.keys(now) if key.state == "active"],
            catalog.policy(now).alpha,
        )

    def checkpoint(self) -> str:
        """The latest signed checkpoint. Keep a copy where the ledger's operator cannot reach it."""
        return self._head().checkpoint

    def consistency_proof(self, old_size: int, size: int | None = None) -> list[bytes]:
        """The RFC 6962 proof that the log at `size` (by default, now) extends the log at `old_size`."""
        size = self.point(known_at=size).known_position
        if not 0 < old_size <= size:
            raise NotFoundError(f"the old size must be from 1 to {size}")
        with self._database.connect() as connection:
            return merkle.consistency_proof(old_size, size, log.subtrees(connection))

    def receipt(self, position: int) -> Receipt:
        """The proof that a detection, generation or edit is in the log. `verify_receipt` checks it."""
        with self._database.connect() as connection:
            head, salt = log.read_head(connection), None
            event = self._entry(connection, position, head.size).event
            if not isinstance(event, Scored):
                raise RefusedError(
                    f"position {position} is a {event.type}; a receipt is for a detection, generation or edit"
                )
            with suppress(MasterKeyError, KeyError):
                salt = self._kept(connection, [position])[position].salt
            proof = merkle.inclusion_proof(position - 1, head.size, log.subtrees(connection))
            body = log.stored_body(connection, position).decode()
        return Receipt(
            "wmledger-receipt/1",
            Summary.of(event),
            body,
            salt,
            notes.format_proof(position - 1, proof, head.checkpoint),
        )

    def verify(self, *, checkpoint: str | None = None, verifier_key: str | None = None) -> Verification:
        """Check everything, or raise an `IntegrityError` that names the first bad position.

        With an earlier `checkpoint`, also prove that today's log extends it.
        """
        from wmledger.ledger.verifier import Verifier

        with self._database.snapshot() as connection:
            return Verifier(self, connection).run(checkpoint, verifier_key)
