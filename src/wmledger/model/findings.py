"""What the scoring core concludes about one content. Stored in events, so it holds no content."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

Verdict = Literal["matched", "watermarked", "untrusted", "inconclusive", "not_detected"]


class Span(Struct, frozen=True, gc=False):
    """A marked passage: [start, end) in characters of the text as given, or in ids or values."""

    start: int
    end: int
    key: str


class Evidence(Struct, frozen=True, omit_defaults=True, gc=False):
    """One key's test."""

    key: str
    log10_p: float
    """Corrected for the views and windows tried, but not for the other keys."""
    scored: int
    """Positions that counted: repeated contexts count once."""
    z: float
    view: str = "given"
    spans: tuple[Span, ...] = ()


class Match(Struct, frozen=True, gc=False):
    """The record that accounts for a content."""

    position: int
    coverage: float
    """The share of the content's words that came from our generation."""
    record_coverage: float
    """The share of the record's words that are in the content."""
    changed_words: int
    generation: int
    """The record itself, or the generation that it was edited from."""
    editors: tuple[str, ...] = ()


class Finding(Struct, frozen=True, omit_defaults=True, gc=False):
    """A verdict, with all that is needed to restate it without the content or a secret."""

    verdict: Verdict
    valid_at: datetime
    known_position: int
    scorer: int
    alpha: float
    log10_p: float
    """For the whole question: corrected over keys, views and windows."""
    keys_tested: int
    tests: int
    length: int
    """In tokens or values; 0 if no key could count them."""
    key: str | None = None
    evidence: tuple[Evidence, ...] = ()
    """The best key, and every other that came near alpha; strongest first."""
    rest_log10_p: float = 0.0
    """The strongest result among the keys left out of `evidence`."""
    too_short: bool = False
    untested: tuple[str, ...] = ()
    """Keys in scope whose secret had been destroyed."""
    match: Match | None = None
    reason: str | None = None


class Change(Struct, frozen=True):
    """One stretch of a word diff, in the words as they were written."""

    op: Literal["same", "removed", "added"]
    text: str
