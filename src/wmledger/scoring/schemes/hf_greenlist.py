"""transformers' green list: the head of a permutation that torch draws with a Mersenne Twister.

A list depends only on the low 32 bits of its seed, so distinct (seed, token) pairs are what count.
Tokens under one seed are drawn without replacement, which makes the binomial tail conservative.
"""

import secrets
import threading
import weakref
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from wmledger.model.errors import InputError
from wmledger.scoring.grams import Batch, Grams
from wmledger.scoring.kernels import LOW, Flags, Floats, Hashes, Indexes, Symbols, helper, kernel, mix, u64
from wmledger.scoring.rules import favour_green
from wmledger.scoring.schemes.base import Config, GramScheme, OpenShare, Width, check_range

Bitmaps = NDArray[np.uint8]

PUBLIC_KEY = 15485863
TABLE_SIZE = 1_000_003
CACHE_BYTES = 160 << 20
"""For the lefthash lists of the commonest tokens; pages are only touched as lists are made."""
MEMO_BITS = 23
"""Selfhash has too many seeds to keep lists, so it remembers up to 2^bits single answers instead."""


@helper
def _twist(seed: Any, words: Symbols) -> None:
    """MT19937 as one long recurrence: words[624 + i] becomes output i before tempering."""
    x = seed & LOW
    for i in range(624):
        words[i] = x
        x = (u64(1812433253) * (x ^ (x >> u64(30))) + u64(i + 1)) & LOW
    for start in range(0, len(words) - 624, 224):
        # A word depends on none of the 226 before it, so these can all be made at once.
        a, b, c, out = words[start:], words[start + 1 :], words[start + 397 :], words[start + 624 :]
        for i in range(min(224, len(out))):
            y = (u64(a[i]) & u64(0x80000000)) | (u64(b[i]) & u64(0x7FFFFFFF))
            out[i] = u64(c[i]) ^ (y >> u64(1)) ^ ((y & u64(1)) * u64(0x9908B0DF))


@helper
def _swaps(seed: Any, size: int, words: Symbols) -> Symbols:
    """What each step of torch's shuffle swaps with: i + R(seed)[i] mod (size - i)."""
    _twist(seed, words)
    out = words[624:]
    for i in range(len(out)):
        y = u64(out[i])
        y ^= y >> u64(11)
        y ^= (y << u64(7)) & u64(0x9D2C5680)
        y ^= (y << u64(15)) & u64(0xEFC60000)
        draw, left = np.float64(np.int64(y ^ (y >> u64(18)))), np.float64(size - i)
        out[i] = i + np.int64(draw - np.floor(draw / left) * left)  # exact, and it vectorises
    return out


@kernel(lambda seed, size, count: 6 * count)
def shuffle_head(seed: Any, size: int, count: int) -> Symbols:
    """The first `count` entries of `torch.randperm(size)` on a CPU."""
    order = np.arange(size, dtype=np.uint32)
    swaps = _swaps(seed, size, np.empty(624 + count, np.uint32))
    for i in range(count):
        order[i], order[swaps[i]] = order[swaps[i]], order[i]
    return order[:count]


@helper
def _reaches_head(token: int, swaps: Symbols) -> bool:
    """Follow one token through the shuffle, with no array to permute."""
    place, step = token, 0
    while True:
        ahead = swaps[step : place + 1]
        hits = 0
        for i in range(len(ahead)):
            hits += int(ahead[i] == place)
        if hits or place >= len(swaps):
            return hits > 0
        place, step = int(swaps[place]), place + 1


@kernel(lambda size, count, seeds, *_: 6 * (count + 624) * len(seeds))
def _green(
    size: int, count: int, seeds: Hashes, symbols: Symbols, slots: Indexes, lists: Bitmaps, made: Flags, memo: Hashes
) -> Floats:
    """1 for each green token. Row `slot` of `lists` keeps that seed's list as a bitmap. With slot -1,
    `memo` keeps just this answer, in the low bit of a word that names the seed and the token."""
    out = np.zeros(len(seeds))
    words = np.empty(624 + count, np.uint32)
    order = np.empty(size, np.uint32)
    for n in range(len(seeds)):
        token, slot = int(symbols[n]), slots[n]
        if token >= size:
            continue
        if slot < 0:
            question = (seeds[n] << u64(32)) | u64(4 * token + 2)
            at = mix(question) & u64(len(memo) - 1)
            if memo[at] ^ question > u64(1):
                memo[at] = question | u64(_reaches_head(token, _swaps(seeds[n], size, words)))
            out[n] = memo[at] & u64(1)
            continue
        bitmap = lists[slot]
        if not made[slot]:
            swaps = _swaps(seeds[n], size, words)
            for i in range(size):
                order[i] = i
            for i in range(count):
                chosen, order[swaps[i]] = int(order[swaps[i]]), order[i]
                bitmap[chosen >> 3] |= 1 << (chosen & 7)
            made[slot] = True
        out[n] = (bitmap[token >> 3] >> (token & 7)) & 1
    return out


class _Lists:
    """The bitmaps of one key. One key at a time has them, so that memory does not grow with keys."""

    lock = threading.Lock()
    current: "_Lists | None" = None

    def __init__(self, owner: object, size: int) -> None:
        self.owner = weakref.ref(owner)
        self.lists = np.zeros((min(size, CACHE_BYTES // (size // 8 + 1)), size // 8 + 1), np.uint8)
        self.made = np.zeros(len(self.lists), np.bool_)
        self.slot_of = np.full(size + 1, -1, np.int64)
        self.seen = np.zeros(size + 1, np.int64)
        self.used = self.asked = 0
        self._memo = np.zeros(1, np.uint64)

    def memo(self, questions: int) -> Hashes:
        """It grows with use, so that one text pays for no large table."""
        self.asked += questions
        if len(self._memo) < min(self.asked, 1 << MEMO_BITS):
            self._memo = np.zeros(1 << min(self.asked.bit_length() + 4, MEMO_BITS), np.uint64)
        return self._memo

    def slots(self, previous: Symbols) -> Indexes:
        """A list is worth keeping from its third use."""
        at = np.minimum(previous, len(self.seen) - 1).astype(np.int64)
        self.seen += np.bincount(at, minlength=len(self.seen))
        wanted = np.flatnonzero((self.seen[:-1] > 2) & (self.slot_of[:-1] < 0))[: len(self.lists) - self.used]
        self.slot_of[wanted] = self.used + np.arange(len(wanted))
        self.used += len(wanted)
        return self.slot_of[at]


class HfGreenListConfig(Config, frozen=True, kw_only=True):
    hashing_key: int = PUBLIC_KEY
    greenlist_ratio: OpenShare = 0.25
    bias: Annotated[float, Meta(gt=0, le=1e30)] = 2.0
    seeding_scheme: Literal["lefthash", "selfhash"] = "lefthash"
    context_width: Width = 1
    vocab_size: Annotated[int, Meta(ge=2, le=TABLE_SIZE)]
    device: Literal["cpu", "cuda"]

    def __post_init__(self) -> None:
        check_range("hashing_key", self.hashing_key, -(2**63), 2**64 - 1, "-2^63 to 2^64-1")


class HfGreenList(GramScheme[HfGreenListConfig]):
    name = "hf-greenlist"
    config_type = HfGreenListConfig
    secret_fields = ("hashing_key",)
    profile_fields = ("greenlist_ratio", "seeding_scheme", "context_width", "vocab_size", "device")
    model_fields = ("vocab_size", "device")
    distortion_free = False
    skips_repeats = False

    def __init__(self, config: HfGreenListConfig) -> None:
        super().__init__(config)
        if config.device == "cuda":
            raise InputError(
                "hf-greenlist text made on CUDA cannot be detected here: torch draws its permutations "
                "differently there, in a way that can depend on the GPU. Mark with hf-synthid instead"
            )
        self.selfhash = config.seeding_scheme == "selfhash"
        self.width = config.context_width - 1 if self.selfhash else 1
        self.count = int(config.vocab_size * config.greenlist_ratio)
        self.rate = self.count / config.vocab_size
        if not self.count:
            raise InputError(f"not a valid {self.name} config: `greenlist_ratio` leaves no token green")
        # Only a seed's low 32 bits count, so each trailing zero of the key halves the number of lists.
        if config.hashing_key % 2**24 == 0 or config.hashing_key == 2**64 - 1:
            raise InputError(f"not a valid {self.name} config: this `hashing_key` gives all contexts a few known lists")

    @classmethod
    def fresh_secret(cls, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {"hashing_key": secrets.randbits(32) | 1}

    def identities(self) -> set[Hashable]:
        return {(self.name, self.config.hashing_key % 2**32)}

    def stream(self) -> Hashable:
        return self.selfhash, self.width, self.config.vocab_size

    def is_public(self) -> bool:
        return self.config.hashing_key % 2**32 == PUBLIC_KEY

    def neighbours(self) -> list[dict[str, Any]]:
        selfhash = [{"seeding_scheme": "selfhash", "context_width": width} for width in range(1, 6)]
        size = self.config.vocab_size
        padded = [{"vocab_size": -(-size // step) * step} for step in (64, 128, 256, 1024)]
        return [{"seeding_scheme": "lefthash", "context_width": 1}, *selfhash, *padded]

    @cached_property
    def _table(self) -> Symbols:
        """Only the entries that this vocabulary reads. The last stands for ids outside it."""
        head = min(self.config.vocab_size + 1, TABLE_SIZE)
        return shuffle_head(u64(self.config.hashing_key % 2**32), TABLE_SIZE, head) + np.uint32(1)

    def seeds(self, grams: Grams) -> Hashes:
        """The engine's seeds: products mod 2^64 - 1."""
        key = self.config.hashing_key
        if not self.selfhash:
            key %= 2**64 - 1
            previous = grams.contexts[0].astype(np.uint64)
            low, high = previous * u64(key & 0xFFFFFFFF), previous * u64(key >> 32)
            # Times 2^32 is a rotation in this modulus, and a carry comes round to the bottom.
            total = low + ((high << u64(32)) | (high >> u64(32)))
            total += total < low
            return np.asarray(np.where(total == u64(2**64 - 1), u64(0), total))
        hashed = self._table.take(np.vstack([grams.contexts, grams.symbols]), mode="clip").astype(np.uint64)
        least = (hashed * hashed[-1] * u64(key % 2**64)).view(np.int64).min(axis=0)
        seeds: Hashes = least.view(np.uint64) - (least < 0)
        return seeds

    def counted(self, batch: Batch) -> Grams:
        grams = batch.shared(("all", self.width), lambda: batch.grams(self.width))
        # After token 0 every key has the same list, and a token outside the vocabulary is in none.
        seeds = self.seeds(grams) & LOW
        keyed = (seeds != 0) & (grams.symbols < self.config.vocab_size)
        return grams.keep(keyed).distinct(((seeds << u64(32)) | grams.symbols)[keyed])

    def scores(self, grams: Grams) -> Floats:
        size = self.config.vocab_size
        with _Lists.lock:
            if _Lists.current is None or _Lists.current.owner() is not self:
                _Lists.current = _Lists(self, size)
            kept = _Lists.current
            slots = np.full(len(grams.symbols), -1) if self.selfhash else kept.slots(grams.contexts[0])
            memo = kept.memo(len(slots) if self.selfhash else 0)
            return _green(size, self.count, self.seeds(grams), grams.symbols, slots, kept.lists, kept.made, memo)

    def apply(self, grams: Grams, probabilities: Floats, rng: np.random.Generator) -> Floats:
        considered = np.argsort(-probabilities, kind="stable")[: 40 if self.selfhash else None]
        green = np.zeros(len(probabilities))
        contexts = np.ascontiguousarray(grams.contexts[:, considered])
        green[considered] = self.scores(Grams(contexts, grams.symbols[considered]))
        return favour_green(probabilities, green, self.config.bias)
