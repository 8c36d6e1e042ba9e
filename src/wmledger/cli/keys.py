"""`key ...` and `policy`."""

from contextlib import suppress
from typing import Any

import click
import msgspec

from wmledger.cli import options, output
from wmledger.cli.options import open_ledger
from wmledger.model.errors import NotFoundError
from wmledger.model.keys import Key
from wmledger.model.times import spell

_model = options.together(
    click.option(
        "--tokenizer",
        metavar="HUB_NAME_OR_FILE",
        help="The model's tokenizer; it is stored in the ledger.  [default: the deployment's]",
    ),
    click.option(
        "--device", type=click.Choice(["cpu", "cuda"]), help="Where transformers generates; its formats need it."
    ),
    click.option(
        "--vocab-size", type=int, metavar="N", help="For hf-greenlist.  [default: from the model's config.json]"
    ),
    click.option(
        "--sampling-table",
        type=options.PATH,
        metavar="FILE",
        help="For hf-synthid on CUDA: the processor's table, as a JSON list.",
    ),
)
_sample = options.together(
    click.option(
        "--sample",
        type=options.PATH,
        metavar="FILE",
        help="Real output of the key. If it shows no mark, nothing is recorded.",
    ),
    options.encoding,
)
_activation = options.together(options.valid_at("When the key becomes active; past or future."), options.as_json)
_SCHEMES = (
    "gumbel, greenlist, tournament, aligned, undetectable; uniform, uniform-seeded; "
    "vllm, sglang, trtllm, hf-greenlist, hf-synthid, sglang-synthid."
)


def _parameters(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise click.BadParameter("write NAME=VALUE, such as context_width=3")
        name = name.replace("-", "_")
        params[name] = value
        with suppress(msgspec.DecodeError):
            params[name] = msgspec.json.decode(value)
    return params


def _report(key: Key, as_json: bool) -> None:
    from wmledger.scoring.schemes import SCHEMES

    message = f"{key.key} ({key.scheme}) is active from {spell(key.active_from)}. Recorded at position {key.position}."
    output.done(key, as_json, message)
    if key.compromised_from:
        output.note(f"{key.key} is compromised from {spell(key.compromised_from)}: its secret is public or has leaked.")
    if notice := SCHEMES[key.scheme].notice:
        output.note(notice)


@click.group()
def key() -> None:
    """Create, import, rotate and end watermark keys.

    \b
    Example:
      wmledger key list
    """


@key.command()
@click.argument("deployment")
@click.option("--scheme", default="gumbel", show_default=True, help=_SCHEMES)
@_model
@click.option(
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parameters,
    help="A field of the scheme's config.",
)
@_activation
def create(as_json: bool, **arguments: Any) -> None:
    """Add a key with a fresh secret.

    \b
    Example:
      wmledger key create chat --scheme vllm --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct
    """
    _report(open_ledger().create_key(**arguments), as_json)


@key.command("import")
@click.argument("deployment")
@click.option("--scheme", required=True, help=_SCHEMES)
@click.option("--config", required=True, type=options.PATH, metavar="FILE", help="The engine's config, JSON or YAML.")
@_model
@_sample
@_activation
def import_(as_json: bool, sample: str | None, encoding: str, **arguments: Any) -> None:
    """Add a key that an engine already uses.

    \b
    Example:
      wmledger key import chat --scheme vllm --config watermark.json --tokenizer tokenizer.json \\
        --sample answers.jsonl --valid-at 2026-01-01
    """
    ledger = open_ledger()
    _report(ledger.import_key(**arguments, sample=ledger.read(sample, encoding=encoding) if sample else None), as_json)


@key.command()
@click.argument("deployment")
@click.option("--config", type=options.PATH, metavar="FILE", help="The new key's config.  [default: a fresh secret]")
@click.option("--overlap", default="0", metavar="DURATION", help="How long the earlier keys stay active, such as 2h.")
@_sample
@_activation
def rotate(as_json: bool, sample: str | None, encoding: str, **arguments: Any) -> None:
    """Replace a deployment's keys with one of the same profile.

    \b
    Example:
      wmledger key rotate chat --overlap 2h
    """
    ledger = open_ledger()
    _report(ledger.rotate_key(**arguments, sample=ledger.read(sample, encoding=encoding) if sample else None), as_json)


@key.command()
@click.argument("key")
@click.option("--reason", help="Why.")
@options.valid_at("When it stops marking; past or future.")
@options.as_json
def retire(as_json: bool, **arguments: Any) -> None:
    """Stop a key from marking. It still detects.

    \b
    Example:
      wmledger key retire chat/1 --valid-at 2026-09-15
    """
    event = open_ledger().retire_key(**arguments)
    output.done(
        event, as_json, f"{event.key} is retired from {spell(event.valid_at)}. Recorded at position {event.position}."
    )


@key.command()
@click.argument("key")
@options.reason
@options.valid_at("When it leaked, which is usually in the past.")
@options.as_json
def compromise(as_json: bool, **arguments: Any) -> None:
    """Record a leak. From then on the key's mark proves nothing.

    \b
    Example:
      wmledger key compromise chat/1 --valid-at 2026-03-10 --reason "found in a public repository"
    """
    ledger = open_ledger()
    event = ledger.compromise_key(**arguments)
    output.done(
        event,
        as_json,
        f"{event.key} is compromised from {spell(event.valid_at)}. Recorded at position {event.position}.\n"
        f"`wmledger changes --since @{event.position - 1}` lists the verdicts that this alters.",
    )
    if all(each.state != "active" for each in ledger.keys(event.deployment)):
        output.note(f"{event.deployment} now has no active key: run `wmledger key rotate {event.deployment}`.")


@key.command()
@click.argument("key")
@click.option("--reason", help="Why.")
@options.valid_at("The date on the event. The effect is immediate.")
@options.yes
@options.as_json
def destroy(key: str, yes: bool, as_json: bool, **arguments: Any) -> None:
    """Delete a key's secret for good.

    \b
    Example:
      wmledger key destroy chat/1 --reason "retention ended"
    """
    ledger = open_ledger()
    if all(getattr(each, "key", None) != key for each in ledger.log(types=["KeyCreated", "KeyRotated"])):
        raise NotFoundError(f"no key is named {key!r}")
    options.confirm(
        f"Without {output.plain(key)}, its text cannot be tested, nor detections that used it replayed.", yes
    )
    event = ledger.destroy_key(key, **arguments)
    output.done(
        event, as_json, f"{key} is destroyed. Recorded at position {event.position}. Older backups still hold it."
    )


@key.command()
@click.argument("key")
@click.option(
    "--out", "--output", "-o", type=options.PATH, metavar="FILE", help="A new file.  [default: DEPLOYMENT-N.json]"
)
@options.valid_at("The date on the event.")
@options.as_json
def export(key: str, out: str | None, valid_at: str | None, as_json: bool) -> None:
    """Write the engine's config, secret included, to a private file.

    \b
    Example:
      wmledger key export chat/2 --out watermark.json
    """
    if out == "-":
        raise click.BadParameter("a secret is written only to a private file", param_hint="--out")
    path = out or f"{key.replace('/', '-')}.json"
    ledger = open_ledger()
    event = ledger.export_key(key, path, valid_at=valid_at)
    for each in ledger.keys(event.deployment):
        if each.key == key and each.state in ("retired", "compromised"):
            output.note(f"{key} is {each.state}: no engine should mark with it.")
    output.done(
        event, as_json, f"Wrote the secret config of {key} to {path}. Recorded at position {event.position}.", path=path
    )


@key.command("list")
@click.argument("deployment", required=False)
@options.as_of
@options.listing
def list_(deployment: str | None, valid_at: str | None, known_at: str | None, **style: Any) -> None:
    """Show the keys as of any point in time.

    \b
    Example:
      wmledger key list --valid-at 2026-03-03 --known-at 2026-04-01
    """
    keys = open_ledger().keys(deployment, valid_at=valid_at, known_at=known_at)
    columns = output.columns(
        key="key",
        scheme="scheme",
        state="state",
        active="active_from",
        retired="retired_from",
        compromised="compromised_from",
    )
    output.show_listing(keys.point, keys, Key, columns, "No keys.", **style)


@click.command()
@click.option("--alpha", type=float, help="Set the false-positive rate allowed for one question.")
@click.option("--min-tokens", type=int, metavar="N", help="Set the length above which `coverage` counts an output.")
@click.option("--reason", help="Why it is set.")
@options.valid_at("When the new policy starts, or the time to show it for.")
@options.known_at
@options.as_json
def policy(valid_at: str | None, known_at: str | None, as_json: bool, **settings: Any) -> None:
    """Show or set the dated policy.

    \b
    Example:
      wmledger policy --alpha 0.0001 --valid-at 2026-07-01
    """
    if all(value is None for value in settings.values()):
        ledger = open_ledger()
        point = ledger.point(valid_at, known_at)
        found = ledger.policy(valid_at=point.valid_at, known_at=point.known_position)
        message = f"alpha {found.alpha:g}, min-tokens {found.min_tokens}. {output.spell_point(point)}"
        output.done(found, as_json, message, known_position=point.known_position)
    elif known_at:
        raise click.UsageError("--known-at is for showing the policy; only the ledger sets when something is known")
    else:
        event = open_ledger().set_policy(**settings, valid_at=valid_at)
        output.done(
            event, as_json, f"The policy is set from {spell(event.valid_at)}. Recorded at position {event.position}."
        )
