"""`checkpoint`, `verify`, `receipt` and `verify-receipt`."""

import textwrap
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from wmledger.cli import options, output
from wmledger.cli.options import open_ledger
from wmledger.cli.records import only_item
from wmledger.intake.configs import read_small
from wmledger.model.times import spell


@click.command()
@options.as_json
def checkpoint(as_json: bool) -> None:
    """Print the latest signed checkpoint, to keep elsewhere.

    \b
    Example:
      wmledger checkpoint > 2026-06-30.checkpoint
    """
    from wmledger.integrity.notes import peek_checkpoint

    note = open_ledger().checkpoint()
    if as_json:
        output.print_json({"position": peek_checkpoint(note).size, "checkpoint": note})
    else:
        output.write(note.encode())


@click.command()
@click.option(
    "--checkpoint", type=options.PATH, metavar="FILE", help="Also prove that today's log extends this checkpoint."
)
@click.option("--verifier-key", metavar="KEY", help="Also require that this key is one of the log's.")
@options.as_json
def verify(checkpoint: str | None, verifier_key: str | None, as_json: bool) -> None:
    """Check the whole ledger, and name the first bad position.

    \b
    Example:
      wmledger verify --checkpoint 2026-06-30.checkpoint
    """
    note = read_small(checkpoint, 1 << 20).decode(errors="replace") if checkpoint else None
    result = open_ledger().verify(checkpoint=note, verifier_key=verifier_key)
    lines = [
        f"The ledger is intact: {output.count(result.position, 'event')}, root {result.root[:16]}.",
        f"Checked: {', '.join(result.checked)}.",
    ]
    if result.skipped:
        lines.append(f"Skipped, for want of the master key: {', '.join(result.skipped)}.")
    output.done(result, as_json, "\n".join(textwrap.fill(line, 80) for line in lines))


@click.command()
@click.argument("position", type=options.POSITION)
@click.option("--out", "--output", "-o", type=click.Path(), metavar="FILE", help="A new file.  [default: stdout]")
@options.as_json
def receipt(position: int, out: str | None, as_json: bool) -> None:
    """Make a small proof of one detection or generation.

    \b
    Example:
      wmledger receipt 31 > receipt.json
    """
    ledger = open_ledger()
    made, shown = ledger.receipt(position), ledger.show(position, content=False)
    data = msgspec.json.encode(made) + b"\n" if as_json else made.to_json()
    if out:
        with Path(out).open("xb") as file:
            file.write(data)
        output.note(f"Wrote the receipt for position {position} to {out}.")
    else:
        output.write(data)
    if made.salt is None:
        output.note(
            "The content is erased, or the master key is absent: no content can be checked against this receipt."
        )
    if shown.standing != shown.event or (shown.verdict and shown.verdict.verdict != shown.verdict.original_verdict):
        output.note(
            f"The receipt proves what was recorded then. `wmledger show {position}` has what has changed since."
        )


@click.command()
@click.argument("file", type=options.PATH)
@click.option("--verifier-key", required=True, metavar="KEY", help="The log's public key, as `status` shows it.")
@click.option("--content", type=options.PATH, metavar="FILE", help="Also check that the receipt is about this content.")
@options.encoding
@options.as_json
def verify_receipt(file: str, verifier_key: str, content: str | None, encoding: str, as_json: bool) -> None:
    """Check a receipt. Needs no ledger, secret or network.

    \b
    Example:
      wmledger verify-receipt receipt.json --verifier-key "$KEY" --content post.txt
    """
    from wmledger.intake.files import read_items
    from wmledger.integrity import receipts

    given = only_item(read_items([content], datetime.now(UTC), encoding=encoding), content).content if content else None
    found = receipts.verify_receipt(read_small(file, receipts.MAX_BYTES), verifier_key, given)
    outcome = ", ".join(filter(None, (found.verdict, found.key, f"scorer {found.scorer}")))
    output.done(
        found,
        as_json,
        f"The receipt is valid{', and is about this content' if given else '; no content was checked'}.\n"
        f"Position {found.position}, {found.type}: {outcome}.\n"
        f"Valid at {spell(found.valid_at)}, recorded at {spell(found.recorded_at)}.",
    )
