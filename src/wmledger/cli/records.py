"""`generate`, `record`, `edit` and `coverage`."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import click

from wmledger.cli import options, output
from wmledger.cli.describe import summary
from wmledger.cli.options import open_ledger
from wmledger.model.content import BadRow, Item
from wmledger.model.errors import InputError
from wmledger.model.results import Coverage


def only_item(rows: Iterator[Item | BadRow], path: str) -> Item:
    found = list(islice(rows, 2))
    if len(found) != 1:
        raise InputError(f"{path} must hold exactly one text or series")
    if isinstance(found[0], BadRow):
        raise InputError(str(found[0]))
    return found[0]


@click.command()
@click.argument("deployment")
@click.option("--model", metavar="HUB_NAME_OR_FOLDER", help="The language model (needs the extra `generate`).")
@click.option("--prompt", "prompts", multiple=True, help="May be given several times. It is never stored.")
@click.option("--length", type=int, metavar="N", help="Draw a series of N values instead of text.")
@click.option("--count", type=click.IntRange(1, 1_000_000), default=1, metavar="N", help="Outputs for each prompt.")
@click.option("--max-tokens", "--max-new-tokens", type=int, default=200, show_default=True, help="The longest answer.")
@click.option("--min-tokens", type=int, default=0, help="The shortest answer.")
@click.option(
    "--temperature", type=float, default=0.7, show_default=True, help="Applied before the mark, as are the next two."
)
@click.option("--top-k", type=int, default=50, show_default=True, help="0 keeps all tokens.")
@click.option("--top-p", type=float, default=1.0, show_default=True, help="1 keeps all tokens.")
@click.option("--seed", type=click.IntRange(0, 2**63), metavar="N", help="For the unkeyed draws.")
@options.valid_at("When the output was made; it picks the key.")
@options.as_json
def generate(
    deployment: str,
    model: str | None,
    prompts: tuple[str, ...],
    length: int | None,
    count: int,
    seed: int | None,
    valid_at: str | None,
    as_json: bool,
    **sampling: Any,
) -> None:
    """Make and record marked text, or a marked series.

    \b
    Examples:
      wmledger generate chat --model HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Describe a harbour."
      wmledger generate draws --length 100 --count 5 --json
    """
    if length is not None and not model and not prompts:
        made = open_ledger().generate_series(deployment, length, count, seed=seed, valid_at=valid_at)
    elif length is None and model and prompts:
        asked = [prompt for prompt in prompts for _ in range(count)]
        made = open_ledger().generate(deployment, model, asked, seed=seed, valid_at=valid_at, **sampling)
    else:
        raise click.UsageError("give --model and --prompt for text, or --length for a series")
    for each in made:
        output.done(each, as_json, each.text if each.text is not None else " ".join(map(repr, each.values or ())))
        if not as_json:
            faint = "" if each.mark_shows else " It is too short or predictable for the mark to show."
            output.note(f"Marked with {each.key}. Recorded at position {each.position}.{faint}")


@click.command()
@click.argument("deployment")
@click.argument("files", nargs=-1, required=True, type=options.PATH, metavar="FILE...")
@options.valid_at("The date of rows that have none.")
@options.encoding
@options.skip_bad_rows
@options.as_json
def record(
    deployment: str, files: tuple[str, ...], valid_at: str | None, encoding: str, skip_bad_rows: bool, as_json: bool
) -> None:
    """Import outputs from logs, and see which key marked each.

    Takes JSONL, CSV, text files, folders and engine logs, gzipped or not; - is stdin. Rows that are
    already recorded are left alone, so an interrupted import resumes when it is run again.

    \b
    Example:
      wmledger record chat logs/2026-03-*.jsonl.gz
    """
    ledger, keys, wrong, notes = open_ledger(), Counter[str | None](), Counter[str | None](), Counter[str]()
    first = last = 0
    rows = ledger.read(*files, encoding=encoding)
    for row in ledger.record_stream(deployment, rows, valid_at=valid_at, on_bad_row=options.on_bad_row(skip_bad_rows)):
        if as_json:
            output.print_json(row)
        if not row.new:
            notes["already there, but retracted" if row.retracted else "already there"] += 1
            continue
        keys[row.key] += 1
        wrong[row.key] += row.wrong_key
        first, last = first or row.position, row.position
        if row.undated and not valid_at:
            notes["dated now, having no valid_at"] += 1
    report = output.note if as_json else output.say
    place = f" at position {first}" if first == last else f" at positions {first} to {last}"
    report(f"Recorded {output.count(keys.total(), 'generation')}{place * bool(first)}.")
    for key, number in keys.most_common():
        late = f"; {wrong[key]:,} of them when it should not have been active" * bool(wrong[key])
        report(f"  {number:,} marked by {key}{late}" if key else f"  {number:,} with no mark found")
    for remark, number in notes.items():
        report(f"  {number:,} {remark}")


@click.command()
@click.argument("position", type=options.POSITION)
@click.argument("file", type=options.PATH)
@click.option("--editor", "--by", metavar="NAME", help="Who or what made the edit.  [default: the actor]")
@click.option("--reason", help="Why.")
@options.valid_at("When the edit was made.")
@options.encoding
@options.as_json
def edit(position: int, file: str, encoding: str, as_json: bool, **arguments: Any) -> None:
    """Record a new version of a generation, or of an edit.

    \b
    Example:
      wmledger edit 12 published.txt --editor copy-desk
    """
    ledger = open_ledger()
    event = ledger.edit(position, only_item(ledger.read(file, encoding=encoding), file), **arguments)
    message = f"Edit {summary(event)}. Recorded at position {event.position}."
    output.done(event, as_json, message, key=event.finding.key, log10_p=event.finding.log10_p)


@click.command()
@click.argument("deployment", required=False)
@click.option(
    "--by", type=click.Choice(["day", "month"]), default="day", show_default=True, help="The length of a row."
)
@options.valid_from
@options.as_of
@options.listing
def coverage(as_json: bool, as_csv: bool, limit: int | None, **arguments: Any) -> None:
    """Is production really marking, and with the right key?

    Counts the outputs that are longer than the policy's length.

    \b
    Example:
      wmledger coverage chat --by month --valid-from 2026-01-01
    """
    rows = open_ledger().coverage(**arguments)
    columns = {
        **output.columns("deployment", "period", "marked", "exempt", "unmarked", "wrong_key"),
        "short": lambda row: row.short or None,
        "diagnosis": lambda row: row.diagnosis + _examples([*row.wrong_key_positions, *row.unmarked_positions]),
    }
    output.show_listing(
        rows.point, rows, Coverage, columns, "No generations.", as_json=as_json, as_csv=as_csv, limit=limit
    )


def _examples(positions: list[int]) -> str:
    return f" (see {', '.join(map(str, positions[:3]))})" if positions else ""
