"""Lines up two runs of words, and shows where they differ."""

from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel, Levenshtein

from wmledger.model.content import Content
from wmledger.model.findings import Change
from wmledger.scoring.fingerprints import SHINGLE
from wmledger.scoring.kernels import Flags, Hashes
from wmledger.scoring.words import words_of, written_words


class Run(NamedTuple):
    """`size` words from `old` on in one text are those from `new` on in the other."""

    old: int
    new: int
    size: int


def _common_runs(old: list[int], new: list[int]) -> list[Run]:
    # Indel keeps a bit for every pair of words; Levenshtein needs only linear memory.
    small = len(old) * len(new) < 1 << 30
    edits = Indel.editops(old, new) if small else Levenshtein.editops(old, new, score_hint=1024)
    return [Run(block.a, block.b, block.size) for block in edits.as_matching_blocks() if block.size]


def _grown(runs: list[Run], old: list[int], new: list[int]) -> list[Run]:
    """A common subsequence may pair a run's outer words with far-off ones; take them back."""
    grown = [Run(0, 0, 0)]
    for (a, b, size), after in zip(runs, [*runs[1:], Run(len(old), len(new), 0)], strict=False):
        last = grown[-1]
        while a > last.old + last.size and b > last.new + last.size and old[a - 1] == new[b - 1]:
            a, b, size = a - 1, b - 1, size + 1
        while a + size < after.old and b + size < after.new and old[a + size] == new[b + size]:
            size += 1
        grown.append(Run(a, b, size))
    return grown[1:]


def _without_chance(runs: list[Run]) -> list[Run]:
    """Unrelated texts share stray words. Keep a short run only if it lines up with a kept one nearby."""
    kept = [run.size >= 3 for run in runs]
    for order in (range(len(runs)), range(len(runs) - 1, -1, -1)):
        near: Run | None = None
        for i in order:
            run = runs[i]
            if near and not kept[i]:
                drift = abs(run.old - run.new - near.old + near.new)
                gap = max(run.new - near.new - near.size, near.new - run.new - run.size)
                kept[i] = (drift == 0 and gap <= 8) or (drift <= 2 and gap <= 2)
            near = run if kept[i] else near
    return [run for run, keep in zip(runs, kept, strict=True) if keep]


def align(old: Hashes, new: Hashes, anchor: int = -1) -> list[Run]:
    """The runs that the two share, in order. `anchor` is a word of `new` that starts a shared shingle."""
    if np.array_equal(old, new):
        return [Run(0, 0, len(old))]
    old_low, old_high, new_low, new_high = 0, len(old), 0, len(new)
    shingle = new[anchor : anchor + SHINGLE].tobytes() if anchor >= 0 else b""
    if shingle and (at := old.tobytes().find(shingle) // 8) >= 0:
        # An excerpt is sought only in the part of the longer text where it can lie.
        old_low, old_high = max(0, at - 2 * anchor - 200), at + 2 * (len(new) - anchor) + 200
        new_low, new_high = max(0, anchor - 2 * at - 200), anchor + 2 * (len(old) - at) + 200
    a, b = old[old_low:old_high].view(np.int64).tolist(), new[new_low:new_high].view(np.int64).tolist()
    runs = _grown(_without_chance(_common_runs(a, b)), a, b)
    return [Run(run.old + old_low, run.new + new_low, run.size) for run in runs]


def shared_words(runs: list[Run], length: int) -> Flags:
    """Which words of the new text are in the runs."""
    shared = np.zeros(length, np.bool_)
    for run in runs:
        shared[run.new : run.new + run.size] = True
    return shared


def gaps(runs: list[Run], old_length: int, new_length: int) -> list[tuple[range, range]]:
    """The words of each text before, between and after the runs."""
    ends = [(0, 0), *((run.old + run.size, run.new + run.size) for run in runs)]
    starts = [*((run.old, run.new) for run in runs), (old_length, new_length)]
    return [(range(a, c), range(b, d)) for (a, b), (c, d) in zip(ends, starts, strict=True)]


def word_diff(old: Content, new: Content) -> list[Change]:
    """The `same` and `added` stretches spell out `new`. Case, spacing and punctuation are no change."""
    old_words, new_words = words_of([old, new])
    runs = align(old_words, new_words)
    (before, old_starts, old_ends), (after, starts, ends) = written_words(old), written_words(new)
    changes, done = [], 0
    for removed, added in gaps(runs, len(old_words), len(new_words)):
        if not removed and not added:
            continue
        start = starts[added.start] if added.start < len(starts) else max(ends[-1:] or [0])
        end = ends[added[-1]] if added else start
        changes.append(Change("same", after[done:start]))
        if removed:
            changes.append(Change("removed", before[old_starts[removed[0]] : old_ends[removed[-1]]]))
        changes.append(Change("added", after[start:end]))
        done = end
    return [change for change in (*changes, Change("same", after[done:])) if change.text]
