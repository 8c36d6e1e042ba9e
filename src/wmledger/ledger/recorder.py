"""Turns outputs into recorded generations: identity, checks, scoring, sealing and indexing."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from wmledger.ledger.examiner import Case, Examiner, index
from wmledger.ledger.session import Session
from wmledger.model.content import BadRow, Content, Item
from wmledger.model.errors import RefusedError
from wmledger.model.events import GenerationRecorded
from wmledger.model.results import Recorded
from wmledger.model.times import spell
from wmledger.store import log
from wmledger.store.vault import Kept

SLACK_CHARACTERS = 64
"""Token ids may hold this much more than the text, such as a stop string."""


def _squeezed(text: str) -> str:
    return "".join(text.replace("\ufffd", "").split())


class Recorder:
    def __init__(self, session: Session, deployment: str, default_time: datetime | None, now: datetime) -> None:
        self._session, self._deployment, self._default_time, self._now = (session, deployment, default_time, now)
        self._examiner = Examiner(session, session._head().size)
        self._examiner.catalog.check_deployment(deployment)
        self._seen: dict[int, int] = {}
        self._hash = hashlib.blake2b(key=self._examiner.identity_key, digest_size=16)

    def _identity(self, item: Item) -> bytes:
        named = item.id if item.id is not None else (item.content, item.valid_at)
        digest = self._hash.copy()
        digest.update(msgspec.msgpack.encode((self._deployment, named, item.choice)))
        return digest.digest()

    def _disagreement(self, item: Item) -> str | None:
        text, ids = item.content.text, item.content.token_ids
        tokenizers = self._examiner.tokenizers(self._deployment)
        if ids is None or text is None or not tokenizers:
            return None
        problem = "the token ids do not spell the whole text under this deployment's tokenizer"
        for tokenizer in tokenizers:
            for special in (False, True):
                spelled = tokenizer.decode(ids, special=special)
                if spelled == text:
                    return None
                if _squeezed(text) in _squeezed(spelled):
                    if item.has_reasoning or len(spelled) <= len(text) + SLACK_CHARACTERS:
                        return None
                    problem = "the token ids spell much more than the text; do they include the prompt?"
        return problem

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
        with self._session._database.connect() as connection:
            found = log.positions_of(connection, identities)
            stored = [found.get(identity) for identity in identities]
            conflicts = self._conflicts(connection, items, stored, log.read_head(connection).size)
        for item, identity, position in zip(items, identities, stored, strict=True):
            content = item.content
            digest = hash((content.text, *(content.values or (content.text is None and content.token_ids) or ())))
            if item.valid_at and item.valid_at > max(self._now, self._session._clock()):
                yield BadRow(item.source, f"its time, {spell(item.valid_at)}, is in the future")
            elif position in conflicts:
                yield BadRow(item.source, f"its id is already recorded with other content, at position {position}")
            elif problem := None if position else self._disagreement(item):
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

    def record(self, items: list[Item], applied_key: str | None = None) -> list[Recorded]:
        """Commit one chunk. Scoring is done before the write lock is taken."""
        session, identities = self._session, [self._identity(item) for item in items]
        with session._database.connect() as connection:
            stored = log.positions_of(connection, identities)
        new = {identity: item for identity, item in zip(identities, items, strict=True) if identity not in stored}
        appended = self._append(new, applied_key) if new else {}
        old = [identity for identity in identities if identity not in appended]
        events = dict(appended)
        if old:
            with session._database.connect() as connection:
                known, found = log.read_head(connection).size, log.positions_of(connection, old)
                raced = [identity for identity in old if identity in new]
                if self._conflicts(connection, [new[each] for each in raced], [found[each] for each in raced], known):
                    raise RefusedError("another writer has just recorded one of these ids with other content")
                for entry in log.page(connection, log.Selection(known, positions=set(found.values()))):
                    events[bytes.fromhex(entry.event.identity)] = entry.standing or entry.event
        results = []
        for item, identity in zip(items, identities, strict=True):
            event = events[identity]
            key = event.finding.key
            wrong = key is not None and key not in self._examiner.catalog.scope_of(event).marking
            results.append(
                Recorded(item.id, item.choice, event.position, key, bool(appended.pop(identity, None)), wrong)
            )
        return results

    def _append(self, new: dict[bytes, Item], applied_key: str | None) -> dict[bytes, GenerationRecorded]:
        session, deployment = self._session, self._deployment
        contents = [self._readable(item.content) for item in new.values()]
        times = [item.valid_at or self._default_time or self._now for item in new.values()]
        answers = self._examiner.score(
            [Case(content, time, deployment) for content, time in zip(contents, times, strict=True)]
        )
        prints, kept = (self._examiner.prints(contents), [Kept(os.urandom(16), content) for content in contents])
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
        with session._writing() as (writer, history):
            for identity in log.positions_of(writer.connection, list(drafts)):
                del drafts[identity]
            appended = dict(zip(drafts, writer.append(list(drafts.values())), strict=True))
            events = [appended.get(identity) for identity in new]
            sealed = [(event.position, each) for event, each in zip(events, kept, strict=True) if event]
            session._vault(history).keep(writer.connection, history.content_key(writer.head.size), sealed)
            index(writer.connection, prints, events)
        return appended
