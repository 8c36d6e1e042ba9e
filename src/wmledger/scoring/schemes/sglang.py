"""SGLang's Gumbel-max format, which hashes with MurmurHash3. A keyed coin picks between dual keys."""

import math
import secrets
from collections.abc import Hashable, Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from wmledger.scoring.grams import Grams
from wmledger.scoring.kernels import LOW, Floats, Symbols, helper, kernel, u64
from wmledger.scoring.rules import gumbel_max
from wmledger.scoring.schemes.base import Config, GramScheme, OpenShare, Width

HexKey = Annotated[str, Meta(pattern=r"\A(0[xX])?[0-9a-fA-F]{1,16}\Z")]


@helper
def _rotate(x: Any, by: Any) -> Any:
    x &= LOW
    return (x << by) | (x >> (u64(32) - by))


@kernel(lambda prefix, words: 4 * (words.size + words.shape[1]))
def murmur(prefix: Symbols, words: Symbols) -> Symbols:
    """MurmurHash3 x86_32, seed 0, of `prefix` followed by each column of `words`."""
    start = u64(0)
    for word in prefix:
        start = _mix_in(start, u64(word))
    hashes = np.full(words.shape[1], start, np.uint32)
    for row in range(len(words)):
        for i in range(len(hashes)):
            hashes[i] = _mix_in(u64(hashes[i]), u64(words[row, i]))
    for i in range(len(hashes)):
        h = u64(hashes[i]) ^ u64(4 * (len(prefix) + len(words)))
        h = ((h ^ (h >> u64(16))) * u64(0x85EBCA6B)) & LOW
        h = ((h ^ (h >> u64(13))) * u64(0xC2B2AE35)) & LOW
        hashes[i] = h ^ (h >> u64(16))
    return hashes


@helper
def _mix_in(h: Any, word: Any) -> Any:
    scrambled = u64(0x1B873593) * _rotate(u64(0xCC9E2D51) * word, u64(15))
    return (u64(5) * _rotate(h ^ scrambled, u64(13)) + u64(0xE6546B64)) & LOW


def halves(*keys: str) -> Symbols:
    return np.array([int(key, 16) for key in keys], "<u8").view("<u4")


class SglangConfig(Config, frozen=True, kw_only=True):
    key: HexKey
    key_b: HexKey | None = None
    context_window: Width = 4
    mixing_probability: OpenShare = 0.5
    max_probability: Annotated[float, Meta(gt=0, le=1)] = 1.0
    default_enabled: bool = False
    enforce_all: bool = False

    def __post_init__(self) -> None:
        if self.key_b is None and self.mixing_probability != 0.5:
            raise ValueError("`mixing_probability` needs `key_b`")


class Sglang(GramScheme[SglangConfig]):
    name = "sglang"
    config_type = SglangConfig
    secret_fields = ("key", "key_b")
    profile_fields = ("context_window", "mixing_probability")
    spellings: ClassVar[Mapping[str, str]] = dict.fromkeys(secret_fields, "a quoted string of 1 to 16 hex digits")

    def __init__(self, config: SglangConfig) -> None:
        super().__init__(config)
        self.width = config.context_window

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> "Sglang":
        return super().parse({name: value for name, value in fields.items() if value is not None})

    @classmethod
    def fresh_secret(cls, fields: Mapping[str, Any]) -> dict[str, Any]:
        # A stored key says whether it has a `key_b`; a new one has it if a mixing probability is given.
        dual = fields["key_b"] if "key_b" in fields else fields.get("mixing_probability") is not None
        return {
            "key": secrets.token_hex(8),
            "key_b": secrets.token_hex(8) if dual else None,
            # SGLang marks nothing unless asked to, and a key made here is meant to be used.
            "default_enabled": fields.get("default_enabled", True),
        }

    def secret_shape(self) -> dict[str, Any]:
        return {"key_b": self.config.key_b and "0"}

    def identities(self) -> set[Hashable]:
        """A key collapses into 32 bits before any text is mixed in."""
        keys = [key for key in (self.config.key, self.config.key_b) if key]
        return {(self.name, int(murmur(halves(key), np.zeros((0, 1), np.uint32))[0])) for key in keys}

    def stream(self) -> Hashable:
        return self.width

    def scores(self, grams: Grams) -> Floats:
        config = self.config
        words = np.stack([murmur(halves(), grams.contexts), grams.symbols])
        hashes = murmur(halves(config.key), words)
        if config.key_b is not None:
            coins = murmur(halves(config.key, config.key_b), words[:1])
            takes_a = coins < math.floor(config.mixing_probability * 2**32)
            hashes = np.where(takes_a, hashes, murmur(halves(config.key_b), words))
        tails: Floats = (2.0**32 - 0.5 - hashes) / 2.0**32
        return tails

    def apply(self, grams: Grams, probabilities: Floats, rng: np.random.Generator) -> Floats:
        if probabilities.max() > self.config.max_probability:
            return probabilities
        return gumbel_max(probabilities, self.scores(grams))
