"""Content as a run of words, folded for case, spacing, punctuation, accents and Unicode form.

In scripts written without spaces each character is a word, and counts for less. Each value of a
series is a word too. Folding uses Unicode 3.2, which Python keeps frozen.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any
from unicodedata import ucd_3_2_0 as ucd

import numpy as np

from wmledger.model.content import Content
from wmledger.scoring.kernels import Floats, Hashes, Indexes, Symbols, helper, kernel, mix, u64
from wmledger.scoring.views import INVISIBLE, LOOK_ALIKES

CHARACTER_WEIGHT = 0.4
_NOT_ASCII = re.compile("[^\0-\x7f]")
_DROPPED = re.compile(f"[{INVISIBLE}\u0300-\u036f\u2019\u3099\u309a\ufe00-\ufe0f\U000e0000-\U000e01ef]")


@cache
def _fold(character: str) -> str:
    folded = ""
    for part in ucd.normalize("NFKD", character):
        category = ucd.category(part)
        if category == "Cf" or _DROPPED.match(part):
            continue
        if category == "Cn":
            folded += " " if "\u2000" <= part < "\u2c00" or "\U0001f000" <= part < "\U00020000" else part
        elif category[0] in "LMN":
            # Through the capital, so that both cases of a look-alike fold alike.
            folded += part.upper().translate(LOOK_ALIKES).lower().translate(LOOK_ALIKES)
        else:
            folded += " "
    return folded


def _folded(text: str) -> str:
    return text if text.isascii() else _NOT_ASCII.sub(lambda found: _fold(found[0]), text)


@helper
def _unspaced(code: Any) -> bool:
    """Thai and Lao, Myanmar, Khmer, kana and Han."""
    return bool(
        0x0E00 <= code < 0x0F00
        or 0x1000 <= code < 0x10A0
        or 0x1780 <= code < 0x1800
        or 0x3040 <= code < 0xA000
        or 0x20000 <= code < 0x32400
    )


@kernel(lambda codes: 2 * len(codes))
def _split(codes: Symbols) -> tuple[Hashes, Indexes, Indexes]:
    """Each word's id, start and end. The last code must be a separator. An odd id is a lone character."""
    ids = np.empty(len(codes), np.uint64)
    starts, ends = np.empty(len(codes), np.int64), np.empty(len(codes), np.int64)
    count, start, state = 0, -1, u64(0)
    for i in range(len(codes)):
        code = int(codes[i])
        alone = code > 127 and _unspaced(code)
        if 97 <= code | 32 <= 122 or 48 <= code <= 57 or (code > 127 and not alone):
            if start < 0:
                start, state = i, u64(0xCBF29CE484222325)
            state = (state ^ u64(code | 32 if code < 128 else code)) * u64(0x100000001B3)
        elif code != 39:  # an apostrophe neither joins nor parts
            if start >= 0:
                ids[count], starts[count], ends[count] = mix(state) << u64(1), start, i
                count, start = count + 1, -1
            if alone:
                ids[count], starts[count], ends[count] = mix(u64(code)) | u64(1), i, i + 1
                count += 1
    return ids[:count].copy(), starts[:count], ends[:count]


def _codes(text: str) -> Symbols:
    return np.frombuffer(f"{text} ".encode("utf-32-le"), np.uint32)


def _spelled(content: Content) -> str:
    if content.values is None:
        return content.text or ""
    return " ".join(f"{value:.2f}" for value in content.values)


def _word_text(content: Content) -> str:
    return _folded(content.text or "") if content.values is None else _spelled(content).replace(".", "'")


def words_of(contents: Sequence[Content]) -> list[Hashes]:
    texts = [_word_text(content) for content in contents]
    ids, starts, _ = _split(_codes(" ".join(texts)))
    edges = np.searchsorted(starts, np.cumsum([0, *(len(text) + 1 for text in texts)])).tolist()
    return [ids[low:high] for low, high in pairwise(edges)]


def weigh(words: Hashes) -> Floats:
    return np.where(words & u64(1), CHARACTER_WEIGHT, 1.0)


def written_words(content: Content) -> tuple[str, list[int], list[int]]:
    """The content as written, and where each word starts and ends in it."""
    text = _spelled(content)
    _, starts, ends = _split(_codes(_word_text(content)))
    if not text.isascii():
        origin = np.arange(len(text)).repeat([1 if each < "\x80" else len(_fold(each)) for each in text])
        starts, ends = origin[starts], origin[ends - 1] + 1
    return text, starts.tolist(), ends.tolist()
