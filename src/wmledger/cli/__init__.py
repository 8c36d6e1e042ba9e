"""The command line. Commands parse, call `Ledger` and display; each is imported only when it is used.

Exit 0 when the work was done, whatever the verdict; 1 for a refusal or a failed check; 2 for wrong usage.
"""

import gc
from importlib import import_module
from typing import Any

import click

from wmledger.cli.output import plain
from wmledger.model.errors import BadRowsError, LedgerError

SECTIONS = {
    "Start": {"demo": "demo", "init": "upkeep", "status": "upkeep"},
    "Mark and record": {
        "key": "keys",
        "policy": "keys",
        "generate": "records",
        "record": "records",
        "edit": "records",
        "coverage": "records",
    },
    "Detect": {"detect": "detections", "replay": "detections", "review": "reviews", "evaluate": "evaluate"},
    "Audit": {
        "log": "history",
        "show": "history",
        "lineage": "history",
        "verdicts": "verdicts",
        "changes": "verdicts",
        "correct": "history",
        "retract": "history",
    },
    "Prove": {"checkpoint": "evidence", "verify": "evidence", "receipt": "evidence", "verify-receipt": "evidence"},
    "Operate": {
        "serve": "serve",
        "token": "access",
        "erase": "upkeep",
        "backup": "upkeep",
        "restore": "upkeep",
        "rebuild": "upkeep",
        "upgrade": "upkeep",
        "master-key": "access",
        "signing-key": "access",
    },
}
_MODULES = {name: module for commands in SECTIONS.values() for name, module in commands.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(
            import_module(f"wmledger.cli.{_MODULES[cmd_name]}"), cmd_name.replace("-", "_")
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{name:14}", each.get_short_help_str(60)) for name, each in commands.items() if each]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LedgerError as error:
            command = self.get_command(ctx, ctx.invoked_subcommand or "")
            can_skip = (
                isinstance(error, BadRowsError)
                and command
                and "skip_bad_rows" in (each.name for each in command.params)
            )
            raise click.ClickException(
                plain(str(error), lines=True) + "\n--skip-bad-rows takes the rest." * bool(can_skip)
            ) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(plain(f"{error.filename or 'output'}: {error.strerror}")) from None


@click.group(
    "wmledger", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option(
    "--ledger",
    metavar="PATH_OR_URL",
    help="An SQLite file or a postgresql:// URL.  [default: $WMLEDGER_URL, else ./wmledger.db]",
)
@click.option(
    "--actor", metavar="NAME", help="Who is named on new events.  [default: $WMLEDGER_ACTOR, else your login]"
)
@click.version_option(package_name="wmledger")
def main(ledger: str | None, actor: str | None) -> None:
    """A ledger of AI watermark keys, generations and detections, on two time axes.

    \b
    Example:
      wmledger demo
    """
    # Bulk work holds many short-lived rows; collecting every 700 of them takes a tenth of its time.
    gc.set_threshold(200_000)
