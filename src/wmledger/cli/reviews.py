"""`review`."""

from typing import Any

import click

from wmledger.cli import options, output
from wmledger.cli.options import open_ledger
from wmledger.model.events import DECISIONS
from wmledger.model.results import Doubt


@click.command()
@click.argument("position", type=options.POSITION, required=False)
@click.option("--decision", type=click.Choice(DECISIONS), help="Your decision on the detection at POSITION.")
@click.option("--reason", help="Why. It is kept in the log for good.")
@options.valid_at("When the decision was made, or the time to show the queue for.")
@options.known_at
@options.listing
def review(
    position: int | None, decision: Any, reason: str | None, valid_at: str | None, known_at: str | None, **style: Any
) -> None:
    """List doubtful detections, or record a decision on one.

    A decision is shown beside the machine's verdict, and never replaces it.

    \b
    Examples:
      wmledger review
      wmledger review 31 --decision not_ours --reason "posted by the account that leaked the key"
    """
    if position and decision and reason is not None and not known_at:
        event = open_ledger().review(position, decision, reason, valid_at=valid_at)
        output.done(
            event,
            style["as_json"],
            f"Detection {position} is reviewed as {decision}. Recorded at position {event.position}.",
        )
    elif position or decision or reason:
        raise click.UsageError("a decision takes POSITION, --decision and --reason")
    else:
        queue = open_ledger().review_queue(valid_at=valid_at, known_at=known_at)
        columns = {
            **output.columns(position="detection.position", id="detection.id", verdict="detection.verdict"),
            "p": lambda doubt: output.p_value(doubt.detection.log10_p),
            "why": lambda doubt: ", ".join(doubt.reasons),
        }
        output.show_listing(queue.point, queue, Doubt, columns, "Nothing to review.", **style)
