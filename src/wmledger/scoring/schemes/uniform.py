"""Marks for a series of Uniform(0, 1) draws.

`uniform` places each value in a narrow arc around x[i - LAG] + PRF(bins of the values between), mod 1.
That is a Feistel round: whatever the key, it maps the last LAG values one-to-one onto the next LAG. So
any LAG values in a row are exactly independent and uniform, in a pool of any size and however narrow
the arc. A value's evidence is its distance from that centre, which is uniform over a random key.
"""

import numpy as np

from wmledger.scoring.grams import Batch, Grams, hash_columns, pack
from wmledger.scoring.kernels import Floats, Hashes, Symbols, u64
from wmledger.scoring.schemes.base import AesConfig, AesScheme, SeriesScheme, SummedScores

LAG = 9
BINS = 6
ARC = 1 / 256


def _bins(values: Floats) -> Symbols:
    return (values * BINS).astype(np.uint32) % BINS


def _tails(values: Floats, centres: Floats) -> Floats:
    """The chance that a random centre is at least this near on the circle."""
    tails: Floats = np.maximum(1 - np.abs(2 * ((values - centres) % 1) - 1), 2.0**-32)
    return tails


class Uniform(AesScheme[AesConfig], SummedScores[AesConfig], SeriesScheme[AesConfig]):
    name = "uniform"
    config_type = AesConfig

    def _shifts(self, context_ids: Hashes) -> Floats:
        return self.prf.uniforms(pack(context_ids, 0))

    def evidence(self, batch: Batch) -> tuple[Grams, Floats]:
        def make() -> tuple[Grams, Hashes]:
            grams = batch.grams(LAG, _bins(batch.data))
            grams = grams.distinct(hash_columns(grams.contexts[1:], u64(0)))
            return grams, hash_columns(grams.contexts[1:], u64(0))

        grams, context_ids = batch.shared(self.name, make)
        return grams, _tails(batch.data[grams.at], batch.data[grams.at - LAG] + self._shifts(context_ids))

    def series(self, count: int, length: int, rng: np.random.Generator) -> Floats:
        values = rng.random((length, count))
        seen: set[tuple[int, int]] = set()
        for i in range(LAG, length):
            context_ids = hash_columns(_bins(values[i - LAG + 1 : i]), u64(0))
            contexts = list(enumerate(context_ids.tolist()))
            marked = (values[i - LAG] + self._shifts(context_ids) + ARC * (values[i] - 0.5)) % 1
            values[i] = np.where([context in seen for context in contexts], values[i], marked)
            seen.update(contexts)
        return np.ascontiguousarray(values.T)


class UniformSeeded(AesScheme[AesConfig], SummedScores[AesConfig], SeriesScheme[AesConfig]):
    name = "uniform-seeded"
    config_type = AesConfig
    distortion_free = False
    notice = (
        "uniform-seeded gives the same series every time, so it fails the multi-shot test. "
        "It is a baseline for `evaluate`; mark real series with `uniform`."
    )

    def evidence(self, batch: Batch) -> tuple[Grams, Floats]:
        grams = batch.grams(0, _bins(batch.data))
        index = grams.at - batch.bounds[:-1].repeat(np.diff(batch.bounds))
        return grams, _tails(batch.data, self.prf.uniforms(pack(index, 1)))

    def series(self, count: int, length: int, rng: np.random.Generator) -> Floats:
        return np.tile(self.prf.uniforms(pack(np.arange(length), 1)), (count, 1))
