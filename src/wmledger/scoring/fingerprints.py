"""Winnowed word shingles under a keyed hash (Schleimer, Wilkerson and Aiken, 2003).

A record stores the least shingle of every window, so any run of SHINGLE + WINDOW - 1 shared words is
found. A query also asks for every shingle that is low enough to have been stored, so that a single
intact shingle can find a heavily edited text. The key hides both the words and which were chosen.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wmledger.scoring.grams import Batch, pack
from wmledger.scoring.kernels import Hashes, Indexes, kernel, mix, u64
from wmledger.scoring.prf import Prf

SHINGLE = 5
WINDOW = 14
COMMON = 32
"""A look-up returns a fingerprint's earliest holders, up to this many. One with so many is common."""


class Prints(NamedTuple):
    """Fingerprints of several contents. Content i owns [bounds[i], bounds[i + 1])."""

    values: Indexes
    """47 bits each, which SQLite stores in six bytes."""
    at: Indexes
    """The word that each starts at; -1 for the one that stands for the whole content."""
    bounds: Indexes


@kernel(lambda words, bounds: 4 * len(words))
def _shingles(words: Hashes, bounds: Indexes) -> Hashes:
    """At each word, the hash of the shingle that starts there; at a content's last word, of all of it."""
    out = np.zeros(len(words), np.uint64)
    for s in range(len(bounds) - 1):
        whole = u64(1)
        for i in range(bounds[s], bounds[s + 1]):
            whole = mix(whole + words[i])
            if i + SHINGLE <= bounds[s + 1]:
                for j in range(SHINGLE):
                    out[i] = out[i] * u64(0x9E3779B97F4A7C15) + words[i + j]
        if bounds[s + 1] > bounds[s]:
            out[bounds[s + 1] - 1] = whole
    return out


@kernel(lambda ranks, bounds, as_query: 4 * len(ranks))
def _select(ranks: Hashes, bounds: Indexes, as_query: bool) -> Indexes:
    chosen = np.zeros(len(ranks), np.bool_)
    for s in range(len(bounds) - 1):
        low, count = bounds[s], bounds[s + 1] - bounds[s] - SHINGLE + 1
        if count < 1:
            continue
        chosen[bounds[s + 1] - 1] = True
        # A short record keeps more of its shingles, and a short query asks for all of them.
        window = 1 if as_query and count < 7 * WINDOW else min(WINDOW, max(1, count // 6))
        least = -1
        for start in range(low, low + count - window + 1):
            if least < start:
                least = start + int(ranks[start : start + window].argmin())
            elif ranks[start + window - 1] < ranks[least]:
                least = start + window - 1
            chosen[least] = True
        if as_query:
            chosen[low : low + count] |= ranks[low : low + count] < u64(1 << 62)
    return np.flatnonzero(chosen)


def fingerprint(words: Sequence[Hashes], prf: Prf, *, as_query: bool = False) -> Prints:
    batch = Batch.of(words)
    keyed = prf.words(pack(_shingles(batch.data, batch.bounds), 0))
    chosen = _select(keyed[:, 0].copy(), batch.bounds, as_query)
    bounds = np.searchsorted(chosen, batch.bounds)
    owner = np.arange(len(words)).repeat(np.diff(bounds))
    at = np.where(chosen == batch.bounds[owner + 1] - 1, -1, chosen - batch.bounds[owner])
    return Prints((keyed[chosen, 1] >> u64(17)).view(np.int64), at, bounds)


class Hits(NamedTuple):
    """What the index knows of one query."""

    candidates: dict[int, int]
    """The records worth aligning, each with a word of the query that it shares (-1: all of them)."""
    at: list[int]
    common: list[bool]
    """For each word in `at` that starts a stored shingle, whether that shingle is common."""


def shortlist(
    found: Sequence[tuple[int, Sequence[int]]], eligible: Mapping[int, tuple[object, int]], length: int
) -> Hits:
    """`found` pairs a word with the holders of its shingle; `eligible` gives each usable record's order."""
    votes, shared = defaultdict[int, float](float), defaultdict[int, list[int]](list)
    rare: set[int] = set()
    for at, holders in found:
        for position in eligible.keys() & holders:
            votes[position] += 1000 if at < 0 else 1 / len(holders)
            shared[position].append(at)
            if at < 0 or len(holders) < COMMON:
                rare.add(position)
    ranked = sorted(votes, key=lambda position: (-round(votes[position], 9), eligible[position]))
    picked = [position for position in ranked if position in rare][: min(64, 4 + length // 200)]
    picked += [position for position in ranked if position not in rare][:1]
    anchors = {position: shared[position] for position in picked}
    return Hits(
        {position: -1 if at[-1] < 0 else at[len(at) // 2] for position, at in anchors.items()},
        [at for at, _ in found if at >= 0],
        [len(holders) >= COMMON for at, holders in found if at >= 0],
    )
