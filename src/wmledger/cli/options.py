"""Options that many commands share, and the ledger that they name."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from wmledger.cli.output import note, progress

if TYPE_CHECKING:
    from wmledger.ledger import Ledger
    from wmledger.ledger.staging import OnBadRow

F = TypeVar("F", bound=Callable[..., Any])
POSITION = click.IntRange(1, 2**62)
PATH = click.Path(allow_dash=True, readable=False)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def valid_at(meaning: str) -> Callable[[F], F]:
    return click.option("--valid-at", metavar="TIME", help=f"{meaning}  [default: now]")


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
known_at = click.option("--known-at", metavar="TIME|@N", help="Use only what was recorded by then.  [default: now]")
valid_from = click.option("--valid-from", "--from", metavar="TIME", help="The start of the period.")
as_of = together(valid_at("Answer for this time; a date alone is the end of that day."), known_at)
listing = together(
    as_json,
    click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet."),
    click.option("--limit", type=click.IntRange(0, 10**9), metavar="N", help="Print at most N rows."),
)
encoding = click.option(
    "--encoding",
    default="utf-8-sig",
    metavar="NAME",
    help="Of the input files, such as utf-16 or cp1252.  [default: UTF-8]",
)
skip_bad_rows = click.option("--skip-bad-rows", is_flag=True, help="Name bad rows and go on without them.")
cluster = click.option("--cluster", metavar="ADDRESS", help="Score on the workers of this Dask scheduler.")
reason = click.option("--reason", required=True, help="Why. It is kept in the log for good.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def location() -> str | None:
    named: str | None = click.get_current_context().find_root().params.get("ledger")
    return named


def ledger_options() -> dict[str, Any]:
    context = click.get_current_context()
    return {"actor": context.find_root().params.get("actor"), "progress": context.with_resource(progress())}


def open_ledger() -> "Ledger":
    """The ledger that the command line names; it is closed when the command ends."""
    from wmledger.ledger import Ledger

    return click.get_current_context().with_resource(Ledger(location(), **ledger_options()))


def on_bad_row(skip: bool) -> "OnBadRow":
    return (lambda row: note(f"Skipped {row}")) if skip else None


def confirm(question: str, yes: bool) -> None:
    if not yes:
        click.confirm(f"{question} This cannot be undone. Go on?", abort=True, err=True)
