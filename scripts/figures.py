"""Makes every figure in docs/detection.md and the plots in docs/images.

    python scripts/figures.py [handling] [weights] [edits] [quality] [series] [false-positives] [scale]

No constant of the scorer was fitted to the prompts, keys and seeds used here. Model output is
cached, so only the first run is slow. It exits 1 if a target is missed.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import corpus
import numpy as np
from msgspec.structs import replace

from wmledger import Ledger
from wmledger.evaluation.measures import Bench, Measure, share, tables
from wmledger.evaluation.plots import plot
from wmledger.evaluation.series import TRUE, evaluate_series
from wmledger.evaluation.text import OURS, PLAIN, WEIGHTED, TextTrial
from wmledger.intake.models import read_tokenizer
from wmledger.model.content import Content
from wmledger.scoring.kernels import Floats
from wmledger.scoring.scan import Detector
from wmledger.scoring.schemes import SCHEMES
from wmledger.scoring.tokenizer import Tokenizer
from wmledger.scoring.weights import weigh

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
ALPHA = 0.001
OTHER_MODEL = "distilbert/distilgpt2"
SEEDS = {("gumbel", 0.7): 11, ("vllm", 0.7): 12, ("aligned", 0.7): 13, ("vllm", 0.3): 14, ("gumbel", 0.3): 15}
PAIR = ("gumbel", "vllm")
PASSAGES = 20_000
PASSAGES_PER_KEY_SET = 200
missed: list[str] = []


def config(scheme: str, label: str = "figures") -> dict[str, Any]:
    digest = hashlib.sha256(f"{label} {scheme}".encode()).hexdigest()
    return {"key": int(digest[:15], 16) if scheme == "vllm" else digest}


@cache
def tokenizer() -> Tokenizer:
    return Tokenizer(read_tokenizer(corpus.MODEL))


def detector(scheme: str, label: str = "figures") -> Detector:
    return Detector(SCHEMES[scheme].parse(config(scheme, label)), tokenizer())


def outputs(scheme: str, temperature: float) -> list[str]:
    made = corpus.model_outputs(scheme, config(scheme), 100, temperature, SEEDS[scheme, temperature])
    return [each.text or "" for each in made]


def trial(scheme: str, temperature: float) -> TextTrial:
    return TextTrial(Bench({scheme: detector(scheme)}, ALPHA), outputs(scheme, temperature), seed=1)


def handling_trial(scheme: str) -> TextTrial:
    """Three keys, and twice the texts, because these rates lie near their target."""
    made = corpus.model_outputs(scheme, config(scheme, "handling"), 200, 0.7, 21 + PAIR.index(scheme))
    keys = {scheme: detector(scheme, "handling"), **{f"other {name}": detector(name, "other") for name in PAIR}}
    return TextTrial(Bench(keys, ALPHA), [each.text or "" for each in made], seed=1)


def surprisals(text: str, temperature: float, model: str = corpus.MODEL) -> tuple[list[int], Floats]:
    def read() -> tuple[list[int], list[float]]:
        ends, nats = corpus.language_model(model).surprisals(text, temperature)
        return ends, nats.tolist()

    ends, nats = corpus.cached("surprisals", (text, temperature, model), tuple[list[int], list[float]], read)
    return ends, np.array(nats)


def report(title: str, measures: Iterable[Measure]) -> list[Measure]:
    measures = list(measures)
    for test, cells in tables(measures).items():
        print(f"\n{title}: {test}")
        for condition in dict.fromkeys(cell.condition for cell in cells):
            row = (f"{cell.subject} {cell.value:.4g}" for cell in cells if cell.condition == condition)
            print(f"  {condition!s:36}{', '.join(row)}")
    return measures


def value(measures: Iterable[Measure], condition: str | int, subject: str) -> float:
    return next(each.value or 0.0 for each in measures if (each.condition, each.subject) == (condition, subject))


def expect(claim: str, holds: bool) -> None:
    print(f"{'met' if holds else 'MISSED'}: {claim}", flush=True)
    missed.extend([claim] * (not holds))


def draw(name: str, title: str, by_scheme: dict[str, list[Measure]]) -> None:
    """The first table of each scheme, in one plot."""
    cells = [
        replace(cell, subject=scheme if cell.subject == OURS else f"{scheme}, {cell.subject}")
        for scheme, measures in by_scheme.items()
        for cell in next(iter(tables(measures).values()))
    ]
    IMAGES.mkdir(exist_ok=True)
    plot(cells, IMAGES / f"{name}.png", title)


def handling() -> None:
    found = {name: report(name, handling_trial(name).handled(corpus.english_prose(3000))) for name in PAIR}
    for name, measures in found.items():
        rates, overlaps = ([c.value or 0 for c in cells if c.subject == OURS] for cells in tables(measures).values())
        expect(f"{name}: at least 0.98 of clean texts", value(measures, "clean", OURS) >= 0.98)
        expect(f"{name}: at least 0.97 in each handling", min(rates) >= 0.97)
        expect(f"{name}: median overlap at least 0.8", min(overlaps) >= 0.8)
    draw("handling", "Share detected after handling (temperature 0.7, 3 keys)", found)


def weights() -> None:
    found = {}
    for name in PAIR:
        cold = trial(name, 0.3)
        measures = found[name] = report(name, cold.by_length([weigh(text, surprisals) for text in cold.marked]))
        expect(f"{name}: at least 0.80 when weighted", value(measures, cold.length, WEIGHTED) >= 0.8)
        other = cold.by_length([weigh(text, partial(surprisals, model=OTHER_MODEL)) for text in cold.marked])
        report(f"{name}, weighed with {OTHER_MODEL}", [each for each in other if each.subject == WEIGHTED])
        halved = value(measures, 100, WEIGHTED) >= value(measures, cold.length, PLAIN)
        expect(f"{name}: as many at 100 tokens as the plain test at 200", halved)
    shown = {name: [each for each in measures if each.subject != OURS] for name, measures in found.items()}
    draw("weights", "Share detected at temperature 0.3 (1 key)", shown)


def edits() -> None:
    found = {name: report(name, trial(name, 0.7).edited()) for name in ("aligned", "gumbel")}
    aligned = trial("aligned", 0.7)
    clean = float(np.mean(aligned.bench.detected([Content(text) for text in aligned.marked])))
    expect(f"aligned: at least 0.95 clean ({clean:.2f})", clean >= 0.95)
    expect("aligned: at least 0.50 at 20%", value(found["aligned"], 20, OURS) >= 0.5)
    twice = value(found["aligned"], 30, OURS) >= 2 * value(found["gumbel"], 30, OURS)
    expect("aligned: twice as many as gumbel at 30%", twice)
    draw("edits", "Share detected after random edits (temperature 0.7, 1 key)", found)


def quality() -> None:
    marked, unmarked = trial("gumbel", 0.7), corpus.model_outputs(None, {}, 100, 0.7, SEEDS["gumbel", 0.7])
    report("gumbel", [*marked.forged(), *marked.quality([each.text or "" for each in unmarked], surprisals)])
    # Answers whose openings differ are distinct, so the openings are enough.
    answers = corpus.model_outputs("gumbel", config("gumbel"), 100, 0.7, 16, tokens=40, prompt=corpus.prompts(1, 16)[0])
    distinct = len({each.text for each in answers})
    expect(f"at least 90 of 100 answers to one prompt are distinct ({distinct})", distinct >= 90)


def series() -> None:
    bench = Bench({"uniform": Detector(SCHEMES["uniform"].parse(config("uniform")))}, ALPHA)
    detected, _, rejected, pooled = tables(report("series", evaluate_series(bench, seed=1))).values()
    for cell in detected:
        least = {"untouched": 1.0, "10% deleted": 0.9}.get(str(cell.condition), 0.99)
        if cell.subject == "uniform":
            expect(f"{cell.condition}: at least {least}", (cell.value or 0) >= least)
    draws = np.random.default_rng(2).random((100_000, 100))
    flagged = [
        each for part in np.split(draws, 20) for each in bench.detected([Content(values=v) for v in part.tolist()])
    ]
    expect_within(share("False positives", "true draws", "uniform", flagged), ALPHA)
    true = {cell.condition: cell.interval for cell in rejected if cell.subject == TRUE}
    for cell in rejected:
        if cell.subject == "uniform" and cell.interval and (other := true[cell.condition]):
            expect(f"{cell.condition}: rejects within sampling error of true draws", cell.interval[0] <= other[1])
    expect("the large pool is not rejected", all((c.value or 0) > 0.05 for c in pooled if c.subject == "uniform"))


def expect_within(rate: Measure, alpha: float) -> None:
    low, high = rate.interval or (1, 1)
    figure = f"{rate.count}/{rate.total} = {rate.value:.5f} [{low:.5f}, {high:.5f}]"
    expect(f"{rate.condition}: false positives within sampling error of {alpha} or below: {figure}", low <= alpha)


def false_positives() -> None:
    passages = [Content(text) for text in corpus.human_passages(PASSAGES)]
    for keys in (1, 100):
        log10_p = []
        for turn, at in enumerate(range(0, PASSAGES, PASSAGES_PER_KEY_SET)):
            fresh = {str(k): detector(PAIR[(turn + k) % 2], f"set {turn} of {keys}, key {k}") for k in range(keys)}
            log10_p += [each.log10_p for each in Bench(fresh, ALPHA).findings(passages[at : at + PASSAGES_PER_KEY_SET])]
        for alpha in (0.01, 0.001):
            expect_within(share("False positives", f"{keys} keys", OURS, np.array(log10_p) <= np.log10(alpha)), alpha)


def scale() -> None:
    """`wmledger detect` in a process of its own, on the mixed corpus with one marked passage in the middle."""
    text, costs = "\n\n".join(corpus.human_passages(PASSAGES)).encode(), {}
    passage = outputs("gumbel", 0.7)[0]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ |= {"WMLEDGER_MASTER_KEY_FILE": f"{name}/keys/master.key", "WMLEDGER_URL": f"{name}/wmledger.db"}
        with Ledger.create(folder / "wmledger.db") as ledger:
            for scheme, label in (("gumbel", "figures"), ("gumbel", "other"), ("vllm", "other")):
                ledger.import_key("chat", scheme, config(scheme, label), corpus.MODEL, valid_at="2026-01-01")
        for megabytes in (1, 2.5, 5, 10):
            host = text[: int(megabytes * 1e6)].decode(errors="ignore")
            middle = len(host) // 2
            (folder / "long.txt").write_text(f"{host[:middle]}\n\n{passage}\n\n{host[middle:]}", encoding="utf-8")
            command = [
                sys.executable,
                "-c",
                _MEASURED,
                sys.executable,
                "-m",
                "wmledger",
                "detect",
                "--json",
                "long.txt",
            ]
            row, (seconds, kilobytes) = map(json.loads, subprocess.check_output(command, cwd=folder).splitlines())
            costs[megabytes] = seconds
            spans = [(span["start"] - middle - 2, span["end"] - middle - 2) for span in row["spans"]]
            print(f"{megabytes:4} MB: {seconds:5.1f} s of CPU, {kilobytes / 1024:,.0f} MiB, {spans} of {len(passage)}")
    expect("10 MB in under 2 GB", kilobytes * 1024 < 2e9)
    expect("10 MB takes at most 1.25 times as long per byte as 2.5 MB", costs[10] <= 5 * costs[2.5])


_MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print([used.ru_utime + used.ru_stime, used.ru_maxrss])
"""
"""A small parent, because a child's peak memory starts from its parent's."""

_PARTS: tuple[Callable[[], None], ...] = (handling, weights, edits, quality, series, false_positives, scale)
PARTS = {part.__name__.replace("_", "-"): part for part in _PARTS}

if __name__ == "__main__":
    if set(sys.argv[1:]) - PARTS.keys():
        sys.exit(__doc__)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
    sys.exit("".join(f"\nMISSED: {claim}" for claim in missed) or None)
