"""Detection, robustness and uniformity of marked series, beside the fixed-seed baseline and true draws."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import stats

from wmledger.evaluation.measures import Bench, Measure, share
from wmledger.model.content import MAX_NUMBERS, Content
from wmledger.model.errors import InputError
from wmledger.scoring.kernels import Floats
from wmledger.scoring.scan import Detector
from wmledger.scoring.schemes.base import SeriesScheme
from wmledger.scoring.schemes.uniform import UniformSeeded

POOL = 25
LARGE_POOL = 1_000_000
LEVEL = 0.05
"""Of the uniformity tests: true draws are rejected this often."""
LENGTHS = (5, 8, 10, 11, 12, 13, 15, 20, 30, 50, 100)
TRUE = "true draws"


def _moved(values: Floats, part: float, rng: np.random.Generator) -> Floats:
    moved, chosen = values.copy(), rng.permutation(len(values))[: round(part * len(values))]
    moved[chosen] = (moved[chosen] + rng.uniform(-0.01, 0.01, len(chosen))) % 1
    return moved


EDITS: dict[str, Callable[[Floats, np.random.Generator], Floats]] = {
    "untouched": lambda values, rng: values,
    "10% moved by up to 0.01": lambda values, rng: _moved(values, 0.1, rng),
    "all moved by up to 0.01": lambda values, rng: _moved(values, 1, rng),
    "rounded to 2 decimals": lambda values, rng: values.round(2),
    "cut to 20 in a row": lambda values, rng: values[rng.integers(max(1, len(values) - 19)) :][:20],
    "10% deleted": lambda values, rng: np.delete(values, rng.permutation(len(values))[: len(values) // 10]),
}


def marginal_p(pools: Floats) -> Floats:
    """Kolmogorov-Smirnov, for each row."""
    size = pools.shape[1]
    gaps = np.arange(1, size + 1) / size - np.sort(pools, axis=1)
    distance = np.maximum(gaps.max(axis=1), 1 / size - gaps.min(axis=1))
    # Stephens' correction (1970) is as good as the exact tail here, and a thousand times quicker.
    return np.asarray(stats.kstwobign.sf(distance * (size**0.5 + 0.12 + 0.11 / size**0.5)))


def joint_p(pools: Floats) -> Floats:
    """A 5x5 chi-square of consecutive pairs, for each (series, values) pool. No value is in two pairs."""
    bins = np.minimum(pools * 5, 4).astype(np.int64)
    cells = 5 * bins[:, :, :-1:2] + bins[:, :, 1::2]
    counts = np.array([np.bincount(each.ravel(), minlength=25) for each in cells])
    return np.asarray(stats.chisquare(counts, axis=1).pvalue)


def _uniformity(subject: str, series: Floats) -> Iterator[Measure]:
    pools = series.reshape(-1, POOL, series.shape[1])
    for name, p in {
        "marginal: KS, each series": marginal_p(series),
        f"multi-shot: KS, pools of {POOL}": marginal_p(pools.reshape(len(pools), -1)),
        f"joint: 5x5 pairs, pools of {POOL}": joint_p(pools),
    }.items():
        yield share(f"Share rejected as not uniform, at level {LEVEL}", name, subject, p <= LEVEL)
    for name, p in {"KS": marginal_p(series.reshape(1, -1)), "5x5 pairs": joint_p(series[None])}.items():
        yield Measure(f"p-value of one pool of {series.size:,} values", name, subject, p.item())


def evaluate_series(bench: Bench, *, count: int = 1000, length: int = 100, seed: int = 0) -> list[Measure]:
    """True draws are tested under the bench's key, so their column is its false-positive rate."""
    scheme = bench.detectors[bench.key].scheme
    if not isinstance(scheme, SeriesScheme):
        raise InputError(f"{bench.key} marks text, not series")
    if count < 1 or length < 10 or max(count, POOL) * length > MAX_NUMBERS:
        raise InputError(f"evaluation needs series of 10 values or more, and at most {MAX_NUMBERS:,} values in all")
    rng, measures = np.random.default_rng(seed), list[Measure]()
    baseline = UniformSeeded.parse({"key": rng.bytes(32).hex()})
    drawn = POOL * -(-max(count, LARGE_POOL // length) // POOL)
    for subject, tester in {bench.key: scheme, baseline.name: baseline, TRUE: scheme}.items():
        series = rng.random((drawn, length)) if subject == TRUE else tester.series(drawn, length, rng)
        alone = Bench({subject: Detector(tester)}, bench.alpha)
        for name, edit in EDITS.items():
            edited = [Content(values=edit(values, rng).tolist()) for values in series[:count]]
            measures.append(share("Share detected", name, subject, alone.detected(edited)))
        for size in [*(size for size in LENGTHS if size < length), length]:
            cut = [Content(values=values) for values in series[:count, :size].tolist()]
            measures.append(share("Share detected, by length in values", size, subject, alone.detected(cut)))
        measures += _uniformity(subject, series)
    return measures
