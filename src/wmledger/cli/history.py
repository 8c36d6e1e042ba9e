"""`log`, `show`, `lineage`, `correct` and `retract`."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import click
import msgspec

from wmledger.cli import options, output
from wmledger.cli.describe import describe_match, print_diff, summary
from wmledger.cli.options import open_ledger
from wmledger.cli.verdicts import after, newest_first
from wmledger.model.events import DetectionRecorded, Event
from wmledger.model.results import Lineage, Shown

SHOWN_CHARACTERS = 4000
_CONTENT_STATES = {"not_retained": "not kept", "erased": "erased", "sealed": "sealed; reading it needs the master key"}


@click.command()
@click.option(
    "--type", "types", multiple=True, metavar="TYPE", help="A type or its beginning, such as KeyRotated or key."
)
@click.option("--deployment", help="Only this deployment's events.")
@options.valid_from
@click.option("--valid-at", "--valid-to", metavar="TIME", help="The end of the period.  [default: none]")
@click.option("--recorded-from", metavar="TIME", help="Only events recorded from then on.")
@click.option("--known-at", "--recorded-to", metavar="TIME|@N", help="Only events recorded by then.")
@after
@newest_first
@options.listing
def log(as_json: bool, as_csv: bool, limit: int | None, **arguments: Any) -> None:
    """List events, by either date, type or deployment.

    They are shown as they were stored, and selected by their corrected dates.

    \b
    Example:
      wmledger log --type key --recorded-from 2026-06-01
    """
    ledger = open_ledger()
    rows = ledger.log(**arguments)

    @cache
    def amended() -> dict[int | None, str]:
        found = ledger.log(types=["EventCorrected", "EventRetracted"], known_at=rows.point.known_position)
        return {each.target: f" (amended by {each.position})" for each in found}

    columns = {
        **output.columns("position", "type"),
        "valid": lambda event: event.valid_at.date(),
        "recorded": lambda event: event.recorded_at.date(),
        "summary": lambda event: summary(event) + amended().get(event.position, ""),
    }
    output.show_listing(
        rows.point,
        rows,
        Event,
        columns,
        "No events.",
        as_json=as_json,
        as_csv=as_csv,
        limit=limit,
        csv_row=lambda event: {**msgspec.to_builtins(event), "summary": summary(event)},
        csv_extra=("type", "summary"),
    )


def _print_shown(shown: Shown) -> None:
    event, row = shown.standing or shown.event, shown.verdict
    lines: dict[str, object] = {
        "position": str(event.position),
        "type": event.type + " (retracted)" * (shown.standing is None),
        "valid at": event.valid_at,
        "recorded at": event.recorded_at,
        "actor": event.actor,
        "deployment": event.deployment,
        "says": summary(shown.event),
        "corrected to": summary(event) if summary(event) != summary(shown.event) else None,
        "first dated": shown.event.valid_at if shown.event.valid_at != event.valid_at else None,
        "profile": ", ".join(f"{name} {value}" for name, value in getattr(event, "params", {}).items()),
        "tokenizer": (tokenizer := getattr(event, "tokenizer", None)) and f"{tokenizer.name} ({tokenizer.digest[:12]})",
    }
    if row and isinstance(event, DetectionRecorded):
        finding = event.finding
        lines |= {
            "verdict": f"{row.verdict}, as known at @{shown.known_position}",
            "needs replay": row.replay_reason,
            "watermark": f"{row.key or 'none found'}, p {output.p_value(row.log10_p)}",
            "record": describe_match(row.match),
            "pinned": f"@{finding.known_position}, scorer {finding.scorer}, alpha {finding.alpha:g}",
            "tests": finding.tests,
        }
    lines |= {f"event {each.position}": f"{each.type} by {each.actor}: {summary(each)}" for each in shown.related}
    output.fields({**lines, "content": _CONTENT_STATES.get(shown.content_state or "")})
    if shown.diff and any(change.op != "same" for change in shown.diff):
        output.say("\nWords changed:")
        print_diff(shown.diff)
    if shown.content:
        text = shown.content.text or " ".join(map(repr, shown.content.values or shown.content.token_ids or ()))
        output.say(
            f"\n{output.plain(text[:SHOWN_CHARACTERS], lines=True)}"
            + " ... (--json gives all)" * (len(text) > SHOWN_CHARACTERS)
        )


@click.command()
@click.argument("position", type=options.POSITION)
@options.as_of
@options.as_json
def show(as_json: bool, **arguments: Any) -> None:
    """Show one event, with its verdict, content and diff.

    \b
    Example:
      wmledger show 31 --known-at @40
    """
    shown = open_ledger().show(**arguments)
    if as_json:
        output.print_json(shown, position=shown.event.position, type=shown.event.type)
    else:
        _print_shown(shown)


def _drawn(tree: Lineage, first: str = "", rest: str = "") -> Iterator[str]:
    event = tree.event
    kind = event.type.removesuffix("Recorded").lower()
    said = ", ".join(filter(None, (event.id, tree.verdict))) if isinstance(event, DetectionRecorded) else summary(event)
    yield f"{first}{event.position} {kind}, {event.valid_at.date()}: {output.plain(said)}"
    for child in tree.children:
        last = child is tree.children[-1]
        yield from _drawn(child, rest + ("`-- " if last else "|-- "), rest + ("    " if last else "|   "))


@click.command()
@click.argument("position", type=options.POSITION)
@options.as_of
@options.as_json
def lineage(position: int, valid_at: str | None, known_at: str | None, as_json: bool) -> None:
    """Draw a generation's tree of edits and detections.

    \b
    Example:
      wmledger lineage 12
    """
    ledger = open_ledger()
    point = ledger.point(valid_at, known_at)
    tree = ledger.lineage(position, valid_at=point.valid_at, known_at=point.known_position)
    if as_json:
        output.print_json(tree, position=tree.event.position, known_position=point.known_position)
    else:
        output.say("\n".join([*_drawn(tree), click.style(output.spell_point(point), dim=True)]))


@click.command()
@click.argument("position", type=options.POSITION)
@options.reason
@click.option("--valid-at", metavar="TIME", help="The event's new date.")
@click.option("--new-reason", help="The event's new reason.")
@click.option("--key", help="The key that a retirement or compromise was really about.")
@click.option("--deployment", help="A generation's deployment.")
@click.option("--model", help="A generation's model.")
@click.option("--exempt", help="A generation's reason for exemption; '' for none.")
@click.option("--editor", help="An edit's editor.")
@options.as_json
def correct(
    position: int, reason: str, valid_at: str | None, new_reason: str | None, as_json: bool, **values: str | None
) -> None:
    """Give an earlier event a new date, attribution or reason.

    The event stays in the log, and answers as known before now do not change.

    \b
    Example:
      wmledger correct 40 --valid-at 2026-03-02 --reason "the commit is older than we thought"
    """
    given = {name: value or None for name, value in values.items() if value is not None}
    event = open_ledger().correct(position, reason, valid_at=valid_at, new_reason=new_reason, **given)
    output.done(event, as_json, f"Event {position} is corrected. Recorded at position {event.position}.")


@click.command()
@click.argument("position", type=options.POSITION)
@options.reason
@options.valid_at("The date on the retraction. It applies to every date asked about.")
@options.as_json
def retract(as_json: bool, **arguments: Any) -> None:
    """Say that an earlier event never was so.

    \b
    Example:
      wmledger retract 40 --reason "it was a test key that leaked"
    """
    event = open_ledger().retract(**arguments)
    output.done(event, as_json, f"Event {event.target} is retracted. Recorded at position {event.position}.")
