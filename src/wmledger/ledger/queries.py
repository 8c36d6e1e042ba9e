"""The auditor's questions. Each is answered at a point on both time axes, and needs no master key."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import replace
from sqlalchemy import Connection

from wmledger.ledger.restater import Restater
from wmledger.ledger.session import Session
from wmledger.model import events
from wmledger.model.errors import InputError, MasterKeyError, RefusedError
from wmledger.model.events import DetectionRecorded, Event, Scored
from wmledger.model.findings import Verdict
from wmledger.model.results import Coverage, Lineage, Listing, Review, Shown, VerdictRow
from wmledger.model.times import FOREVER, MICROSECOND, Known, Point, When
from wmledger.projections.coverage import fold_coverage
from wmledger.projections.revisions import revise
from wmledger.store.log import Entry, Selection, page, position_at
from wmledger.store.projector import amendments_of, revisions_of


def _event_types(names: Collection[str]) -> list[type[Event]]:
    """A name may be any beginning of a type, in any case and spelling: `key`, `key-rotated`, `detection`."""
    types = []
    for name in names:
        start = "".join(filter(str.isalpha, name)).lower()
        found = [kind for known, kind in events.EVENT_TYPES.items() if start and known.lower().startswith(start)]
        if not found:
            raise InputError(f"no event type is named {name!r}; choose from {', '.join(events.EVENT_TYPES)}")
        types += found
    return types


class Queries(Session):
    def _selection(
        self, point: Point, types: Collection[type[Event]], valid_from: When, deployment: str | None, **rest: Any
    ) -> Selection:
        self._check_deployment(deployment)
        start = None if valid_from is None else self._time("valid_from", valid_from, self.now())
        if start and start > point.valid_at:
            raise InputError("the period ends before it starts")
        return Selection(
            point.known_position, types, valid_from=start, valid_to=point.valid_at, deployment=deployment, **rest
        )

    def log(
        self,
        *,
        types: Collection[str] = (),
        deployment: str | None = None,
        valid_from: When = None,
        valid_at: When = None,
        recorded_from: When = None,
        known_at: Known = None,
        after: int = 0,
        before: int | None = None,
        newest_first: bool = False,
    ) -> Listing[Event]:
        """Events as they were stored, selected by their corrected dates. Scheduled ones are included
        unless `valid_at` is given. `after` and `before` are positions."""
        point = self.point(valid_at, known_at)
        if recorded_from is not None:
            start = self._time("recorded_from", recorded_from, self.now())
            with self._database.connect() as connection:
                after = max(after, position_at(connection, start - MICROSECOND))
        until = point if valid_at is not None else replace(point, valid_at=FOREVER)
        bounds = {"after": after, "through": None if before is None else before - 1, "newest_first": newest_first}
        selection = self._selection(until, _event_types(types), valid_from, deployment, **bounds)
        return Listing(point, (entry.event for entries in self._pages(selection) for entry in entries))

    def _rows(self, restater: Restater, point: Point, entries: list[Entry]) -> list[VerdictRow]:
        """The rows of the entries that stand, each with its latest review."""
        with self._database.connect() as connection:
            rows = [restater.row(connection, *entry) for entry in entries if entry.standing]
            about = Selection(
                point.known_position,
                [events.DetectionReviewed],
                targets=[row.position for row in rows],
                valid_to=point.valid_at,
            )
            found = [entry.standing for entry in page(connection, about) if entry.standing]
        reviews = {
            each.target: Review(each.position, each.valid_at, each.actor, each.decision, each.reason)
            for each in sorted(found, key=lambda each: each.valid_at)
        }
        return [replace(row, review=reviews[row.position]) if row.position in reviews else row for row in rows]

    def verdicts(
        self,
        *,
        verdict: Verdict | None = None,
        valid_from: When = None,
        valid_at: When = None,
        known_at: Known = None,
        after: int = 0,
        before: int | None = None,
        newest_first: bool = False,
    ) -> Listing[VerdictRow]:
        """The detections dated up to `valid_at`, each judged at its own date with what was known at `known_at`."""
        point = self.point(valid_at, known_at)
        bounds = {"after": after, "through": None if before is None else before - 1, "newest_first": newest_first}
        selection = self._selection(point, [DetectionRecorded], valid_from, None, **bounds)
        restater = Restater(self, point.known_position)
        rows = (row for entries in self._pages(selection, "Restating") for row in self._rows(restater, point, entries))
        return Listing(point, (row for row in rows if verdict in (None, row.verdict)))

    def changes(
        self, since: Known, *, valid_at: When = None, known_at: Known = None, after: int = 0
    ) -> Listing[VerdictRow]:
        """The detections whose verdict is not what it was at `since` (or when it was made, if that is
        later), those retracted since, and all that need a replay."""
        point = self.point(valid_at, known_at)
        if not (isinstance(since, int) or str(since).startswith("@")):
            since = self._time("since", since, self.now())  # the start of a range: a date alone is its start
        start = self.point(known_at=since).known_position
        if start > point.known_position:
            raise InputError(f"since (@{start}) is later than known_at (@{point.known_position})")
        return Listing(point, self._changes(start, point, after))

    def _changes(self, start: int, point: Point, after: int) -> Iterator[VerdictRow]:
        then, now = Restater(self, start), Restater(self, point.known_position)
        for entries in self._pages(self._selection(point, [DetectionRecorded], None, None, after=after), "Comparing"):
            rows = {row.position: row for row in self._rows(now, point, entries)}
            with self._database.connect() as connection:
                span = Selection(start, positions=[entry.event.position for entry in entries])
                earlier = {entry.event.position: entry for entry in page(connection, span)}
                before = {
                    position: entry.standing and then.row(connection, *entry) for position, entry in earlier.items()
                }
            for event, _ in entries:
                row, old = rows.get(event.position), before.get(event.position)
                previous = old.verdict if old else None if event.position in before else event.finding.verdict
                if row and (row.verdict != previous or row.needs_replay):
                    yield replace(row, previous_verdict=previous)
                elif old and not row:
                    yield replace(old, previous_verdict=previous, retracted=True)

    def coverage(
        self,
        deployment: str | None = None,
        *,
        by: Literal["day", "month"] = "day",
        valid_from: When = None,
        valid_at: When = None,
        known_at: Known = None,
    ) -> Listing[Coverage]:
        """For each deployment and period: did its long outputs really carry the right key's mark?"""
        point = self.point(valid_at, known_at)
        pages = self._pages(self._selection(point, [events.GenerationRecorded], valid_from, deployment), "Counting")
        generations = (entry.standing for entries in pages for entry in entries if entry.standing)
        return Listing(point, iter(fold_coverage(generations, self._catalog(point.known_position), by == "month")))

    def show(self, position: int, *, valid_at: When = None, known_at: Known = None, content: bool = True) -> Shown:
        """One event, with its corrections and verdict; and with the master key, its content and diff."""
        point = self.point(valid_at, known_at)
        known = point.known_position
        with self._database.connect() as connection:
            entry = self._entry(connection, position, known)
            if isinstance(entry.event, events.AMENDMENT_TYPES):
                # Only the root of a chain of amendments has a stored revision.
                entry = Entry(entry.event, revise(entry.event, amendments_of(connection, entry.event, known)))
            related = [each.event for each in page(connection, Selection(known, targets=[position]), 200)]
        shown = Shown(known, entry.event, entry.standing, related, None, None, None, None)
        if not isinstance(entry.event, Scored):
            return shown
        row = next(iter(self._rows(Restater(self, known), point, [entry])), None)
        shown = replace(shown, verdict=row, content_state="sealed")
        other = (
            entry.event.target
            if isinstance(entry.event, events.EditRecorded)
            else row and row.match and row.match.position
        )
        with self._database.connect() as connection, suppress(MasterKeyError):
            if page(connection, Selection(2**62, [events.ContentErased], targets=[position])):
                return replace(shown, content_state="erased")
            if isinstance(entry.event, DetectionRecorded) and not entry.event.retained:
                return replace(shown, content_state="not_retained")
            if content:
                return self._with_content(connection, shown, other or None)
        return shown

    def _with_content(self, connection: Connection, shown: Shown, other: int | None) -> Shown:
        from wmledger.scoring.alignment import word_diff

        position = shown.event.position
        kept = {at: each.content for at, each in self._kept(connection, {position, other or position}).items()}
        content, against = kept.get(position), kept.get(other or 0)
        diff = word_diff(against, content) if against and content and (content.text or content.values) else None
        return replace(shown, content=content, content_state="kept" if content else "erased", diff=diff)

    def lineage(self, position: int, *, valid_at: When = None, known_at: Known = None) -> Lineage:
        """The tree that a record or a matched detection belongs to: its generation, edits and detections."""
        point = self.point(valid_at, known_at)
        known, restater = point.known_position, Restater(self, point.known_position)
        with self._database.connect() as connection:
            event, root = self._entry(connection, position, known)
            if isinstance(root, DetectionRecorded) and root.finding.match:
                root = self._entry(connection, root.finding.match.generation, known).standing
            while isinstance(root, events.EditRecorded):
                root = self._entry(connection, root.target or 0, known).standing
            if not isinstance(root, events.GenerationRecorded):
                raise RefusedError(f"position {position}, a {event.type}, leads to no generation that stands")
            trees = {root.position: Lineage(root, restater.row(connection, root, root).verdict, [])}
            for parent, entry in descendants(connection, [root.position], known):
                if entry.standing and entry.standing.valid_at <= point.valid_at and parent in trees:
                    tree = Lineage(entry.standing, restater.row(connection, *entry).verdict, [])
                    trees[parent].children.append(trees.setdefault(entry.event.position, tree))
        return trees[root.position]


def descendants(connection: Connection, positions: Collection[int], known: int) -> Iterator[tuple[int, Entry]]:
    """The edits made from these records and the detections that matched any of them, each after its parent."""
    rescored = [entry for _, entry in revisions_of(connection, [DetectionRecorded], known) if entry.standing]
    matched = {each.event.position: each for each in rescored if each.standing.finding.match and not each.event.target}
    while positions:
        found = page(connection, Selection(known, [events.EditRecorded, DetectionRecorded], targets=positions))
        yield from ((entry.event.target, entry) for entry in found)
        parents = set(positions)
        yield from ((at, each) for each in matched.values() if (at := each.standing.finding.match.position) in parents)
        positions = [entry.event.position for entry in found if isinstance(entry.event, events.EditRecorded)]
