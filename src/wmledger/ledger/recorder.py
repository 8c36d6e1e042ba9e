"""Turns outputs into recorded generations: identity, checks, scoring, sealing and indexing."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection

from wmledger.ledger.examiner import Case, Examiner, index
from wmledger.ledger.session import Session
from wmledger.model.content import BadRow, Content, Item
from wmledger.model.errors import RefusedError
from wmledger.model.events import GenerationRecorded
from wmledger.model.results import Recorded
from wmledger.model.times import spell
from wmledger.scoring.fingerprints import Prints
from wmledger.store import log
from wmledger.store.vault import Kept


class Prepared(NamedTuple):
    """A chunk that has been scored. The other fields are about its new rows, in the same order."""

    items: list[Item]
    identities: list[bytes]
    drafts: dict[bytes, GenerationRecorded]
    kept: list[Kept]
    prints: Prints | None


class Recorder:
    def __init__(self, session: Session, deployment: str, default_time: datetime) -> None:
        self._session, self._deployment, self._default_time = session, deployment, default_time
        self._examiner = Examiner(session, session._head().size)
        self._examiner.catalog.check_deployment(deployment)
        self._seen: dict[int, int] = {}
        self._hash = hashlib.blake2b(key=self._examiner.identity_key, digest_size=16)

    def _identity(self, item: Item) -> bytes:
        named = item.id if item.id is not None else (item.content, item.valid_at)
        digest = self._hash.copy()
        digest.update(msgspec.msgpack.encode((self._deployment, named, item.choice)))
        return digest.digest()

    def _conflicts(
        self, connection: Connection, items: Sequence[Item], stored: Sequence[int | None], known: int
    ) -> set[int]:
        """The stored positions whose content is not the item's. An erased one conflicts with nothing."""
        wanted = {position for position in stored if position}
        if not wanted:
            return set()
        kept = self._session._kept(connection, wanted)
        events = {e.event.position: e.event for e in log.page(connection, log.Selection(known, positions=wanted))}
        return {
            position
            for item, position in zip(items, stored, strict=True)
            if position in kept and not item.content.meets(events[position].commitments, kept[position].salt)
        }

    def check(self, items: list[Item]) -> Iterator[Item | BadRow]:
        identities = [self._identity(item) for item in items]
        now = self._session.now()
        with self._session._database.connect() as connection:
            found = log.positions_of(connection, identities)
            stored = [found.get(identity) for identity in identities]
            conflicts = self._conflicts(connection, items, stored, log.read_head(connection).size)
        for item, identity, position in zip(items, identities, stored, strict=True):
            content = item.content
            digest = hash((content.text, *(content.values or (content.text is None and content.token_ids) or ())))
            if item.valid_at and item.valid_at > now:
                yield BadRow(item.source, f"its time, {spell(item.valid_at)}, is in the future")
            elif position in conflicts:
                yield BadRow(item.source, f"its id is already recorded with other content, at position {position}")
            elif problem := None if position else self._examiner.disagreement(item, self._deployment):
                yield BadRow(item.source, problem)
            elif item.id is not None and self._seen.setdefault(int.from_bytes(identity), digest) != digest:
                yield BadRow(item.source, "an earlier row has the same id and other content")
            else:
                yield item

    def _readable(self, content: Content) -> Content:
        """Token ids are kept with their text, so that the text can be matched."""
        tokenizers = self._examiner.tokenizers(self._deployment)
        if content.token_ids is None or content.text is not None or not tokenizers:
            return content
        return Content(tokenizers[0].decode(content.token_ids), content.token_ids)

    def prepare(self, items: list[Item], applied_key: str | None = None) -> Prepared:
        """All the work that needs no write lock."""
        deployment, identities = self._deployment, [self._identity(item) for item in items]
        with self._session._database.connect() as connection:
            stored = log.positions_of(connection, identities)
        new: dict[bytes, Item] = {}
        for identity, item in zip(identities, items, strict=True):
            if identity not in stored:
                new.setdefault(identity, item)
        contents = [self._readable(item.content) for item in new.values()]
        times = [item.valid_at or self._default_time for item in new.values()]
        answers = self._examiner.score(
            [Case(content, time, deployment) for content, time in zip(contents, times, strict=True)]
        )
        kept = [Kept(os.urandom(16), content) for content in contents]
        drafts = {
            identity: GenerationRecorded(
                valid_at=answer.finding.valid_at,
                deployment=deployment,
                commitments=content.commit(each.salt),
                finding=answer.finding,
                id=item.id,
                identity=identity.hex(),
                choice=item.choice,
                model=item.model,
                exempt=item.exempt,
                applied_key=applied_key,
                leanings=answer.leanings,
            )
            for (identity, item), content, each, answer in zip(new.items(), contents, kept, answers, strict=True)
        }
        return Prepared(items, identities, drafts, kept, self._examiner.prints(contents) if new else None)

    def commit(self, chunk: Prepared) -> list[Recorded]:
        """Append the rows that are still new: another writer, or an earlier chunk, may have had some."""
        appended = self._append(chunk, chunk.prints) if chunk.prints else {}
        events, retracted = dict(appended), set[int]()
        if old := [identity for identity in chunk.identities if identity not in appended]:
            with self._session._database.connect() as connection:
                found = log.positions_of(connection, old)
                for entry in log.page(
                    connection, log.Selection(log.read_head(connection).size, positions=set(found.values()))
                ):
                    events[bytes.fromhex(entry.event.identity)] = entry.standing or entry.event
                    retracted.update(() if entry.standing else [entry.event.position])
        results = []
        for item, identity in zip(chunk.items, chunk.identities, strict=True):
            event = events[identity]
            key, is_new = event.finding.key, appended.pop(identity, None) is not None
            wrong = key is not None and key not in self._examiner.catalog.scope_of(event).marking
            position, undated = event.position, item.valid_at is None
            results.append(Recorded(item.id, item.choice, position, key, is_new, wrong, undated, position in retracted))
        return results

    def _append(self, chunk: Prepared, prints: Prints) -> dict[bytes, GenerationRecorded]:
        session = self._session
        with session._writing() as (writer, history):
            connection = writer.connection
            stored = log.positions_of(connection, chunk.identities)
            if self._conflicts(
                connection, chunk.items, [stored.get(each) for each in chunk.identities], writer.head.size
            ):
                raise RefusedError("another writer has just recorded one of these ids with other content")
            drafts = {identity: draft for identity, draft in chunk.drafts.items() if identity not in stored}
            appended = dict(zip(drafts, writer.append(list(drafts.values())), strict=True))
            events = [appended.get(identity) for identity in chunk.drafts]
            sealed = [(event.position, each) for event, each in zip(events, chunk.kept, strict=True) if event]
            session._vault(history).keep(connection, history.content_key(writer.head.size), sealed)
            index(connection, prints, events)
        return appended
