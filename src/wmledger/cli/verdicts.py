"""`verdicts` and `changes`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

import click

from wmledger.cli import options, output
from wmledger.cli.options import open_ledger
from wmledger.model.findings import Verdict
from wmledger.model.results import VerdictRow

after = click.option(
    "--after", type=click.IntRange(0, 2**62), default=0, metavar="POSITION", help="Start after this position."
)
newest_first = click.option("--newest-first", is_flag=True, help="Start from the end of the log.")


def _remark(row: VerdictRow) -> str:
    remarks = (row.needs_replay and "needs replay", row.review and f"reviewed: {row.review.decision}")
    return ", ".join(remark for remark in remarks if isinstance(remark, str))


@click.command()
@click.option("--verdict", type=click.Choice(get_args(Verdict)), help="Only this verdict.")
@options.valid_from
@options.as_of
@after
@newest_first
@options.listing
def verdicts(as_json: bool, as_csv: bool, limit: int | None, **arguments: Any) -> None:
    """List detections, with their verdicts as known at any time.

    \b
    Example:
      wmledger verdicts --valid-at 2026-05-31 --known-at 2026-05-31
    """
    rows = open_ledger().verdicts(**arguments)
    columns = {
        **output.columns("position", "id", valid="valid_at", verdict="verdict"),
        "was": lambda row: row.original_verdict * (row.original_verdict != row.verdict),
        "key": lambda row: row.key,
        "p": lambda row: output.p_value(row.log10_p),
        "note": _remark,
    }
    output.show_listing(
        rows.point, rows, VerdictRow, columns, "No detections.", as_json=as_json, as_csv=as_csv, limit=limit
    )


@click.command()
@click.option(
    "--since", required=True, metavar="TIME|@N", help="The earlier knowledge; a date alone is the start of that day."
)
@options.as_of
@after
@options.listing
def changes(as_json: bool, as_csv: bool, limit: int | None, **arguments: Any) -> None:
    """List the verdicts that later knowledge has altered.

    \b
    Example:
      wmledger changes --since 2026-06-01
    """
    listing, counts = open_ledger().changes(**arguments), Counter[str]()

    def counted() -> Iterator[VerdictRow]:
        for row in listing:
            counts.update(changed=row.retracted or row.verdict != row.previous_verdict, doubtful=row.needs_replay)
            yield row

    columns = {
        **output.columns("position", "id", valid="valid_at", was="previous_verdict"),
        "now": lambda row: "retracted" if row.retracted else row.verdict,
        "key": lambda row: row.key,
        "needs replay": lambda row: row.replay_reason,
    }
    rows = counted()
    output.show_listing(
        listing.point, rows, VerdictRow, columns, "No changes.", as_json=as_json, as_csv=as_csv, limit=limit
    )
    for _ in rows:
        pass
    advice = f"; {counts['doubtful']:,} can only be settled by `wmledger replay --known-at now --record`" * bool(
        counts["doubtful"]
    )
    if counts:
        (output.note if as_json or as_csv else output.say)(
            f"{output.count(counts['changed'], 'verdict')} changed{advice}."
        )
