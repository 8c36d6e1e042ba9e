"""`detect` and `replay`."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from wmledger.cli import options, output
from wmledger.cli.describe import describe_match, print_diff, print_passages
from wmledger.cli.options import open_ledger
from wmledger.model.content import MAX_LABEL_CHARACTERS, BadRow, Item
from wmledger.model.results import Detection, Replayed

IN_FULL = 5
"""With more items than this, they are shown as a table."""
MEANINGS = {
    "matched": "we output this",
    "watermarked": "it carries our mark",
    "untrusted": "marked, but under a compromised key, so anyone could have made it",
    "inconclusive": "it could not be tested",
    "not_detected": "no evidence that it is ours, which is not proof that it is not",
}


def _named(row: Item | BadRow, folders: list[str]) -> Item | BadRow:
    """A row with no id is known by where it came from, less the folders above those that were named."""
    if isinstance(row, BadRow) or row.id is not None:
        return row
    inside = (row.source.removeprefix(folder) for folder in folders if row.source.startswith(folder))
    name = next(inside, row.source.rpartition(os.sep)[2])[-MAX_LABEL_CHARACTERS:]
    return replace(row, id=name.encode(errors="replace").decode())


def _print_in_full(item: Item, found: Detection) -> None:
    altered = found.match and (found.match.changed_words or found.match.coverage < 1)
    meaning = "we output its original" if altered else MEANINGS[found.verdict]
    output.say(f"{output.plain(found.id or '')}: {output.coloured(found.verdict)} ({meaning})")
    p = f"p {output.p_value(found.log10_p)} at alpha {found.alpha:g}"
    z = next((f", z {each.z:.1f}" for each in found.evidence if each.key == found.key), "")
    view = next(
        (f", in the {each.view} text" for each in found.evidence if each.key == found.key and each.view != "given"), ""
    )
    output.say(f"  watermark  {found.reason or (f'{found.key}, {p}{z}{view}' if found.key else f'none found, {p}')}")
    if found.untested:
        output.say(f"  untested   {', '.join(found.untested)} (destroyed)")
    output.say(f"  record     {output.plain(describe_match(found.match))}")
    if found.diff:
        print_diff(found.diff)
    text = item.content.text if item.content.token_ids is None else None
    if text:
        print_passages(text, [span for span in found.spans if span.end - span.start < len(text)])
    kept = f"Recorded at position {found.position}" if found.position else "Not recorded"
    output.say(
        click.style(f"  {kept}; valid at {output.cell(found.valid_at)}, known at @{found.known_position}.", dim=True)
    )


def _totals(counts: Counter[str], noun: str) -> str:
    parts = ", ".join(f"{number:,} {name}" for name, number in counts.most_common())
    return f"{output.count(counts.total(), noun)}{': ' * bool(counts)}{parts}."


@click.command()
@click.argument("files", nargs=-1, required=True, type=options.PATH, metavar="FILE...")
@click.option("--deployment", help="Test only this deployment's keys and records.")
@options.valid_at("When the content is independently known to have existed; never a date that it claims.")
@click.option("--dry-run", is_flag=True, help="Record nothing.")
@click.option("--known-at", metavar="TIME|@N", help="With --dry-run: use only what was recorded by then.")
@click.option(
    "--no-retain", "retain", is_flag=True, flag_value=False, default=True, help="Keep no copy of the content."
)
@click.option(
    "--weigh-with", metavar="MODEL", help="Weigh tokens by this language model's surprise; finds fainter marks."
)
@options.cluster
@options.encoding
@options.skip_bad_rows
@options.as_json
def detect(files: tuple[str, ...], encoding: str, skip_bad_rows: bool, as_json: bool, **arguments: Any) -> None:
    """Is this ours? Which key, which passage, which generation?

    A .jsonl or .csv file holds one item per row, a folder means the files in it, - is stdin, and any
    other file is one text.

    \b
    Example:
      wmledger detect post.txt --valid-at 2026-05-02
    """
    ledger, counts, first = open_ledger(), Counter[str](), list[tuple[Item, Detection]]()
    folders = [f"{Path(name)}{os.sep}".removeprefix(f".{os.sep}") for name in files if Path(name).is_dir()]
    rows = (_named(row, folders) for row in ledger.read(*files, encoding=encoding, to_detect=True))
    for item, found in ledger.detect_stream(rows, **arguments, on_bad_row=options.on_bad_row(skip_bad_rows)):
        counts[found.verdict] += 1
        if as_json:
            output.print_json(found)
        elif len(first) < output.TABLE_ROWS:
            first.append((item, found))
    if not counts:
        output.note("The input holds no items, so nothing was tested.")
    elif len(first) <= IN_FULL:
        for item, found in first:
            _print_in_full(item, found)
    else:
        output.table(
            ["position", "id", "verdict", "key", "p", "record"],
            [
                [d.position, d.id, d.verdict, d.key, output.p_value(d.log10_p), d.match and d.match.position]
                for _, d in first
            ],
        )
        more = f" The first {len(first)} are shown; --json gives all." * (counts.total() > len(first))
        output.say(f"{_totals(counts, 'item')} Known at @{first[0][1].known_position}.{more}")


@click.command()
@click.argument("positions", nargs=-1, type=options.POSITION, metavar="[POSITION]...")
@click.option(
    "--known-at", metavar="TIME|@N|now", help="Score with this knowledge.  [default: each one's own pinned point]"
)
@options.valid_at("Replay only what is dated by then.")
@click.option("--generations", is_flag=True, help="Replay generations and edits too.")
@click.option("--content", multiple=True, type=options.PATH, metavar="PATH", help="Supplies content that was not kept.")
@click.option(
    "--record", is_flag=True, help="With --known-at: append each result that changed or that needed a replay."
)
@options.cluster
@options.encoding
@options.as_json
def replay(
    positions: tuple[int, ...], content: tuple[str, ...], encoding: str, as_json: bool, **arguments: Any
) -> None:
    """Score detections again: as then, or with what is known now.

    Without --known-at, it exits 1 if any result is not what was recorded.

    \b
    Examples:
      wmledger replay
      wmledger replay --known-at now --record
    """
    ledger, counts, shown, recorded = open_ledger(), Counter[str](), list[Replayed](), 0
    for row in ledger.replay_stream(positions, content=ledger.read(*content, encoding=encoding), **arguments):
        counts[row.outcome] += 1
        recorded += row.recorded_position is not None
        if as_json:
            output.print_json(row)
        elif (positions or row.outcome != "same") and len(shown) < output.TABLE_ROWS:
            shown.append(row)
    if shown:
        columns = output.columns(
            "position", "outcome", was="original_verdict", now="verdict", key="key", reason="reason"
        )
        output.table(list(columns), [[column(row) for column in columns.values()] for row in shown])
    if not as_json:
        output.say(f"Replayed {_totals(counts, 'event')}{f' Recorded {recorded:,}.' * arguments['record']}")
    if counts["changed"] and arguments["known_at"] is None:
        raise click.ClickException(f"{output.count(counts['changed'], 'result')} did not come out as recorded")
