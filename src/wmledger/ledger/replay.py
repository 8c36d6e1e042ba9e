"""Scores kept content again: at its own pinned point to check it, or with later knowledge."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from wmledger.intake.rows import as_items
from wmledger.ledger.restater import Restater
from wmledger.ledger.session import Session
from wmledger.ledger.workers import spread
from wmledger.model import events
from wmledger.model.content import BadRow, Content
from wmledger.model.errors import InputError, RefusedError
from wmledger.model.events import ContentRescored, DetectionRecorded, Scored
from wmledger.model.findings import Finding
from wmledger.model.results import Replayed, VerdictRow
from wmledger.model.times import Known, When
from wmledger.store.log import Entry, Selection, in_parts, page
from wmledger.store.vault import Kept

CHUNK = 500
Outcome = tuple[Replayed, ContentRescored | None]


def _alike(a: Any, b: Any) -> bool:
    """Equal, with floats within 1e-9."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_alike(a[name], b[name]) for name in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_alike, a, b))
    return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) if isinstance(a, float) else bool(a == b)


def _gist(finding: Finding) -> tuple[object, ...]:
    return finding.verdict, finding.key, finding.match and finding.match.position


class Replay(Session):
    def replay(self, positions: Sequence[int] = (), **options: Any) -> list[Replayed]:
        """Score detections again. See `replay_stream` for the options."""
        return list(self.replay_stream(positions, **options))

    def replay_stream(
        self,
        positions: Sequence[int] = (),
        *,
        known_at: Known = None,
        valid_at: When = None,
        generations: bool = False,
        content: Iterable[Any] = (),
        record: bool = False,
        cluster: str | None = None,
    ) -> Iterator[Replayed]:
        """The named positions, or else every detection (with `generations`, every record too) up to `valid_at`.

        Without `known_at`, each is scored at its own pinned point, and should come out the same. With
        it, `record` appends each result that changed or that settles a `needs_replay`. `content` supplies
        what was not kept.
        """
        point = self.point(valid_at)
        knowledge = None if known_at is None else self.point(known_at=known_at).known_position
        if record and knowledge is None:
            raise InputError("--record needs --known-at: a replay at the pinned point has nothing new to record")
        supplied = []
        for item in as_items(content, point.valid_at):
            if isinstance(item, BadRow):
                raise InputError(str(item))
            supplied.append(item.content)
        types = [DetectionRecorded, *(events.RECORD_TYPES if generations else ())]
        pages = self._pages(Selection(point.known_position, types, valid_to=point.valid_at), "Replaying")
        if positions:
            with self._database.connect() as connection:
                named = [
                    self._entry(connection, position, point.known_position) for position in dict.fromkeys(positions)
                ]
            for event, _ in named:
                if not isinstance(event, Scored):
                    raise RefusedError(f"position {event.position} is a {event.type}, which has no content to score")
            pages = iter([named])
        chunks = (
            [entry.event.position for entry in part if entry.standing or positions]
            for entries in pages
            for part in in_parts(entries, CHUNK)
        )
        for _, outcomes in spread(self, cluster, Replay._rescore, chunks, point.known_position, knowledge, supplied):
            yield from self._record_outcomes(outcomes) if record else (replayed for replayed, _ in outcomes)

    def _record_outcomes(self, outcomes: list[Outcome]) -> list[Replayed]:
        with self._writing() as (writer, _):
            appended = {each.target: each.position for each in writer.append([draft for _, draft in outcomes if draft])}
        return [
            replace(each, recorded_position=appended[each.position], needs_replay=False) if draft else each
            for each, draft in outcomes
        ]

    def _rescore(
        self, positions: list[int], known: int, knowledge: int | None, supplied: list[Content]
    ) -> list[Outcome]:
        from wmledger.ledger.examiner import Case, Examiner

        restater, history = Restater(self, known), self._history()
        with self._database.connect() as connection:
            entries = {each.event.position: each for each in page(connection, Selection(known, positions=positions))}
            subjects = {position: entry.event for position, entry in entries.items()}
            if knowledge is not None:
                then = page(connection, Selection(knowledge, positions=positions))
                subjects.update((each.event.position, each.standing) for each in then if each.standing)
            rows = {at: restater.row(connection, event, standing or event) for at, (event, standing) in entries.items()}
            matches = {each.finding.match.position for each in subjects.values() if each.finding.match}
            kept = self._kept(connection, {*positions, *matches})
        outcomes: dict[int, Outcome] = {}
        groups = defaultdict[tuple[int, bool], list[tuple[int, Case]]](list)
        for position, event in subjects.items():
            finding, stored = event.finding, kept.get(position)
            content = _content(event, stored, supplied) if stored else None
            pinned = history.at(finding.known_position).scope_of(entries[position].event)
            gone = set(pinned.destroyed) - set(finding.untested)
            if knowledge is not None:
                gone &= {each.key for each in finding.evidence if each.spans}
            if obstacle := _obstacle(event, stored, content, gone, kept):
                outcomes[position] = _not_rescored(rows[position], finding, obstacle), None
            elif stored and content:
                point = finding.known_position if knowledge is None else knowledge
                case = Case(content, event.valid_at, event.deployment, stored.weights)
                groups[point, isinstance(event, DetectionRecorded)].append((position, case))
        for (point, is_detection), group in groups.items():
            examiner, cases = Examiner(self, point), [case for _, case in group]
            answers = [answer for answer, _ in examiner.detect(cases)] if is_detection else examiner.score(cases)
            for (position, _), answer in zip(group, answers, strict=True):
                outcomes[position] = _compared(entries[position], rows[position], *answer, pinned=knowledge is None)
        return [outcomes[position] for position in positions]


def _content(event: Scored, stored: Kept, supplied: list[Content]) -> Content | None:
    return stored.content or next((each for each in supplied if each.meets(event.commitments, stored.salt)), None)


def _obstacle(
    event: Scored, stored: Kept | None, content: Content | None, gone: set[str], kept: dict[int, Kept]
) -> str | None:
    from wmledger.verdicts import SCORER

    if stored is None:
        return "its content is erased"
    if content is None:
        return "its content was not kept; --content supplies it"
    if content.forms().keys() != event.commitments.keys():
        return f"the supplied content must have {' and '.join(event.commitments)}, as the original did"
    if isinstance(event, DetectionRecorded) and event.weighed_with and stored.weights is None:
        return "its weights were not kept"
    if gone:
        return f"{min(gone)} is destroyed"
    if event.finding.match and event.finding.match.position not in kept:
        return f"the matched record {event.finding.match.position} is erased"
    return f"it was scored by scorer {event.finding.scorer}" if event.finding.scorer != SCORER else None


def _not_rescored(row: VerdictRow, finding: Finding, reason: str) -> Replayed:
    return Replayed(
        row.position,
        "not_rescored",
        row.verdict,
        row.original_verdict,
        row.needs_replay,
        row.key,
        row.log10_p,
        finding.known_position,
        reason,
    )


def _compared(entry: Entry, row: VerdictRow, new: Finding, leanings: dict[str, float], *, pinned: bool) -> Outcome:
    event, standing = entry
    old = event.finding
    same = (
        (new == old or _alike(msgspec.to_builtins(new), msgspec.to_builtins(old)))
        if pinned
        else _gist(new) == _gist(old)
    )
    replayed = Replayed(
        event.position,
        "same" if same else "changed",
        new.verdict,
        old.verdict,
        pinned and row.needs_replay,
        new.key,
        new.log10_p,
        new.known_position,
    )
    worth_recording = (
        standing
        and new.known_position > standing.finding.known_position
        and (row.needs_replay or _gist(new) != _gist(standing.finding))
    )
    draft = ContentRescored(
        valid_at=new.valid_at, deployment=event.deployment, target=event.position, finding=new, leanings=leanings
    )
    return replayed, draft if worth_recording else None
