"""`init`, `status`, `erase`, `backup`, `restore`, `rebuild` and `upgrade`."""

import click

from wmledger.cli import options, output
from wmledger.cli.options import open_ledger
from wmledger.model.times import EPOCH


@click.command()
@options.as_json
def init(as_json: bool) -> None:
    """Create a ledger and its master key. One that exists is left alone.

    \b
    Example:
      wmledger --ledger postgresql://wm@db/ledger init
    """
    from wmledger.ledger import Ledger

    with Ledger.create(options.location(), exist_ok=True, **options.ledger_options()) as ledger:
        found = ledger.status()
    message = (
        f"The ledger is ready at {found.ledger}\nIts master key is {found.master_key_file}\n"
        "Back it up, apart from the ledger: without it no key or content can be read."
    )
    if found.position > 1:
        message = f"{found.ledger} already holds a ledger of {found.position:,} events; nothing was changed."
    output.done(found, as_json, message)


@click.command()
@options.as_json
def status(as_json: bool) -> None:
    """Show the ledger's position, active keys and verifier key.

    \b
    Example:
      wmledger status
    """
    found = open_ledger().status()
    if as_json:
        return output.print_json(found)
    output.fields(
        {
            "ledger": found.ledger,
            "position": str(found.position),
            "last event": found.recorded_at,
            "active keys": ", ".join(found.active_keys) or "none",
            "alpha": found.alpha,
            "master key": found.master_key_file
            + " (missing or wrong: audit queries only)" * (not found.has_master_key),
            "root": found.root,
            "verifier key": found.verifier_key,
        }
    )


@click.command()
@click.argument("positions", nargs=-1, type=options.POSITION, metavar="[POSITION]...")
@click.option("--before", metavar="TIME", help="All content dated before this.")
@click.option("--older-than", metavar="DURATION", help="All content older than this, such as 90d.")
@options.reason
@options.valid_at("The date on the events. The effect is immediate.")
@options.yes
@options.as_json
def erase(
    positions: tuple[int, ...],
    before: str | None,
    older_than: str | None,
    reason: str,
    valid_at: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Remove content and its copies for good. Proofs stay valid.

    \b
    Examples:
      wmledger erase 12 --reason "erasure request 2026-117"
      wmledger erase --older-than 365d --reason "retention rule" --yes
    """
    from wmledger.intake.dates import parse_duration

    if (before and older_than) or not (positions or before or older_than):
        raise click.UsageError("give positions, --before or --older-than")
    ledger = open_ledger()
    now = ledger.now()
    found = ledger.erasable(
        positions, before=now - min(parse_duration(older_than), now - EPOCH) if older_than else before
    )
    if found:
        copies = len(set(found) - set(positions)) if positions else 0
        listed = ", ".join(map(str, found[:50])) + f" and {len(found) - 50:,} more" * (len(found) > 50)
        output.note(f"To erase: {listed}{f' (edits and detections that hold a copy: {copies:,})' * bool(copies)}")
        options.confirm(f"This erases the content of {output.count(len(found), 'event')}.", yes)
    texts = [ledger.show(position).content for position in positions[:50]]
    erased = ledger.erase(found, reason=reason, valid_at=valid_at)
    for event in erased if as_json else ():
        output.print_json(event)
    if not as_json:
        output.say(
            f"Erased the content of {output.count(len(erased), 'event')}."
            + " Older backups still hold it." * bool(erased)
        )
    others = {each.match.position for each in ledger.detect_many(list(filter(None, texts)), dry_run=True) if each.match}
    if others:
        output.note(
            f"Much the same content is also recorded, and not erased, at: {', '.join(map(str, sorted(others)))}"
        )


@click.command()
@click.argument("file", type=click.Path())
@options.as_json
def backup(file: str, as_json: bool) -> None:
    """Write the whole ledger to a new file, while writers go on.

    \b
    Example:
      wmledger backup 2026-06-30.backup
    """
    position = open_ledger().backup(file)
    message = f"Wrote {output.count(position, 'event')} to {file}. Secrets stay sealed: back the master key up too."
    output.done({"position": position, "path": file}, as_json, message)


@click.command()
@click.argument("file", type=click.Path())
@options.as_json
def restore(file: str, as_json: bool) -> None:
    """Make a ledger from a backup. This also moves one to PostgreSQL.

    \b
    Example:
      wmledger --ledger postgresql://wm@db/ledger restore 2026-06-30.backup
    """
    from wmledger.ledger import Ledger

    with Ledger.restore(file, options.location(), **options.ledger_options()) as ledger:
        found = ledger.status()
    output.done(
        found,
        as_json,
        f"Restored and verified {output.count(found.position, 'event')} at {found.ledger}, root {found.root[:16]}.",
    )
    if not found.has_master_key:
        output.note(f"Sealed secrets and content were not checked: put the master key at {found.master_key_file}.")


@click.command()
@options.as_json
def rebuild(as_json: bool) -> None:
    """Make the projections again from the log.

    \b
    Example:
      wmledger rebuild
    """
    position = open_ledger().rebuild()
    output.done({"position": position}, as_json, f"Rebuilt the projections from {output.count(position, 'event')}.")


@click.command()
@options.as_json
def upgrade(as_json: bool) -> None:
    """Bring the ledger's schema up to this version's.

    \b
    Example:
      wmledger upgrade
    """
    from wmledger.ledger import Ledger

    before, after = Ledger.upgrade(options.location())
    message = (
        f"The schema is up to date ({after})." if before == after else f"Upgraded the schema from {before} to {after}."
    )
    output.done({"before": before, "after": after}, as_json, message)
