"""`demo`: the leaked-key story, told by running the real commands on a new ledger."""

import os
import shlex
import textwrap
from importlib import resources
from itertools import count
from pathlib import Path

import click

from wmledger.cli import options, output
from wmledger.model.errors import RefusedError

STORY = [
    (
        "In January, a vLLM fleet starts to mark its answers. In April, its key is rotated.",
        "key import chat --scheme vllm --config key-1.json --tokenizer tokenizer.json --valid-at 2026-01-05",
        "key rotate chat --config key-2.json --overlap 1d --valid-at 2026-04-01",
    ),
    (
        "Its logs are imported. One server missed the rotation, and one answer has no mark.",
        "record chat logs.jsonl",
        "coverage chat --by month",
    ),
    (
        "An analyst is shown three texts. The last was re-wrapped, pasted and altered.",
        "detect february.txt --valid-at 2026-02-20",
        "detect forged.txt --valid-at 2026-05-02",
        "detect pasted.txt --valid-at 2026-05-12",
    ),
    (
        "In June, we learn that the first key leaked in March. One back-dated event says so.",
        "key compromise chat/1 --valid-at 2026-03-10 --reason 'found in a public repository'",
        "changes --since @{before_leak}",
    ),
    (
        "An auditor asks what was true in May, and what we answered before we knew.",
        "key list --valid-at 2026-05-02",
        "verdicts --known-at @{before_leak}",
    ),
    (
        "Every answer reproduces, and an outsider can check one without the ledger.",
        "replay",
        "verify",
        "receipt {before_leak} --out receipt.json",
        "verify-receipt receipt.json --content pasted.txt --verifier-key {verifier_key}",
    ),
]


def _new_folder() -> Path:
    folder = next(path for n in count(1) if not (path := Path(f"wmledger-demo{f'-{n}' * (n > 1)}")).exists())
    folder.mkdir()
    for file in (resources.files("wmledger.cli") / "demo_data").iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    return folder


@click.command()
@click.pass_context
def demo(context: click.Context) -> None:
    """Tell the leaked-key story on a new ledger, to explore.

    \b
    Example:
      wmledger --ledger demo.db demo
    """
    from wmledger.ledger import Ledger

    named = options.location() or os.environ.get("WMLEDGER_URL") or "wmledger.db"
    try:
        ledger = context.with_resource(Ledger.create(named, **options.ledger_options()))
    except RefusedError as error:
        raise RefusedError(f"{error}; the demo needs a new one, as in `wmledger --ledger demo-2.db demo`") from None
    status, folder, main = ledger.status(), _new_folder(), context.find_root().command
    location = named if "://" in named and not named.startswith("sqlite") else status.ledger
    values = {"verifier_key": status.verifier_key}
    for narration, *commands in STORY:
        output.say(click.style(textwrap.fill(narration, 80, initial_indent="# ", subsequent_indent="# "), fg="cyan"))
        for command in commands:
            if command.startswith("key compromise"):
                values["before_leak"] = str(ledger.status().position)
            words = shlex.split(command.format(**values))
            output.say(click.style(_typed(words), bold=True))
            # The commands name their files as they are called inside the folder.
            files = [str(folder / word) if word.endswith((".json", ".jsonl", ".txt")) else word for word in words]
            main.main(["--ledger", location, "--actor", ledger.actor, *files], standalone_mode=False)
            output.say()
    flag = f" --ledger {shlex.quote(status.ledger)}" * bool(options.location())
    output.say(output.plain(f"The ledger is {status.ledger}, and the files are in {folder}/."))
    output.say(output.plain(f"Explore it with `wmledger{flag} log`."))
    output.say("Its secrets are public: use a new ledger for real work.")


def _typed(words: list[str]) -> str:
    lines = ["$ wmledger"]
    for part in shlex.join(words).replace(" --", "\0--").split("\0"):
        if len(lines[-1]) + len(part) > 76:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" {part}"
    return "\n".join(lines)
