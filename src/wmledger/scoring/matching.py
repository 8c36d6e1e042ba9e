"""Decides whether a candidate record accounts for a content."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from wmledger.model.findings import Match
from wmledger.scoring.alignment import align, gaps, shared_words
from wmledger.scoring.fingerprints import SHINGLE, Hits
from wmledger.scoring.kernels import Flags, Hashes
from wmledger.scoring.words import weigh

MOST = 0.55
SOME = 0.2
"""What must be left of a generation, or be ours of the content, for a match through edits."""
MIN_WORDS = 20
MIN_WHOLE_WORDS = 12
"""Enough when content and record are nearly the same. Anything shorter is a stock phrase."""


class Candidate(NamedTuple):
    position: int
    valid_at: datetime
    words: Hashes
    generation: int
    """The record itself, or the generation that it was edited from."""
    generated_words: Hashes
    editors: tuple[str, ...] = ()


class Search(NamedTuple):
    """A content's words, and what the index found for them."""

    words: Hashes
    hits: Hits
    candidates: Sequence[Candidate]


def _boilerplate(search: Search) -> Flags:
    """The words whose nearest stored shingle is common, as is the next one. A lone one is just an idiom."""
    common, at = np.array([False, *search.hits.common, False]), np.array(search.hits.at) + SHINGLE // 2
    in_run = common[1:-1] & (common[:-2] | common[2:])
    if not in_run.any():
        return np.zeros(len(search.words), np.bool_)
    flags: Flags = in_run[np.searchsorted((at[1:] + at[:-1]) / 2, np.arange(len(search.words)))]
    return flags


def _confirm(search: Search, record: Candidate) -> tuple[int, Match] | None:
    words, anchor = search.words, search.hits.candidates[record.position]
    runs = align(record.words, words, anchor)
    aligned = sum(run.size for run in runs)
    if aligned < MIN_WHOLE_WORDS:
        return None
    shared, weight = shared_words(runs, len(words)), weigh(words)
    total, own = weight[shared].sum(), weight[shared & ~_boilerplate(search)].sum()
    missed = weight.sum() - total, weigh(record.words).sum() - total
    shares = [own / (own + each + 1e-9) for each in missed]
    if not (
        (own >= MIN_WORDS and max(shares) >= MOST)
        or (own >= MIN_WHOLE_WORDS and min(shares) >= 0.75)
        or (total >= MIN_WHOLE_WORDS and max(missed) <= max(1.01, total / 50))
    ):
        return None
    ours = shared
    if record.editors:
        kept = align(record.generated_words, record.words)
        generated, ours = shared_words(kept, len(record.words)), np.zeros(len(words), np.bool_)
        for old, new, size in runs:
            ours[new : new + size] = generated[old : old + size]
        if ours.sum() < max(MIN_WHOLE_WORDS, SOME * min(len(words), len(record.generated_words))):
            return None
        # A part of an edit that is mostly the editor's own words is not ours; the edit as a whole is.
        if ours.sum() * 2 < aligned and ours.sum() * 2 < generated.sum() + (aligned < 0.9 * len(record.words)):
            return None
    sizes = [(len(old), len(new)) for old, new in gaps(runs, len(record.words), len(words))]
    # At an end, many words on one side only are an excerpt's or a paste's edge, and no change.
    ends = [max(size) if max(size) <= 3 else min(size) for size in (sizes[0], sizes[-1])]
    changed = sum(max(size) for size in sizes[1:-1]) + sum(ends)
    coverage, record_coverage = round(float(ours.mean()), 4), round(aligned / len(record.words), 4)
    return aligned, Match(record.position, coverage, record_coverage, changed, record.generation, record.editors)


def best_match(search: Search) -> Match | None:
    """The record that shares the most words, then the one with the fewest changes, then the earliest."""
    confirmed = [
        ((-found[0], found[1].changed_words, record.valid_at, record.position), found[1])
        for record in search.candidates
        if (found := _confirm(search, record))
    ]
    return min(confirmed, key=lambda each: each[0])[1] if confirmed else None
