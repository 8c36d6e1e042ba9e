"""A ledger as a whole: creating, upgrading, rebuilding, backing up, and rotating its own keys."""

import os
import secrets
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa

from wmledger.intake.dates import parse_duration
from wmledger.integrity.notes import Signer, sign_note
from wmledger.ledger.history import History, endorsement_text
from wmledger.ledger.session import Session
from wmledger.model import events
from wmledger.model.errors import InputError, RefusedError
from wmledger.store import keyring, log, schema
from wmledger.store.backup import check_backup, read_backup, write_backup
from wmledger.store.projector import project
from wmledger.store.statements import insert, run
from wmledger.store.vault import INDEX, Vault
from wmledger.store.writer import Writer


class Upkeep(Session):
    @classmethod
    def _unopened(cls, location: str | Path | None, options: dict[str, Any]) -> Self:
        ledger = cls.__new__(cls)
        ledger._configure(location, **options)
        return ledger

    @classmethod
    def create(cls, location: str | Path | None = None, *, exist_ok: bool = False, **options: Any) -> Self:
        """Make a new ledger, and its master key file if that is absent. `options` are those of `Ledger()`."""
        ledger = cls._unopened(location, options)
        database = ledger._database
        database.prepare()
        with database.exclusive() as connection:
            if database.revision(connection) is None:
                origin, seed = f"wmledger/{secrets.token_hex(16)}", os.urandom(32)
                signer, vault = Signer(origin, seed), Vault(origin, ledger._master_key_file)
                database.migrate(connection)
                first = {INDEX: os.urandom(32), "content 1": os.urandom(32), f"signing {signer.verifier_key}": seed}
                vault.add_secrets(connection, first, keyring.ensure(vault.path))
                insert(connection, schema.head, [head := log.Head(0, 0, 0, "", b"")])
                writer = Writer(connection, head, ledger._clock(), ledger.actor)
                writer.append(
                    [events.LedgerCreated(valid_at=writer.now, origin=origin, verifier_key=signer.verifier_key)]
                )
                writer.sign(origin, [signer])
            elif not exist_ok:
                raise RefusedError(f"{database.name} already holds a ledger")
        database.check()
        return ledger

    @classmethod
    def upgrade(cls, location: str | Path | None = None) -> tuple[str, str]:
        """Bring the schema up to date, in one transaction. Returns its revision before and after."""
        with cls._unopened(location, {}) as ledger:
            before = ledger._database.check(upgrading=True)
            with ledger._database.exclusive() as connection:
                ledger._database.migrate(connection)
        return before, schema.REVISION

    @classmethod
    def restore(cls, backup: str | Path, location: str | Path | None = None, **options: Any) -> Self:
        """Make a ledger from a backup, with the same positions, times and root. It is verified before it commits."""
        from wmledger.ledger.verifier import Verifier

        ledger = cls._unopened(location, options)
        database = ledger._database
        try:
            file = Path(backup).open("rb")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"{backup}: {error.strerror}") from None
        made = database.path if database.path and not database.path.exists() else None
        try:
            with file:
                check_backup(file)
                database.prepare()
                with database.exclusive() as connection:
                    if database.revision(connection) is not None:
                        made = None
                        raise RefusedError(f"{database.name} already holds a ledger; restore into an empty one")
                    database.migrate(connection)
                    read_backup(connection, file, ledger._counter("Restoring"))
                    Verifier(ledger, connection).run(None, None)
        except BaseException:
            database.close()
            # A cursor that the error still refers to can keep SQLite from removing its side files.
            for suffix in ("", "-wal", "-shm") if made else ():
                Path(f"{made}{suffix}").unlink(missing_ok=True)
            raise
        return ledger

    def _counter(self, task: str) -> Callable[[int], None]:
        done = 0

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            self._progress(task, done, None)

        return advance

    def backup(self, path: str | Path) -> int:
        """Write one consistent state to a new file while writers go on. Returns its position."""
        with keyring.private_file(Path(path)) as file, self._database.snapshot() as connection:
            position = log.read_head(connection).size
            write_backup(connection, file, self._counter("Backing up"))
        return position

    def rebuild(self) -> int:
        """Make every projection again from the log, in one transaction. Returns the position reached."""
        from wmledger.ledger.examiner import fingerprint_prf, index, prints_of

        with self._database.exclusive() as connection:
            size = log.read_head(connection).size
            for table in schema.PROJECTIONS:
                connection.execute(sa.delete(table))
            # It lacks the revisions, so other threads must not find it in the cache.
            history = History(connection, size)
            vault = self._vault(history)
            # Filling an index in random order slows down once it outgrows the cache; sorting first does not.
            run(connection, "CREATE TEMPORARY TABLE unsorted AS SELECT * FROM fingerprints LIMIT 0")
            for after in range(0, size, 10_000):
                entries = log.page(connection, log.Selection(size, after=after, through=after + 10_000))
                batch = [entry.event for entry in entries]
                project(connection, batch)
                for part in log.in_parts([event for event in batch if isinstance(event, events.RECORD_TYPES)], 5000):
                    prf = fingerprint_prf(vault.secret(connection, INDEX))
                    kept = vault.kept(connection, [event.position for event in part], history.content_key)
                    if part := [event for event in part if event.position in kept]:
                        prints = prints_of([kept[event.position].content for event in part], prf)
                        index(connection, prints, part, schema.unsorted)
                self._progress("Rebuilding", after + len(batch), size)
            run(connection, "INSERT INTO fingerprints SELECT * FROM unsorted ORDER BY 1, 2, 3")
            run(connection, "DROP TABLE unsorted")
        self._caches.history = None
        return size

    def rotate_master_key(self) -> events.MasterKeyRotated:
        """Add a key to the master key file, seal every secret under it, and start a new content key."""
        with self._writing() as (writer, history):
            vault = self._vault(history)
            vault.rotate(writer.connection)
            [event] = writer.append([events.MasterKeyRotated(valid_at=writer.now)])
            vault.add_secrets(writer.connection, {f"content {event.position}": os.urandom(32)})
        self._database.scrub(schema.secrets)
        return event

    def rotate_signing_key(self, *, overlap: str | timedelta | float = "30d") -> events.SigningKeyRotated:
        """Sign checkpoints with a new key, which the old one endorses. Both sign during `overlap`."""
        period = min(parse_duration(overlap), timedelta(days=36500))
        with self._writing() as (writer, history):
            seed = os.urandom(32)
            key = Signer(history.origin, seed).verifier_key
            endorsement = sign_note(endorsement_text(key), self._signers(writer.connection, history, writer.now)[:1])
            self._vault(history).add_secrets(writer.connection, {f"signing {key}": seed})
            draft = events.SigningKeyRotated(
                valid_at=writer.now, verifier_key=key, endorsement=endorsement, cosign_until=writer.now + period
            )
            return writer.append([draft])[0]
