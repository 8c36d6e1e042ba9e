"""`evaluate` and its four kinds of measurement."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wmledger.cli import options, output
from wmledger.cli.options import open_ledger
from wmledger.model.content import BadRow
from wmledger.model.errors import InputError
from wmledger.model.keys import Policy

if TYPE_CHECKING:
    from wmledger.evaluation.measures import Bench, Measure


def _can_plot(context: click.Context, option: click.Parameter, folder: Path | None) -> Path | None:
    """Finds a missing extra before the work is done, and not after."""
    if folder:
        from wmledger.evaluation.plots import figure_type

        figure_type()
    return folder


_alpha = click.option(
    "--alpha",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="P",
    help="The false-positive rate allowed.  [default: a ledger key's policy, else 0.001]",
)
_subject = options.together(
    click.option("--scheme", metavar="NAME", help="Evaluate a throwaway key of this scheme; needs no ledger."),
    click.option("--config", metavar="FILE", help="With --scheme: its parameters, and its secret if you have one."),
    click.option("--key", metavar="KEY", help="Evaluate this key of the ledger, such as chat/1."),
    click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="For the draws and edits, not the key."),
    _alpha,
)
_report = options.together(
    click.option(
        "--plots",
        type=click.Path(file_okay=False, path_type=Path),
        callback=_can_plot,
        metavar="FOLDER",
        help="Write PNG plots here (extra `plot`).",
    ),
    options.as_json,
)
_series = options.together(
    _subject,
    click.option("--count", type=click.IntRange(1), default=1000, show_default=True, help="How many series."),
    click.option("--length", type=click.IntRange(10), default=100, show_default=True, help="Values in each."),
    _report,
)


def _bench(default: str, tokenizer: str | None, arguments: dict[str, Any]) -> "Bench":
    """Takes --scheme, --config, --key and --alpha out of `arguments`."""
    from wmledger.evaluation.subjects import bare_bench
    from wmledger.scoring.schemes import scheme_named

    scheme, config, key, alpha = (arguments.pop(name) for name in ("scheme", "config", "key", "alpha"))
    if key and (scheme or config):
        raise click.UsageError("give --key, or --scheme and --config, not both")
    bench = open_ledger().bench(key, alpha) if key else None
    kind = bench.detectors[key].scheme.kind if bench else scheme_named(scheme or default).kind
    if kind != scheme_named(default).kind:
        raise InputError(f"{key or scheme} marks {kind}; see `wmledger evaluate {kind} --help`")
    return bench or bare_bench(scheme or default, config, tokenizer, alpha or Policy().alpha)


def _texts(paths: Sequence[str], encoding: str) -> list[str]:
    from wmledger.intake.files import read_items

    texts = []
    for row in read_items(paths, datetime.now(UTC), encoding=encoding):
        if isinstance(row, BadRow) or row.content.text is None:
            raise InputError(str(row) if isinstance(row, BadRow) else f"{row.source}: the row has no text")
        texts.append(row.content.text)
    return texts


def _spelled(cell: "Measure", alone: bool) -> str:
    if cell.value is None:
        return "undefined (0/0)"
    if alone and cell.interval:
        return f"{cell.value:.4f}  [{cell.interval[0]:.4f}, {cell.interval[1]:.4f}]  {cell.count:,}/{cell.total:,}"
    return f"{cell.value:.3f}"


def _show(
    measures: "list[Measure]", plots: Path | None, as_json: bool, positions: dict[str, int] | None = None
) -> None:
    from wmledger.evaluation.measures import tables
    from wmledger.evaluation.plots import write_plots

    for measure in measures if as_json else ():
        output.print_json(measure, **({"position": positions.get(str(measure.condition))} if positions else {}))
    for number, (test, cells) in enumerate(() if as_json else tables(measures).items()):
        subjects = list(dict.fromkeys(cell.subject for cell in cells))
        alone, rows = len(subjects) == 1, dict[object, dict[str, str]]()
        for cell in cells:
            rows.setdefault(cell.condition, {})[cell.subject] = _spelled(cell, alone)
        output.say("\n" * bool(number) + click.style(output.plain(test), bold=True))
        headers = ["share   95% interval      count"] if alone and cells[0].total is not None else subjects
        output.table(["", *headers], [[name, *map(row.get, subjects)] for name, row in rows.items()])
    if plots:
        output.note(f"Wrote {output.count(len(write_plots(measures, plots)), 'plot')} to {plots}.")


@click.group(invoke_without_command=True)
@_series
@click.pass_context
def evaluate(context: click.Context, /, **arguments: Any) -> None:
    """Measure detection, robustness and error rates.

    With no command it runs `series`, which needs no ledger and no model.

    \b
    Examples:
      wmledger evaluate
      wmledger evaluate false-positives our-own-writing/ --record
    """
    if context.invoked_subcommand is None:
        context.invoke(series, **arguments)
    elif any(context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE for name in arguments):
        raise click.UsageError(f"put the options after `{context.invoked_subcommand}`")


@evaluate.command()
@_series
def series(plots: Path | None, as_json: bool, **arguments: Any) -> None:
    """Series: detection, edits, errors and uniformity.

    The scheme is shown beside the fixed-seed baseline and true draws.

    \b
    Example:
      wmledger evaluate series --scheme uniform --length 50
    """
    from wmledger.evaluation.series import evaluate_series

    _show(evaluate_series(_bench("uniform", None, arguments), **arguments), plots, as_json)


@evaluate.command()
@click.argument("files", nargs=-1, type=options.PATH, metavar="[FILE]...")
@_subject
@click.option("--tokenizer", metavar="HUB_NAME_OR_FILE", help="With --scheme.  [default: the model's]")
@click.option("--unmarked", multiple=True, type=options.PATH, metavar="PATH", help="To paste into and compare with.")
@click.option("--model", metavar="MODEL", help="Gives perplexity, and writes the texts if there is no FILE.")
@click.option("--prompt", "prompts", multiple=True, help="May be repeated.  [default: built-in open-ended ones]")
@click.option("--count", type=click.IntRange(1, 10**5), default=20, show_default=True, help="Texts to write.")
@click.option("--tokens", type=click.IntRange(10), default=200, show_default=True, help="In each.")
@click.option("--temperature", type=float, default=0.7, show_default=True, help="To write them at.")
@click.option("--weigh-with", metavar="MODEL", help="Also measure the weighted test against length.")
@options.encoding
@_report
def text(
    files: tuple[str, ...], unmarked: tuple[str, ...], encoding: str, plots: Path | None, as_json: bool, **rest: Any
) -> None:
    """Text: length, handling, edits, quality, forgery.

    FILE holds output that is marked with the key; without one, --model writes some. Nothing is recorded.

    \b
    Examples:
      wmledger evaluate text --key chat/1 answers.jsonl --unmarked manuals/
      wmledger evaluate text --scheme gumbel --model HuggingFaceTB/SmolLM2-135M-Instruct
    """
    from wmledger.evaluation.text import evaluate_text

    if not files and not rest["model"]:
        raise click.UsageError("give marked texts as FILE, or --model to write some")
    if files and not (rest["key"] or rest["config"]):
        raise click.UsageError("name the key that marked FILE: --key, or --scheme and --config")
    bench = _bench("gumbel", rest.pop("tokenizer") or rest["model"], rest)
    with output.progress() as progress:
        measures = evaluate_text(bench, _texts(files, encoding), _texts(unmarked, encoding), progress=progress, **rest)
    _show(measures, plots, as_json)


@evaluate.command()
@click.argument("files", nargs=-1, type=options.PATH, metavar="[FILE]...")
@click.option("--deployment", help="Test only this deployment's keys and records.")
@options.known_at
@options.encoding
@_report
def labelled(files: tuple[str, ...], encoding: str, plots: Path | None, as_json: bool, **arguments: Any) -> None:
    """Precision, recall, fallout and miss on a labelled set.

    Each row has a `label`: true if it is ours. Without FILE, the labels are the decisions of `review`.

    \b
    Example:
      wmledger evaluate labelled cases.jsonl
    """
    ledger = open_ledger()
    rows = ledger.read(*files, encoding=encoding, to_detect=True) if files else None
    measures = ledger.evaluate_labelled(rows, **arguments)
    if not any(measure.total for measure in measures):
        output.note("The input holds no rows." if files else "No kept detection has been reviewed yet.")
    _show(measures, plots, as_json)


@evaluate.command("false-positives")
@click.argument("files", nargs=-1, required=True, type=options.PATH, metavar="FILE...")
@click.option("--deployment", help="Measure only this deployment's keys.")
@_alpha
@click.option("--record", is_flag=True, help="Append each key's result to the log, as evidence for an audit.")
@options.valid_at("With --record: when the measurement was made.")
@options.encoding
@_report
def false_positives(files: tuple[str, ...], encoding: str, plots: Path | None, as_json: bool, **arguments: Any) -> None:
    """How often each key flags your unmarked content.

    \b
    Example:
      wmledger evaluate false-positives our-own-writing/ --record
    """
    ledger = open_ledger()
    measures, events = ledger.evaluate_false_positives(ledger.read(*files, encoding=encoding), **arguments)
    _show(measures, plots, as_json, {event.key: event.position for event in events})
    if events and not as_json:
        output.say(f"Recorded at position{'s' * (len(events) > 1)} {', '.join(str(e.position) for e in events)}.")
