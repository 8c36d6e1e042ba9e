"""`token ...`, `master-key rotate` and `signing-key rotate`."""

import click

from wmledger.cli import options, output
from wmledger.cli.options import open_ledger
from wmledger.model.events import ROLES, Role
from wmledger.model.times import spell


@click.group()
def token() -> None:
    """Manage bearer tokens for the HTTP service.

    \b
    Example:
      wmledger token list
    """


@token.command()
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(ROLES), help="What the token may do.")
@options.as_json
def create(name: str, role: Role, as_json: bool) -> None:
    """Print a new token, once. Its name is the actor on its events.

    \b
    Example:
      wmledger token create fleet-eu --role recorder
    """
    made = open_ledger().create_token(name, role)
    output.done(made, as_json, made.token or "")
    if not as_json:
        output.note(f"Recorded at position {made.position}. Only a hash is kept, so store the token now.")


@token.command()
@click.argument("name")
@options.as_json
def revoke(name: str, as_json: bool) -> None:
    """End a token, at once and on every replica.

    \b
    Example:
      wmledger token revoke fleet-eu
    """
    event = open_ledger().revoke_token(name)
    output.done(event, as_json, f"{name} is revoked. Recorded at position {event.position}.")


@token.command("list")
@options.as_json
def list_(as_json: bool) -> None:
    """Show the tokens in force.

    \b
    Example:
      wmledger token list
    """
    tokens = open_ledger().tokens()
    if as_json:
        for each in tokens:
            output.print_json({"position": each.position, "name": each.name, "role": each.role})
    elif tokens:
        output.table(["name", "role", "position"], [[each.name, each.role, each.position] for each in tokens])
    else:
        output.say("No tokens.")


@click.group()
def master_key() -> None:
    """Rotate the key that seals secrets and content.

    \b
    Example:
      wmledger master-key rotate
    """


@master_key.command("rotate")
@options.as_json
def rotate_master_key(as_json: bool) -> None:
    """Add a key to the master key file, and seal every secret under it.

    \b
    Example:
      wmledger master-key rotate
    """
    ledger = open_ledger()
    event = ledger.rotate_master_key()
    advice = f"Back up {ledger.status().master_key_file} again, and copy it to every replica and worker."
    output.done(event, as_json, f"The master key is rotated. Recorded at position {event.position}.\n{advice}")


@click.group()
def signing_key() -> None:
    """Rotate the key that signs checkpoints.

    \b
    Example:
      wmledger signing-key rotate
    """


@signing_key.command("rotate")
@click.option("--overlap", default="30d", show_default=True, metavar="DURATION", help="How long the old key signs too.")
@options.as_json
def rotate_signing_key(overlap: str, as_json: bool) -> None:
    """Sign with a new key, which the old one endorses.

    \b
    Example:
      wmledger signing-key rotate --overlap 7d
    """
    event = open_ledger().rotate_signing_key(overlap=overlap)
    message = f"The old key signs too until {spell(event.cosign_until)}. Recorded at position {event.position}."
    output.done(event, as_json, f"The verifier key is now {event.verifier_key}\n{message}")
