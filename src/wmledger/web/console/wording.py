"""Verdicts, events and numbers in a reader's words. Everything here is plain text, escaped later."""

import math
import re
from collections.abc import Iterable, Iterator

import msgspec

from wmledger.model import events
from wmledger.model.findings import Evidence

MEANINGS = {
    "matched": "It matches a recorded output of ours. That does not say that we were its first author.",
    "watermarked": "It carries the mark of one of our keys.",
    "untrusted": "It carries our mark, but under a key that had leaked by then. Anyone could have made it.",
    "inconclusive": "It could not be tested.",
    "not_detected": "There is no evidence that it is ours. That says nothing about who or what wrote it.",
}
FILTERS = ("since", "valid_from", "type", "verdict", "by")
"""The parameters that stay as they are when the dates are changed."""
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def p_value(log10_p: float) -> str:
    if log10_p >= -3:
        return f"{10**log10_p:.2g}"
    exponent = math.floor(log10_p + math.log10(10 / 9.5))
    return f"{max(1, round(10 ** (log10_p - exponent)))}×10{str(exponent).translate(_RAISED)}"


def words(name: str) -> str:
    """`KeyRotated` as "key rotated", and `not_ours` as "not ours"."""
    return re.sub("(?<=[a-z])(?=[A-Z])|_", " ", name).lower()


def gist(event: events.Event) -> str:
    parts: list[object]
    match event:
        case events.LedgerCreated():
            parts = [event.origin]
        case events.KeyCreated():
            parts = [event.key, event.scheme]
        case events.GenerationRecorded():
            parts = [event.id, f"marked by {event.finding.key}" if event.finding.key else "no mark found"]
        case events.EditRecorded():
            parts = [f"of #{event.target} by {event.editor}", f"+{event.words_added} −{event.words_removed} words"]
        case events.DetectionRecorded():
            parts = [event.id, words(event.finding.verdict), event.finding.key]
        case events.ContentRescored():
            parts = [f"#{event.target}", words(event.finding.verdict), event.finding.key]
        case events.DetectionReviewed():
            parts = [f"#{event.target}", words(event.decision)]
        case events.EventCorrected():
            parts = [f"#{event.target}", *(f"{words(name)} {value}" for name, value in event.values.items())]
        case events.PolicySet():
            parts = [event.alpha and f"alpha {event.alpha:g}", event.min_tokens and f"over {event.min_tokens} tokens"]
        case _:
            parts = [event.target and f"#{event.target}", *(getattr(event, n, None) for n in ("key", "name", "role"))]
    return " · ".join(str(part) for part in (*parts, getattr(event, "reason", None)) if part)


def fields(event: events.Event) -> str:
    return msgspec.json.format(events.encode(event)).decode()


def pieces(text: str, evidence: Iterable[Evidence]) -> Iterator[tuple[str, str | None]]:
    """The whole text in order, each piece with the key that marks it, or None. Overlaps go to the first."""
    done = 0
    for span in sorted((span for each in evidence for span in each.spans), key=lambda span: span.start):
        if span.end > done:
            yield text[done : span.start], None
            yield text[max(done, span.start) : span.end], span.key
            done = span.end
    yield text[done:], None
