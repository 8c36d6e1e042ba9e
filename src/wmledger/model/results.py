"""What `Ledger` returns. The command line's `--json` and the HTTP API print these as they are."""

from collections.abc import Iterator
from datetime import datetime
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from wmledger.model.content import Content
from wmledger.model.events import Decision, Event, Role
from wmledger.model.findings import Change, Evidence, Match, Span, Verdict
from wmledger.model.times import Point

T = TypeVar("T")


class Listing(Generic[T]):
    """Rows that answer a question at `point`. They are read as they are iterated, once."""

    def __init__(self, point: Point, rows: Iterator[T]) -> None:
        self.point, self._rows = point, rows

    def __iter__(self) -> Iterator[T]:
        return self._rows


class Status(Struct, frozen=True):
    ledger: str
    origin: str
    position: int
    recorded_at: datetime
    root: str
    verifier_key: str
    master_key_file: str
    has_master_key: bool
    active_keys: list[str]
    alpha: float


class Generation(Struct, frozen=True, omit_defaults=True):
    position: int
    key: str
    mark_shows: bool
    """False if the output had too little entropy, or length, for its mark to be found."""
    text: str | None = None
    values: list[float] | None = None


class Recorded(Struct, frozen=True, gc=False):
    id: str | None
    choice: int
    position: int
    key: str | None
    """The key found marking it."""
    new: bool
    wrong_key: bool
    """That key should not have been active at the row's date."""
    undated: bool
    """The row had no date of its own."""
    retracted: bool
    """It was recorded before, and has been retracted since."""


class Detection(Struct, frozen=True, gc=False):
    id: str | None
    position: int | None
    """None in a dry run."""
    valid_at: datetime
    known_position: int
    verdict: Verdict
    log10_p: float
    key: str | None
    spans: list[Span]
    match: Match | None
    reason: str | None
    alpha: float
    tests: int
    scorer: int
    evidence: tuple[Evidence, ...]
    untested: tuple[str, ...]
    diff: list[Change] | None
    """Against the matched record, if any word differs."""


class Review(Struct, frozen=True):
    position: int
    valid_at: datetime
    reviewer: str
    decision: Decision
    reason: str


class VerdictRow(Struct, frozen=True, gc=False):
    position: int
    id: str | None
    valid_at: datetime
    verdict: Verdict
    """At the point asked."""
    original_verdict: Verdict
    needs_replay: bool
    replay_reason: str | None
    key: str | None
    log10_p: float
    match: Match | None
    review: Review | None = None
    previous_verdict: Verdict | None = None
    """In `changes`: the verdict at `since`."""
    retracted: bool = False
    """In `changes`: the detection has been retracted since."""


class Doubt(Struct, frozen=True):
    """An entry in the review queue."""

    detection: VerdictRow
    reasons: list[str]


class Replayed(Struct, frozen=True):
    position: int
    outcome: Literal["same", "changed", "not_rescored"]
    verdict: Verdict
    original_verdict: Verdict
    needs_replay: bool
    key: str | None
    log10_p: float
    known_position: int
    reason: str | None = None
    recorded_position: int | None = None


class Coverage(Struct, frozen=True):
    deployment: str
    period: str
    outputs: int
    """Those longer than the policy's length; the next four add up to it."""
    marked: int
    exempt: int
    unmarked: int
    wrong_key: int
    short: int
    diagnosis: str
    unmarked_positions: list[int]
    wrong_key_positions: list[int]


class Shown(Struct, frozen=True):
    """One event, and all that is known about it at a point."""

    known_position: int
    event: Event
    """As it was stored."""
    standing: Event | None
    """With corrections applied; None if retracted."""
    related: list[Event]
    """Later events about it."""
    verdict: VerdictRow | None
    content: Content | None
    content_state: Literal["kept", "not_retained", "erased", "sealed"] | None
    diff: list[Change] | None
    """Against the matched record, or the version that was edited."""


class Lineage(Struct, frozen=True):
    event: Event
    verdict: Verdict | None
    children: "list[Lineage]"


class Token(Struct, frozen=True):
    position: int
    name: str
    role: Role
    token: str | None = None
    """Given once, when it is created."""


class Verification(Struct, frozen=True):
    position: int
    root: str
    checked: list[str]
    skipped: list[str]
