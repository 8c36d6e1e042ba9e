"""What every part of `Ledger` stands on: the clock, points in time, reading and the write transaction."""

import copy
import getpass
import os
import re
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self, TypeVar

from sqlalchemy import Connection

from wmledger.intake.dates import parse_time
from wmledger.integrity.merkle import Frontier
from wmledger.integrity.notes import Checkpoint, Signer, sign_checkpoint
from wmledger.ledger.history import History
from wmledger.model.content import MAX_LABEL_CHARACTERS
from wmledger.model.errors import InputError, IntegrityError, NotFoundError, RefusedError
from wmledger.model.events import Event
from wmledger.model.times import Known, Point, When, from_micros, spell
from wmledger.projections.catalog import Catalog
from wmledger.store import log
from wmledger.store.database import Database
from wmledger.store.log import Entry, Head, Selection
from wmledger.store.vault import Kept, Vault
from wmledger.store.writer import Writer

E = TypeVar("E", bound=Event)
Clock = Callable[[], datetime]
Progress = Callable[[str, int, int | None], None]
"""Called with what is being done, how much of it is done, and the total if that is known."""


def default_actor() -> str:
    with suppress(OSError, KeyError):
        return os.environ.get("WMLEDGER_ACTOR") or getpass.getuser()
    return "unknown"


def checked_label(name: str, value: str) -> str:
    if not value.strip() or len(value) > MAX_LABEL_CHARACTERS or re.search("[\0\ud800-\udfff]", value):
        raise InputError(f"the {name} must be text of 1 to {MAX_LABEL_CHARACTERS:,} characters")
    return value


def checked_name(kind: str, value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}", value):
        raise InputError(f"a {kind}'s name is 1 to 64 letters, digits, '.', '_', '@' or '-', not {value[:80]!r}")
    return value


@dataclass
class _Caches:
    """Shared by every actor's view of one ledger. Each entry is immutable, or checked before use."""

    history: History | None = None
    vault: Vault | None = None
    signed: Head | None = None
    signers: dict[str, Signer] = field(default_factory=dict)
    tokenizers: dict[str, Any] = field(default_factory=dict)
    detectors: dict[str, Any] = field(default_factory=dict)
    models: dict[str, Any] = field(default_factory=dict)
    loading: threading.Lock = field(default_factory=threading.Lock)


class Session:
    def __init__(
        self,
        location: str | Path | None = None,
        *,
        master_key_file: str | Path | None = None,
        actor: str | None = None,
        clock: Clock | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Open a ledger: an SQLite path or a PostgreSQL URL; by default $WMLEDGER_URL, else ./wmledger.db."""
        self._configure(location, master_key_file, actor, clock, progress)
        self._database.check()

    def _configure(
        self,
        location: str | Path | None,
        master_key_file: str | Path | None = None,
        actor: str | None = None,
        clock: Clock | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._database = Database(location or os.environ.get("WMLEDGER_URL") or "wmledger.db")
        self._master_key_file = Path(master_key_file) if master_key_file else None
        self.actor = checked_label("actor", actor or default_actor())
        self._clock = clock or (lambda: datetime.now(UTC))
        self._progress: Progress = progress or (lambda task, done, total: None)
        self._caches = _Caches()

    def acting_as(self, actor: str) -> Self:
        """The same ledger, with another name on the events that it writes."""
        other = copy.copy(self)
        other.actor = checked_label("actor", actor)
        return other

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Ledger({self._database.name!r})"

    def _head(self) -> Head:
        with self._database.connect() as connection:
            return log.read_head(connection)

    def _now(self, head: Head) -> datetime:
        """Never before the last event, even if the clock steps back."""
        return max(self._clock(), from_micros(head.recorded_at))

    def now(self) -> datetime:
        return self._now(self._head())

    def point(self, valid_at: When = None, known_at: Known = None) -> Point:
        """Resolve a question's two times. A date alone means the end of that day."""
        head = self._head()
        now = self._now(head)
        known = head.size
        if isinstance(known_at, int) or (isinstance(known_at, str) and known_at.startswith("@")):
            if not re.fullmatch("@?[0-9]{1,18}", str(known_at)):
                raise InputError("known_at: a position is written @N, such as @12")
            known = int(str(known_at).lstrip("@"))
            if known > head.size:
                raise NotFoundError(f"position {known} is not in the log, which ends at {head.size}")
        elif known_at is not None:
            with self._database.connect() as connection:
                known = min(known, log.position_at(connection, self._time("known_at", known_at, now, end=True)))
        return Point(self._time("valid_at", valid_at, now, end=True), known)

    @staticmethod
    def _time(name: str, value: When, now: datetime, *, end: bool = False) -> datetime:
        try:
            return parse_time(value, now, end=end)
        except InputError as error:
            position = f"; a position is written @{value}" * (name in ("known_at", "since") and str(value).isdigit())
            raise InputError(f"{name} {str(value)[:40]!r}: {error}{position}") from None

    def _past(self, value: When, now: datetime, *, end: bool = False) -> datetime:
        time = self._time("valid_at", value, now, end=end)
        if time > now:
            raise RefusedError(f"valid_at {spell(time)} is in the future; only key and policy changes can be scheduled")
        return time

    def _history(self, connection: Connection | None = None, head: Head | None = None) -> History:
        if connection is None:
            with self._database.connect() as connection:
                return self._history(connection, head)
        position, history = (head or log.read_head(connection)).catalog_position, self._caches.history
        if history is None or history.position < position:
            history = self._caches.history = History(connection, position)
        return history

    def _catalog(self, known: int) -> Catalog:
        return self._history().at(known)

    def _vault(self, history: History) -> Vault:
        if self._caches.vault is None:
            self._caches.vault = Vault(history.origin, self._master_key_file)
        return self._caches.vault

    def _kept(self, connection: Connection, positions: Collection[int]) -> dict[int, Kept]:
        history = self._history(connection)
        return self._vault(history).kept(connection, positions, history.content_key)

    def _pages(self, selection: Selection, task: str | None = None) -> Iterator[list[Entry]]:
        """No connection is held between pages. They start small, so that a first screen comes quickly."""
        size = 64
        while True:
            with self._database.connect() as connection:
                entries = log.page(connection, selection, size)
            if entries:
                yield entries
            if len(entries) < size:
                return
            selection, size = log.after_page(selection, entries), min(4 * size, log.PAGE)
            if task and not selection.newest_first:
                self._progress(task, selection.after, selection.known)

    def _entry(self, connection: Connection, position: int, known: int) -> Entry:
        found = log.page(connection, Selection(known, positions=[position])) if 0 < position <= known else []
        if not found:
            raise NotFoundError(f"position {position} is not in the log, which ends at {known}")
        return found[0]

    def _signers(self, connection: Connection, history: History, now: datetime) -> list[Signer]:
        signers = self._caches.signers
        keys = history.signing_keys(now)
        for key in keys:
            if key not in signers:
                signers[key] = Signer(history.origin, self._vault(history).secret(connection, f"signing {key}"))
        return [signers[key] for key in keys]

    @contextmanager
    def _writing(self) -> Iterator[tuple[Writer, History]]:
        """The write transaction. What it appends is checked as a whole, signed and committed."""
        with self._database.exclusive() as connection:
            head = log.read_head(connection)
            history = self._history(connection, head)
            writer = Writer(connection, head, self._clock(), self.actor)
            signers = self._signers(connection, history, writer.now)
            if head != self._caches.signed:
                # Signing on top of a forged head would make the forgery ours.
                # Ed25519 is deterministic, and signing again is quicker than verifying.
                stored = Checkpoint(history.origin, head.size, Frontier(head.size, head.frontier).root())
                if not head.checkpoint.startswith(sign_checkpoint(stored, signers[:1])):
                    raise IntegrityError("the log's head is not the one that was signed; run `wmledger verify`")
            yield writer, history
            if writer.head.catalog_position != head.catalog_position:
                # Not cached: this transaction may yet fail.
                history = History(connection, writer.head.catalog_position)
                history.at(writer.head.size).check()
                signers = self._signers(connection, history, writer.now)
            if writer.head.size != head.size:
                self._caches.signed = writer.sign(history.origin, signers)

    def _append(self, draft: E) -> E:
        with self._writing() as (writer, _):
            return writer.append([draft])[0]

    def _check_deployment(self, deployment: str | None) -> None:
        """A misspelt name must not pass for an empty answer. One that came later than the point is fine."""
        history = self._history()
        if deployment not in (None, *(event.deployment for event in history.created().values())):
            history.at(history.position).check_deployment(deployment)
