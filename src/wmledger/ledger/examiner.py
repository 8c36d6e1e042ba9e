"""Gathers what `judge` needs (secrets, tokenizers, candidate records) as of one position."""

import hmac
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, Table

from wmledger.ledger.keysmith import Keysmith
from wmledger.ledger.session import Session
from wmledger.model.content import Content, Item, Weights
from wmledger.model.events import EditRecorded, Record
from wmledger.model.findings import Change
from wmledger.model.times import to_micros
from wmledger.scoring.alignment import word_diff
from wmledger.scoring.fingerprints import COMMON, Prints, fingerprint, shortlist
from wmledger.scoring.kernels import Hashes, Indexes
from wmledger.scoring.matching import Candidate, Search
from wmledger.scoring.prf import Prf
from wmledger.scoring.words import words_of
from wmledger.store import log, schema
from wmledger.store.projector import has_records
from wmledger.store.statements import earliest_holders, insert
from wmledger.store.vault import INDEX
from wmledger.verdicts import Answer, Question, judge

SLACK_CHARACTERS = 64
"""Token ids may hold this much more than the text, such as a stop string."""


def _squeezed(text: str) -> str:
    return "".join(text.replace("\ufffd", "").split())


class Case(NamedTuple):
    content: Content
    valid_at: datetime
    deployment: str | None
    weights: Weights | None = None


class Examiner:
    def __init__(self, session: Session, known: int) -> None:
        self._session, self.known = session, known
        self._smith, self.catalog = Keysmith(session), session._catalog(known)
        with session._database.connect() as connection:
            history = session._history(connection)
            secret = session._vault(history).secret(connection, INDEX)
        self._tokenizers: dict[str | None, list[Any]] = {}
        self._prf = fingerprint_prf(secret)
        self.identity_key = hmac.digest(secret, b"identities", "sha256")

    def _judge(self, questions: Sequence[Question]) -> list[Answer]:
        keys = {key for keys in {question.scope.keys for question in questions} for key in keys}
        return judge(questions, self._smith.detectors(keys), self.known)

    def score(self, cases: Sequence[Case]) -> list[Answer]:
        """As records are scored: under all the deployment's keys, whatever their dates, and with no matching."""
        scope = self.catalog.scope
        return self._judge([Question(c, at, scope(at, c.kind, where, any_date=True)) for c, at, where, _ in cases])

    def detect(self, cases: Sequence[Case]) -> list[tuple[Answer, list[Change] | None]]:
        """Each answer, with its diff if it matched a record and some word differs."""
        readings = [(i, reading) for i, case in enumerate(cases) for reading in self._readings(case)]
        with self._session._database.connect() as connection:
            found, contents = self._search(connection, cases, readings) if has_records(connection) else ([], {})
        searches: list[list[Search]] = [[] for _ in cases]
        for (i, _), search in zip(readings, found, strict=False):
            searches[i] += [search] if search else []
        answers = self._judge(
            [
                Question(content, at, self.catalog.scope(at, content.kind, where), weights, searches[i])
                for i, (content, at, where, weights) in enumerate(cases)
            ]
        )
        diffs: list[list[Change] | None] = [None] * len(cases)
        for i, reading in reversed(readings):
            if (match := answers[i].finding.match) and match.changed_words:
                diffs[i] = word_diff(contents[match.position], reading)
        return list(zip(answers, diffs, strict=True))

    def _readings(self, case: Case) -> list[Content]:
        """Token ids with no text are read with each tokenizer that could have made them."""
        content = case.content
        if content.token_ids is None or content.text is not None:
            return [content]
        return [Content(text=each.decode(content.token_ids)) for each in self.tokenizers(case.deployment)]

    def disagreement(self, item: Item, deployment: str | None) -> str | None:
        """Token ids are what is scored, so they must be the ids of the text beside them."""
        text, ids = item.content.text, item.content.token_ids
        if ids is None or text is None or not (tokenizers := self.tokenizers(deployment)):
            return None
        problem = "the token ids do not spell the whole text under any key's tokenizer"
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

    def tokenizers(self, deployment: str | None) -> list[Any]:
        if deployment not in self._tokenizers:
            self._tokenizers[deployment] = self._smith.tokenizers(deployment, self.known)
        return self._tokenizers[deployment]

    def _search(
        self, connection: Connection, cases: Sequence[Case], readings: Sequence[tuple[int, Content]]
    ) -> tuple[list[Search | None], dict[int, Content]]:
        if not readings:
            return [], {}
        words = words_of([reading for _, reading in readings])
        prints = fingerprint(words, self._prf, as_query=True)
        holders = earliest_holders(connection, np.unique(prints.values).tolist(), self.known, COMMON)
        records = self._records(connection, {position for found in holders.values() for position in found})
        held = np.flatnonzero(np.isin(prints.values, np.fromiter(holders, np.int64, len(holders))))
        pairs = [
            (at, holders[value])
            for at, value in zip(prints.at[held].tolist(), prints.values[held].tolist(), strict=True)
        ]
        edges, shortlists = np.searchsorted(held, prints.bounds).tolist(), []
        for (i, reading), each, low, high in zip(readings, words, edges, edges[1:], strict=False):
            _, valid_at, deployment, _ = cases[i]
            eligible = {
                position: (record.valid_at, position)
                for position in {position for _, found in pairs[low:high] for position in found}
                if (record := records.get(position)) and record.valid_at <= valid_at and record.kind == reading.kind
                if deployment in (None, record.deployment)
            }
            shortlists.append(shortlist(pairs[low:high], eligible, len(each)) if eligible else None)
        wanted = {position for hits in shortlists if hits for position in hits.candidates}
        candidates, contents = self._candidates(connection, wanted, records)
        searches = [
            hits
            and Search(each, hits, [candidates[position] for position in hits.candidates if position in candidates])
            for each, hits in zip(words, shortlists, strict=True)
        ]
        return searches, contents

    def _records(self, connection: Connection, positions: Collection[int]) -> dict[int, Record]:
        entries = log.page(connection, log.Selection(self.known, positions=positions)) if positions else []
        return {entry.event.position: entry.standing for entry in entries if entry.standing}

    def _candidates(
        self, connection: Connection, wanted: set[int], records: dict[int, Record]
    ) -> tuple[dict[int, Candidate], dict[int, Content]]:
        chains = {position: [records[position]] for position in wanted}
        for chain in chains.values():
            while isinstance(chain[-1], EditRecorded):
                chain.append(self._session._entry(connection, chain[-1].target or 0, self.known).standing)
        kept = self._session._kept(connection, wanted | {chain[-1].position for chain in chains.values()})
        contents = {position: each.content for position, each in kept.items() if each.content}
        words: dict[int, Hashes] = dict(zip(contents, words_of(list(contents.values())), strict=True))
        candidates = {
            position: Candidate(
                position,
                chain[0].valid_at,
                words[position],
                chain[-1].position,
                words[chain[-1].position],
                tuple(each.editor for each in reversed(chain) if isinstance(each, EditRecorded)),
            )
            for position, chain in chains.items()
            if position in words and chain[-1].position in words
        }
        return candidates, contents

    def prints(self, contents: Sequence[Content]) -> Prints:
        return prints_of(contents, self._prf)


def fingerprint_prf(index_key: bytes) -> Prf:
    return Prf(hmac.digest(index_key, b"fingerprints", "sha256"))


def prints_of(contents: Sequence[Content | None], prf: Prf) -> Prints:
    return fingerprint(words_of([content or Content() for content in contents]), prf)


def fingerprint_rows(prints: Prints, records: Sequence[Record | None]) -> Indexes:
    """The distinct rows of `fingerprints` for these records, in the index's order. None skips a content."""
    places = np.array([(to_micros(each.valid_at) // 10**6, each.position) if each else (0, 0) for each in records])
    rows = np.column_stack([prints.values, places.repeat(np.diff(prints.bounds), axis=0)])
    rows = rows[rows[:, 2] > 0]
    rows = rows[np.lexsort((rows[:, 2], rows[:, 0]))]
    distinct: Indexes = rows[np.diff(rows, axis=0, prepend=-1).any(axis=1)]
    return distinct


def index(
    connection: Connection, prints: Prints, records: Sequence[Record | None], table: Table = schema.fingerprints
) -> None:
    insert(connection, table, list(zip(*fingerprint_rows(prints, records).T.tolist(), strict=True)))
