"""Writes docs/cli.md from the commands' own help. A test checks that the page is current."""

from collections.abc import Iterator
from pathlib import Path

import click

from wmledger.cli import main

PAGE = Path(__file__).parent.parent / "docs" / "cli.md"
OPENING = """\
# Command line

`scripts/cli_reference.py` makes this page from each command's `--help`.

- Results go to stdout; progress and messages go to stderr.
- `--json` prints one object per line, with no limit unless `--limit` is given. The objects are those of the
  [Python API](python.md#results). A table shows 50 rows, and says when there are more.
- `--csv` puts `'` before a cell that a spreadsheet would take for a formula.
- The exit code is 0 when the work was done, whatever the verdict; 1 for a refusal or a failed check; 2 for wrong usage.
- Tokens and the ledger's own keys change at once, so their commands take no `--valid-at`. `status`, `checkpoint` and
  `receipt` speak of the log as it is signed now.
- Times and input files are described in [Inputs](inputs.md).
- For completion in bash, add `eval "$(_WMLEDGER_COMPLETE=bash_source wmledger)"` to `~/.bashrc`. For zsh use
  `zsh_source`; for fish, `_WMLEDGER_COMPLETE=fish_source wmledger | source`.
"""


def sections(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, name, terminal_width=100, **command.context_settings)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            if child := command.get_command(context, each):
                yield from sections(child, each, context)


def page() -> str:
    return "\n".join([OPENING, *sections(main, "wmledger", None)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
