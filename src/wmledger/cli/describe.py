"""Events, matches, passages and diffs in words for people."""

import shutil
from collections.abc import Sequence

import click

from wmledger.cli.output import count, p_value, plain, say
from wmledger.model import events
from wmledger.model.findings import Change, Finding, Match, Span

CONTEXT = 40
"""Characters shown on each side of a marked passage or a changed word."""


def _mark(finding: Finding) -> str:
    return f"marked by {finding.key} (p {p_value(finding.log10_p)})" if finding.key else "no mark found"


def summary(event: events.Event) -> str:
    """What an event says, beyond its type."""
    match event:
        case events.KeyCreated():
            return f"{event.key} ({event.scheme})"
        case events.GenerationRecorded():
            return ", ".join(filter(None, (event.id, _mark(event.finding), event.exempt and f"exempt: {event.exempt}")))
        case events.EditRecorded():
            change = f"+{event.words_added} -{event.words_removed} words"
            return f"of {event.target} by {event.editor}, {change}, {_mark(event.finding)}"
        case events.DetectionRecorded() | events.ContentRescored():
            name = event.id if isinstance(event, events.Scored) else f"of {event.target}"
            return ", ".join(filter(None, (name, event.finding.verdict, event.finding.key)))
        case events.EventCorrected():
            values = ", ".join(f"{name} {value}" for name, value in event.values.items())
            return f"{event.target}: {values}: {event.reason}"
        case events.FalsePositivesMeasured():
            return f"{event.key}: {event.flagged:,} of {event.items:,} at alpha {event.alpha:g}"
    named = [f"{name} {value}" for name in ("alpha", "min_tokens") if (value := getattr(event, name, None)) is not None]
    named += [
        str(value) for name in ("target", "key", "name", "role", "decision") if (value := getattr(event, name, None))
    ]
    return ": ".join(filter(None, (", ".join(named), getattr(event, "reason", None))))


def describe_match(match: Match | None) -> str:
    if match is None:
        return "no recorded generation matches"
    origin = f"generation {match.generation}"
    if match.editors:
        origin = f"edit {match.position} of {origin}, by {' then '.join(match.editors)}"
    changes = f"{count(match.changed_words, 'word')} changed" if match.changed_words else "no word changed"
    share = f", {match.record_coverage:.0%} of the record is in it" * (match.record_coverage < 0.9)
    return f"{origin}: {match.coverage:.0%} of this is ours{share}; {changes}"


def _shortened(text: str, before: int, after: int) -> str:
    text = " ".join(f"<{text}>".split())[1:-1]
    if len(text) <= before + after + 20:
        return plain(text)
    head, tail = text[:before], text[len(text) - after :]
    return plain(f"{head.rpartition(' ')[0] or head} ... {tail.partition(' ')[2] or tail}")


def _indented(styled: str) -> None:
    """Wrapped at spaces only; colour codes take up no room."""
    lines, width = [""], min(100, shutil.get_terminal_size().columns) - 5
    for word in styled.strip().split(" "):
        if lines[-1] and len(click.unstyle(lines[-1] + word)) > width:
            lines.append("")
        lines[-1] += f"{word} "
    say("\n".join(f"    {line.rstrip()}" for line in lines))


def print_passages(text: str, spans: Sequence[Span]) -> None:
    for span in spans:
        passage = click.style(_shortened(text[span.start : span.end], 160, 160), bg="yellow", fg="black")
        before, after = text[max(0, span.start - CONTEXT) : span.start], text[span.end : span.end + CONTEXT]
        say(f"  passage    characters {span.start:,} to {span.end:,}, {span.key}")
        _indented(f"{_shortened(before, CONTEXT, 0)}>>{passage}<<{_shortened(after, CONTEXT, 0)}")


def print_diff(diff: Sequence[Change]) -> None:
    parts = []
    for i, change in enumerate(diff):
        if change.op == "same":
            parts.append(_shortened(change.text, CONTEXT * (i > 0), CONTEXT * (i < len(diff) - 1)))
        elif change.op == "removed":
            parts.append(click.style(f"[-{_shortened(change.text, 100, 100)}-]", fg="red"))
        else:
            parts.append(click.style(f"{{+{_shortened(change.text, 100, 100)}+}}", fg="green"))
    _indented("".join(parts))
