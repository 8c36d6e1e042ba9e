"""Many sequences side by side, and the positions in them that count as evidence.

Nothing here depends on a key, so it is worked out once and shared by all keys. Nothing crosses
from one sequence to the next, so a result never depends on its neighbours in the batch.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from wmledger.scoring.kernels import Flags, Floats, Hashes, Indexes, Symbols, absorb, kernel, mix, u64

T = TypeVar("T")


@dataclass
class Grams:
    """n symbols, each with the w symbols before it."""

    contexts: Symbols
    """(w, n), oldest first."""
    symbols: Symbols
    at: Indexes = field(default_factory=lambda: np.zeros(0, np.int64))
    """Where each is in its batch."""
    bounds: Indexes = field(default_factory=lambda: np.zeros(0, np.int64))
    """Sequence i owns [bounds[i], bounds[i + 1])."""

    @classmethod
    def after(cls, context: Sequence[int], candidates: Symbols) -> Self:
        """The grams that each candidate would make after one context."""
        column = np.array(context, np.uint32).reshape(-1, 1)
        grams = cls(column.repeat(len(candidates), axis=1), candidates)
        grams.context_ids = hash_columns(column, u64(0)).repeat(len(candidates))
        return grams

    @cached_property
    def context_ids(self) -> Hashes:
        return hash_columns(self.contexts, u64(0))

    @cached_property
    def blocks(self) -> Hashes:
        return pack(self.context_ids, self.symbols)

    def keep(self, wanted: Flags) -> "Grams":
        chosen = np.flatnonzero(wanted)
        contexts = np.ascontiguousarray(self.contexts.take(chosen, axis=1))
        return Grams(contexts, self.symbols[chosen], self.at[chosen], np.searchsorted(chosen, self.bounds))

    def distinct(self, ids: Hashes) -> "Grams":
        """Keep the first of each id within each sequence."""
        first = _first_sightings(ids, self.bounds)
        return self if first.all() else self.keep(first)


@dataclass
class Batch:
    """Sequences laid end to end: token ids, or the values of series."""

    data: Any
    bounds: Indexes
    weights: Floats | None = None
    """One for each element of `data`. They must not depend on any key."""
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, sequences: Sequence[Any], weights: Sequence[Floats] | None = None) -> Self:
        bounds = np.zeros(len(sequences) + 1, np.int64)
        np.cumsum([len(sequence) for sequence in sequences], out=bounds[1:])
        return cls(np.concatenate(sequences), bounds, np.concatenate(weights) if weights else None)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def shared(self, name: Hashable, make: Callable[[], T]) -> T:
        if name not in self._shared:
            self._shared[name] = make()
        value: T = self._shared[name]
        return value

    def grams(self, width: int, symbols: Symbols | None = None) -> Grams:
        """Every position with a full context. Openings are never padded: all texts would share them."""
        return Grams(*_slide(self.data if symbols is None else symbols, self.bounds, width))

    def fresh_contexts(self, width: int) -> Grams:
        def make() -> Grams:
            grams = self.grams(width)
            return grams.distinct(grams.context_ids)

        return self.shared(("contexts", width), make)


def pack(high: Any, low: Any) -> Hashes:
    """AES input: (n, 2) little-endian words."""
    blocks = np.empty((np.broadcast(high, low).size, 2), "<u8")
    blocks[:, 0], blocks[:, 1] = high, low
    return blocks


@kernel(lambda columns, start: 2 * columns.size)
def hash_columns(columns: Symbols, start: Any) -> Hashes:
    hashes = np.full(columns.shape[1], start, np.uint64)
    for row in range(columns.shape[0]):
        for i in range(columns.shape[1]):
            hashes[i] = absorb(hashes[i], columns[row, i])
    return hashes


@kernel(lambda symbols, bounds, width: len(symbols) * (width + 2) // 4)
def _slide(symbols: Symbols, bounds: Indexes, width: int) -> tuple[Symbols, Symbols, Indexes, Indexes]:
    owned = np.zeros(len(bounds), np.int64)
    for s in range(len(bounds) - 1):
        owned[s + 1] = owned[s] + max(0, bounds[s + 1] - bounds[s] - width)
    at = np.empty(owned[-1], np.int64)
    rows = np.empty((width + 1, owned[-1]), np.uint32)
    for s in range(len(bounds) - 1):
        for i in range(owned[s + 1] - owned[s]):
            at[owned[s] + i] = bounds[s] + width + i
    for row in range(width + 1):
        for i in range(len(at)):
            rows[row, i] = symbols[at[i] - width + row]
    return rows[:width], rows[width], at, owned


@kernel(lambda ids, bounds: 2 * len(ids))
def _first_sightings(ids: Hashes, bounds: Indexes) -> Flags:
    size = 64
    for s in range(len(bounds) - 1):
        while size < 4 * (bounds[s + 1] - bounds[s]):
            size *= 2
    # An open-addressed table of indexes. Those below a sequence's start count as empty slots.
    table = np.full(size, -1, np.int64)
    first = np.zeros(len(ids), np.bool_)
    for s in range(len(bounds) - 1):
        for i in range(bounds[s], bounds[s + 1]):
            slot = np.int64(mix(ids[i]) & u64(size - 1))
            while table[slot] >= bounds[s] and ids[table[slot]] != ids[i]:
                slot = (slot + 1) & (size - 1)
            if table[slot] < bounds[s]:
                table[slot] = i
                first[i] = True
    return first
