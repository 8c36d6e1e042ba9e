"""What happens to a text on its way to an analyst: handling keeps its words, and editing does not."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wmledger.scoring.kernels import Symbols

HOST_WORDS = 2000


def wrapped(text: str, columns: int = 60) -> str:
    return "\n".join(textwrap.fill(line, columns) for line in text.split("\n"))


def odd_spaces(text: str) -> str:
    return text.replace(" ", "\xa0")


def typeset(text: str) -> str:
    return re.sub(r'"(?=\w)', "\u201c", text).replace('"', "\u201d").replace("'", "\u2019")


HANDLINGS: dict[str, Callable[[str], str]] = {
    "clean": str,
    "wrapped at 60 columns": wrapped,
    "non-breaking spaces": odd_spaces,
    "zero-width characters": lambda text: re.sub(r"(\w\w)(?=\w)", "\\1\u200b", text),
    "Cyrillic look-alikes": lambda text: text.translate(str.maketrans("aceopxyACEOP", "асеорхуАСЕОР")),
    "typographic quotes, CRLF": lambda text: typeset(text).replace("\n", "\r\n"),
}
PASTINGS: dict[str, Callable[[str], str]] = {
    f"pasted into {HOST_WORDS:,} words": str,
    "wrapped, odd spaces, pasted": lambda text: odd_spaces(wrapped(text)),
}


class Pasted(NamedTuple):
    text: str
    start: int
    end: int

    def overlap(self, spans: Sequence[tuple[int, int]]) -> float:
        """Intersection over union, with spans that do not overlap each other."""
        shared = sum(max(0, min(end, self.end) - max(start, self.start)) for start, end in spans)
        return shared / (sum(end - start for start, end in spans) + self.end - self.start - shared)


def pasted(passage: str, words: Sequence[str], handle: Callable[[str], str], rng: np.random.Generator) -> Pasted:
    """The passage at a random place in a random stretch of `words`, all of it handled alike."""
    first = int(rng.integers(max(1, len(words) - HOST_WORDS)))
    host = words[first : first + HOST_WORDS]
    at = int(rng.integers(len(host) + 1))
    before, passage, after = (handle(part) for part in (" ".join(host[:at]), passage, " ".join(host[at:])))
    return Pasted(f"{before}\n\n{passage}\n\n{after}", len(before) + 2, len(before) + 2 + len(passage))


def edited(tokens: Symbols, part: float, stock: Symbols, rng: np.random.Generator) -> list[int]:
    """With `part` of the tokens each replaced, followed by an insertion, or deleted. New ones come from `stock`."""
    result = [[token] for token in tokens.tolist()]
    for at in rng.permutation(len(tokens))[: round(part * len(tokens))]:
        new = int(rng.choice(stock))
        result[at] = ([new], [*result[at], new], [])[rng.integers(3)]
    return [token for each in result for token in each]


def stitched(sources: Sequence[Symbols], piece: int, length: int, rng: np.random.Generator) -> list[int]:
    """A forgery that needs no key: runs of `piece` tokens, each from a random place in a random source."""
    tokens: list[int] = []
    for _ in range(-(-length // piece)):
        source = sources[int(rng.integers(len(sources)))]
        tokens += source[rng.integers(max(1, len(source) - piece + 1)) :][:piece].tolist()
    return tokens[:length]
