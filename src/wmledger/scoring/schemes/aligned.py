"""Kuditipudi et al. (2024): Gumbel-max along a keyed sequence from a random offset.

Detection sums a likelihood ratio over all alignments of the text with the sequence, with the forward
algorithm. Along any one alignment each key position is used at most once, and each ratio has mean 1,
so the sum has mean at most 1 under the null, and by Markov's inequality 1 / sum is a p-value.
"""

import math
from functools import cache
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from wmledger.scoring.grams import Batch, pack
from wmledger.scoring.kernels import Floats, Indexes, Symbols, kernel
from wmledger.scoring.rules import gumbel_max
from wmledger.scoring.schemes.base import AesConfig, AesScheme, Sampler, TextScheme
from wmledger.scoring.tails import z_of
from wmledger.scoring.windows import Tests

LANES = 8
"""One AES block gives a token's top 16 bits at this many key positions."""
EDIT_RATES = {0.004: 0.25, 0.09: 0.75}
"""The chance of an insertion, and of a deletion, at each token, with its prior. Heavy edits need more of it."""
REPLACED = 2
"""The chance that a token was replaced, as a multiple of that rate; an edit can also split its neighbours."""
WHOLE = 0.8
"""The prior that an alignment starts at the first token, and that it stops at the last."""
CHOSEN_WITH = (1.0, 0.6, 0.3, 0.1, 0.03, 0.008)
MIXTURES = np.array(
    [
        [0.22, 0.31, 0.13, 0.17, 0.07, 0.10],
        [0.42, 0.32, 0.14, 0.07, 0.04, 0.01],
        [0.54, 0.26, 0.10, 0.07, 0.02, 0.01],
    ]
)
"""How often a token had each probability: if it is new to the text, if it is not, and if it also follows
what it followed before. Fitted to a small model at temperature 0.7; a poor fit costs only power."""
EDGE = 48
"""An alignment takes about this many tokens to stand out, so a passage this near an end reaches it."""


@cache
def _ratios(edit_rate: float) -> Floats:
    """(mixture, 16-bit u): the likelihood ratio. A token chosen with probability p has u ~ Beta(1/p, 1)."""
    marked = MIXTURES @ np.diff(np.linspace(0, 1, 65537) ** (1 / np.array(CHOSEN_WITH)[:, None])) * 65536
    ratios: Floats = REPLACED * edit_rate + (1 - REPLACED * edit_rate) * marked
    return ratios


def _repeats(values: Indexes) -> Indexes:
    """1 for each value that came before, else 0."""
    repeats = np.ones(len(values), np.int64)
    repeats[np.unique(values, return_index=True)[1]] = 0
    return repeats


@kernel(lambda keyed, rows, *_: len(rows) * keyed.shape[1])
def _forward(keyed: Any, rows: Indexes, kinds: Indexes, tables: Floats, edit_rate: float, offsets: int) -> Floats:
    """ln of the summed ratio of the alignments that reach each token.

    An alignment starts at the first token and a real offset, or else anywhere in both.
    """
    n, length = len(rows), keyed.shape[1]
    mass, moved = np.zeros(length + 3), np.zeros(length + 3)
    mass[3 : 3 + offsets] = WHOLE / offsets
    fresh, log_scale = (1 - WHOLE) / (n * length), 0.0
    straight, skip_one, skip_two = 1 - 2 * edit_rate, edit_rate * (1 - edit_rate), edit_rate**2
    path = np.empty(n)
    for i in range(n):
        row, ratios, total = keyed[rows[i]], tables[kinds[i]], 0.0
        for j in range(length):
            mass[j + 3] += fresh
            moved[j + 3] = mass[j + 3] * ratios[row[j]]
        for j in range(length):
            onward = straight * moved[j + 2] + skip_one * moved[j + 1] + skip_two * moved[j]
            mass[j + 3] = edit_rate * mass[j + 3] + onward
            total += mass[j + 3]
        path[i] = log_scale + math.log(total + 1e-300)
        if total > 1e50:
            mass /= total
            fresh, log_scale = fresh / total, log_scale + math.log(total)
    return path


class AlignedConfig(AesConfig, frozen=True, kw_only=True):
    length: Annotated[int, Meta(ge=64, le=16384, multiple_of=LANES)] = 1024
    """Tokens past the end of the sequence stay unmarked: using a position twice would distort."""
    offsets: Annotated[int, Meta(ge=1)] = 256

    def __post_init__(self) -> None:
        if self.offsets > self.length // 2:
            raise ValueError("`offsets` must be at most half of `length`")


class Aligned(AesScheme[AlignedConfig], TextScheme[AlignedConfig]):
    name = "aligned"
    config_type = AlignedConfig
    profile_fields = ("length", "offsets")

    def keyed(self, tokens: Symbols, first_block: int, blocks: int) -> Any:
        """(tokens, blocks * LANES): the top 16 bits of u."""
        positions = np.tile(np.arange(first_block, first_block + blocks), len(tokens))
        return self.prf.words(pack(positions, tokens.repeat(blocks))).view("<u2").reshape(len(tokens), -1)

    def _paths(self, batch: Batch, s: int) -> Floats:
        distinct, rows = np.unique(batch.data[batch.bounds[s] : batch.bounds[s + 1]], return_inverse=True)
        keyed = self.keyed(distinct, 0, self.config.length // LANES)
        kinds = _repeats(rows) + _repeats(np.append(-1, rows[:-1]) * len(distinct) + rows)
        paths = [
            _forward(keyed, rows, kinds, _ratios(rate), rate, self.config.offsets) + math.log(prior)
            for rate, prior in EDIT_RATES.items()
        ]
        path: Floats = np.logaddexp.reduce(paths)
        return path

    def test(self, batch: Batch, scan: bool = True) -> Tests:
        lengths = np.diff(batch.bounds)
        log_p = np.zeros(len(batch))
        for s in np.flatnonzero(lengths).tolist():
            path = self._paths(batch, s)
            anywhere = np.logaddexp.reduce(path) - math.log(len(path))
            log_p[s] = min(0, -np.logaddexp(path[-1] + math.log(WHOLE), anywhere + math.log(1 - WHOLE)))
        return Tests(log_p, z_of(log_p), lengths.astype(np.float64), np.ones(len(batch)))

    def passages(self, batch: Batch, log_alpha: float) -> list[list[tuple[int, int]]]:
        found = []
        for s in range(len(batch)):
            path = self._paths(batch, s)
            end = int(path.argmax()) + 1
            start = int(np.flatnonzero(np.append(0, path[:end]) <= 0)[-1]) - EDGE // 2
            found.append([(start if start > EDGE else 0, end if end < len(path) - EDGE else len(path))])
        return found

    def sampler(self, rng: np.random.Generator) -> Sampler:
        return _OffsetSampler(self, rng)


class _OffsetSampler(Sampler):
    def __init__(self, scheme: Aligned, rng: np.random.Generator) -> None:
        super().__init__()
        self.scheme, self.rng = scheme, rng
        self.offset = int(rng.integers(scheme.config.offsets))

    def reweigh(self, candidates: Symbols, probabilities: Floats) -> Floats:
        block, lane = divmod(self.offset + len(self.tokens), LANES)
        if block * LANES >= self.scheme.config.length:
            return probabilities
        # Unkeyed low bits make u continuous, so that no tie favours any token.
        u = (self.scheme.keyed(candidates, block, 1)[:, lane] + self.rng.random(len(candidates))) / 65536
        return gumbel_max(probabilities, 1 - u)
