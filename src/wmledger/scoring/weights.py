"""The weighted test: each token is scored by how much choice a language model says there was.

A mark can only show where the model had a choice. The surprisals depend on the text and the model,
never on a key, and the scores are whole numbers, so the null distribution of their sum is known exactly.
A poor guess at the surprisals therefore costs power, and never validity.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from wmledger.model.content import Weights
from wmledger.scoring.kernels import Floats, Indexes
from wmledger.scoring.tails import EXPONENTIAL, log_lattice_tail
from wmledger.scoring.views import origins, views

Reader = Callable[[str, float], tuple[list[int], Floats]]
"""A language model: from a text and a temperature, where each token ends and its -ln p."""

LEVELS_PER_NAT = 16
TEMPERATURE = 0.4
"""The model reads as a cold sampler would: that is where a mark is faint enough to need help."""
GRADES = 16
MOST_NATS = 2.0
"""Surprisals fall into grades up to this; a greater one is as likely to come from the missing prompt."""
TRUST = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
STAGE = 10
"""How far a surprisal is believed, for each stage of this many positions. Without the prompt an opening
surprises the model more than it did the generator, and a scheme may have left it unmarked."""
GUESSES = {0.3: 0.3, 0.8: 0.45, 1.5: 0.25}
"""What the generator's surprisal may have been, as a multiple of the model's, with its chance."""
_EDGES = np.concatenate([[0, 0.025, 0.05], np.arange(1, 30) / 10, np.arange(6, 29) / 2])
"""Of the bins of -ln q; the last bin is open."""


def quantise(ends: list[int], surprisals: Floats) -> Weights:
    return Weights(ends, np.rint(surprisals * LEVELS_PER_NAT).clip(0, 255).astype(np.uint8).tobytes())


def weigh(text: str, surprisals: Reader) -> Weights:
    """The model reads the most repaired view, which is the nearest to what was generated."""
    view, repaired = views(text).popitem()
    ends, nats = surprisals(repaired, TEMPERATURE)
    return quantise(origins(text, view)[ends].tolist(), nats)


def token_weights(weights: Weights, edges: Indexes) -> Floats:
    """The surprisal of each token between consecutive `edges`. It is spread evenly over characters."""
    reached = np.cumsum(np.frombuffer(b"\0" + weights.levels, np.uint8), dtype=np.float64)
    return np.diff(np.interp(edges, [0, *weights.ends], reached)) / LEVELS_PER_NAT


@cache
def _table(rate: float) -> tuple[Indexes, Floats]:
    """The points for each (stage and grade, bin), which never fall from bin to bin; and each bin's null chance.

    Points are log likelihood ratios in sixteenths of a nat: under Gumbel-max, a token of probability p
    has 1 - q ~ Beta(1/p, 1). A green token just earns its weight.
    """
    nats = MOST_NATS * np.linspace(0, 1, GRADES)[:, None] ** 2
    if rate == EXPONENTIAL:
        below = np.append(-np.expm1(-_EDGES), 1)
        chances = np.diff(below)
        marked = np.sum([chance * np.diff(below ** np.exp(times * nats)) for times, chance in GUESSES.items()], axis=0)
        scores = np.log1p(TRUST[:, None, None] * (marked / chances - 1))
    else:
        chances, scores = np.array([1 - rate, rate]), TRUST[:, None, None] * np.sqrt(nats) * [0, 1]
    return np.rint(LEVELS_PER_NAT * scores).astype(np.int64).reshape(-1, len(chances)), chances


def log_weighted_p(scores: Floats, surprisals: Floats, rate: float) -> float:
    """ln p of one sequence, whose scores are in the form that `windows` takes."""
    points, chances = _table(rate)
    grades = np.rint((GRADES - 1) * np.sqrt(np.clip(surprisals / MOST_NATS, 0, 1))).astype(np.int64)
    kinds = GRADES * np.minimum(np.arange(len(scores)) // STAGE, len(TRUST) - 1) + grades
    bins = np.searchsorted(_EDGES[1:], -np.log(scores)) if rate == EXPONENTIAL else scores.astype(np.int64)
    present, counts = np.unique(kinds, return_counts=True)
    return log_lattice_tail(points[present], chances, counts, int(points[kinds, bins].sum()))
