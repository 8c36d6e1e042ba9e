"""Tests many contents against many keys.

A content is cut into overlapping segments, and each segment is tested in each of its views. Segments
share the content's alpha equally; within one, the most repaired view takes half, and the others share
the rest. Segments keep time linear and memory flat, and stop the early part of a long document from
using up the contexts of a marked passage further on.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from wmledger.model.content import Content, Weights
from wmledger.scoring.grams import Batch
from wmledger.scoring.kernels import Floats
from wmledger.scoring.schemes.base import Scheme
from wmledger.scoring.tokenizer import Tokenizer, as_symbols
from wmledger.scoring.views import origins, views
from wmledger.scoring.weights import token_weights

SEGMENT_CHARACTERS = 65_536
SEGMENT_NUMBERS = 16_384
BATCH_SYMBOLS = 40_000
"""A batch's AES input and output then stay in the processor's cache."""


class Detector(NamedTuple):
    """A key with its secret and tokenizer."""

    scheme: Scheme[Any]
    tokenizer: Tokenizer | None = None


class Piece(NamedTuple):
    content: int
    offset: int
    view: str
    log_share: float
    """ln of its share of the content's alpha."""
    given: str | None
    """The segment as given, if it is text."""
    form: Any
    """The view's text, or an array of numbers."""
    counted: float
    """The part of it that counts towards the content's length."""


def _segments(length: int, size: int) -> range:
    return range(0, max(1, length - size // 16), size - size // 16)


def _pieces(index: int, content: Content, by_text: bool) -> Iterator[Piece]:
    data: Any = content.text
    if content.values is not None:
        data = np.array(content.values, np.float64)
    elif content.token_ids is not None and not by_text:
        data = as_symbols(content.token_ids)
    size = SEGMENT_CHARACTERS if isinstance(data, str) else SEGMENT_NUMBERS
    starts = _segments(len(data), size)
    for start in starts:
        part = data[start : start + size]
        given, forms = (part, views(part)) if isinstance(part, str) else (None, {"given": part})
        counted = 1 if start == starts[-1] else 15 / 16
        for number, (view, form) in enumerate(forms.items(), 1):
            log_share = -math.log(len(starts) * (min(2, number) if number == len(forms) else 2 * (len(forms) - 1)))
            yield Piece(index, start, view, log_share, given, form, counted * (view == "given"))


class Scan:
    """Every key's result for every content, as (keys, contents) arrays. Call `passages` to place a mark."""

    def __init__(
        self, contents: Sequence[Content], weights: Sequence[Weights | None], detectors: Sequence[Detector]
    ) -> None:
        self._detectors, self._weights = detectors, weights
        self._pieces = [p for i, content in enumerate(contents) for p in _pieces(i, content, weights[i] is not None)]
        self._symbols: dict[Tokenizer | None, list[Any]] = {}
        self._owner = np.array([piece.content for piece in self._pieces])
        self._first = np.searchsorted(self._owner, np.arange(len(contents) + 1))
        results = np.zeros((4, len(detectors), len(self._pieces)))
        self.lengths = np.zeros((len(detectors), len(contents)))
        by_tokenizer = defaultdict(list)
        for k, detector in enumerate(detectors):
            by_tokenizer[detector.tokenizer].append(k)
        for tokenizer, keys in by_tokenizer.items():
            symbols = self._symbols[tokenizer] = self._encode(tokenizer)
            counts = [len(each) * piece.counted for each, piece in zip(symbols, self._pieces, strict=True)]
            self.lengths[keys] = np.add.reduceat(counts, self._first[:-1])
            for part, batch in self._batches(tokenizer):
                for k in keys:
                    for row, values in zip(results, detectors[k].scheme.test(batch), strict=True):
                        row[k, part] = values
        self._piece_log_p: Floats = results[0] - [piece.log_share for piece in self._pieces]
        self.log_p = np.minimum(np.minimum.reduceat(self._piece_log_p, self._first[:-1], axis=1), 0)
        """Corrected for segments, views and windows."""
        # A disguise splits words into more tokens, so only the most repaired view says how much there is to test.
        most_repaired = [piece.view == "given" for piece in self._pieces[1:]] + [True]
        self.scored = np.maximum.reduceat(results[2] * most_repaired, self._first[:-1], axis=1)
        self.tried = np.add.reduceat(results[3], self._first[:-1], axis=1)
        self._results = results

    def _encode(self, tokenizer: Tokenizer | None) -> list[Any]:
        symbols = [piece.form for piece in self._pieces]
        texts = [i for i, piece in enumerate(self._pieces) if piece.given is not None]
        for part in _runs([len(symbols[i]) for i in texts], 500_000) if tokenizer else []:
            assert tokenizer is not None
            for i, encoded in zip(texts[part], tokenizer.encode([symbols[i] for i in texts[part]]), strict=True):
                symbols[i] = encoded
        return symbols

    def _batches(self, tokenizer: Tokenizer | None) -> Iterator[tuple[slice, Batch]]:
        symbols, weighted = self._symbols[tokenizer], any(self._weights)
        for part in _runs([len(each) for each in symbols], 0 if weighted else BATCH_SYMBOLS):
            piece = self._pieces[part.start]
            if (weights := self._weights[piece.content]) and tokenizer:
                ends = np.append(0, tokenizer.offsets(piece.form)[:, 1])
                edges = piece.offset + origins(piece.given or "", piece.view)[ends]
                yield part, Batch.of(symbols[part], [token_weights(weights, edges)])
            else:
                yield part, Batch.of(symbols[part])

    def best_piece(self, key: int, content: int) -> tuple[str, float, int]:
        """The view, z and positions scored of the piece with the strongest evidence."""
        best, stop = self._first[content], self._first[content + 1]
        if stop - best > 1:
            best += self._piece_log_p[key, best:stop].argmin()
        return (self._pieces[best].view, self._results.item(1, key, best), int(self._results.item(2, key, best)))

    def passages(self, key: int, log_alphas: dict[int, float]) -> dict[int, list[tuple[int, int]]]:
        """For each flagged content (with the level it was flagged at), the stretches that the key marks."""
        scheme, tokenizer = self._detectors[key]
        log_p, chosen = self._piece_log_p[key].tolist(), dict[tuple[int, int], int]()
        for content, log_alpha in log_alphas.items():
            for i in range(self._first[content], self._first[content + 1]):
                segment = content, self._pieces[i].offset
                if log_p[i] <= (log_p[chosen[segment]] if segment in chosen else log_alpha + 1e-9):
                    chosen[segment] = i
        by_level = defaultdict(list)
        for (content, _), i in chosen.items():
            by_level[log_alphas[content]].append(i)
        found = defaultdict[int, list[tuple[int, int]]](list)
        for log_alpha, indexes in by_level.items():
            symbols = [self._symbols[tokenizer][i] for i in indexes]
            for i, each, stretches in zip(indexes, symbols, scheme.passages(Batch.of(symbols), log_alpha), strict=True):
                piece = self._pieces[i]
                if piece.given is not None and tokenizer:
                    stretches = _in_characters(stretches, len(each), piece, tokenizer)
                found[piece.content] += [(piece.offset + start, piece.offset + end) for start, end in stretches]
        return {content: _merged(stretches) for content, stretches in found.items()}


def _in_characters(
    stretches: list[tuple[int, int]], n: int, piece: Piece, tokenizer: Tokenizer
) -> list[tuple[int, int]]:
    given = piece.given or ""
    if stretches == [(0, n)]:
        return [(0, len(given))]
    offsets, origin = tokenizer.offsets(piece.form), origins(given, piece.view)
    return [(int(origin[offsets[start, 0]]), int(origin[offsets[end - 1, 1]])) for start, end in stretches]


def _merged(stretches: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(stretches):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _runs(sizes: list[int], limit: int) -> Iterator[slice]:
    """Consecutive runs that each end as soon as they reach `limit`."""
    start = total = 0
    for stop, size in enumerate(sizes, 1):
        total += size
        if total >= limit or stop == len(sizes):
            yield slice(start, stop)
            start, total = stop, 0
