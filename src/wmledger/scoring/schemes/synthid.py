"""The SynthID formats of transformers and of SGLang (whose g-values are DeepMind's)."""

import hashlib
import math
import secrets
import struct
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from msgspec import Meta

from wmledger.model.errors import InputError
from wmledger.scoring.grams import Batch, Grams
from wmledger.scoring.kernels import Floats, Hashes, Indexes, Symbols, helper, kernel, mix, u64
from wmledger.scoring.schemes.base import Config, Count, check_range
from wmledger.scoring.schemes.tournament import Layered

NULL_SAMPLES = 1 << 17
PUBLISHED_KEYS = [654, 400, 836, 123, 340, 443, 597, 160, 57]
"""How the example keys in transformers' and DeepMind's documentation begin."""


@helper
def _step(state: Any, value: Any) -> Any:
    return (state + value) * u64(6364136223846793005) + u64(1)


@kernel(lambda contexts, symbols, start: contexts.size + len(symbols))
def _states(contexts: Symbols, symbols: Symbols, start: Any) -> Hashes:
    states = np.full(len(symbols), start, np.uint64)
    for row in range(len(contexts)):
        for i in range(len(states)):
            states[i] = _step(states[i], u64(contexts[row, i]))
    for i in range(len(states)):
        states[i] = _step(states[i], u64(symbols[i]))
    return states


@kernel(lambda states, keys: 20 * len(states) * len(keys))
def _stirred_bits(states: Hashes, keys: Hashes) -> Hashes:
    bits = np.zeros(len(states), np.uint64)
    for layer in range(len(keys)):
        key = keys[layer]
        for i in range(len(states)):
            x = _step(states[i], key)
            for _ in range(12):
                x = _step(x, u64(1))
                x = (x >> u64(5)) | ((u64(0) - (x >> u64(63))) << u64(59))  # an arithmetic shift
            bits[i] |= ((x >> u64(30)) & u64(1)) << u64(layer)
    return bits


class SynthIdConfig(Config, frozen=True, kw_only=True):
    keys: Annotated[list[int], Meta(min_length=1, max_length=64)]
    ngram_len: Annotated[int, Meta(ge=2, le=65)]
    skip_first_ngram_calls: bool = False

    def __post_init__(self) -> None:
        for key in self.keys:
            check_range("keys", key, -(2**63), 2**63 - 1, "-2^63 to 2^63-1")


S = TypeVar("S", bound=SynthIdConfig)


class SynthId(Layered[S]):
    secret_fields = ("keys",)
    start = u64(1)

    def __init__(self, config: S) -> None:
        super().__init__(config)
        self.width, self.layers = config.ngram_len - 1, len(config.keys)
        self.keys = np.array(config.keys, np.int64).view(np.uint64)

    @classmethod
    def fresh_secret(cls, fields: Mapping[str, Any]) -> dict[str, Any]:
        # With transformers' default table, keys with the same low 16 bits would be one layer.
        lows = secrets.SystemRandom().sample(range(1 << 16), len(fields.get("keys", ())) or 30)
        keys = [secrets.randbits(47) << 16 | low for low in lows]
        return {"keys": keys, "ngram_len": fields.get("ngram_len", 5)}

    def secret_shape(self) -> dict[str, Any]:
        return {"keys": [0] * self.layers}

    def is_public(self) -> bool:
        return self.effective(self.config.keys[: len(PUBLISHED_KEYS)]) == self.effective(PUBLISHED_KEYS)

    def identities(self) -> set[Hashable]:
        return {(self.name, self.effective(self.config.keys))}

    def effective(self, keys: list[int]) -> Hashable:
        """Equal for lists of keys that give the same layers."""
        return tuple(keys)

    @abstractmethod
    def state_bits(self, states: Hashes) -> Hashes: ...

    def states(self, grams: Grams) -> Hashes:
        return _states(grams.contexts, grams.symbols, self.start)

    def bits(self, grams: Grams) -> Hashes:
        return self.state_bits(self.states(grams))

    def masses(self, sums: Indexes) -> Floats:
        return np.bincount(sums, minlength=self.layer_weights.sum() + 1) / len(sums)

    def null(self) -> tuple[Floats, float]:
        """From a fixed sample of states, less three standard errors of its mean score."""
        states = mix(np.arange(NULL_SAMPLES, dtype=np.uint64))
        return self.masses(self.weighted_sums(self.state_bits(states))), 3 / math.sqrt(NULL_SAMPLES)


class HfSynthIdConfig(SynthIdConfig, frozen=True, kw_only=True):
    context_history_size: Count = 1024
    sampling_table_seed: int = 0
    sampling_table_size: Annotated[int, Meta(ge=2, le=2**24)] = 65536
    debug_mode: bool = False
    device: Literal["cpu", "cuda"]
    sampling_table: bytes | None = None
    """The packed bits, written in base64."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("sampling_table_seed", self.sampling_table_seed, -(2**63), 2**64 - 1, "-2^63 to 2^64-1")


class HfSynthId(SynthId[HfSynthIdConfig]):
    name = "hf-synthid"
    config_type = HfSynthIdConfig
    profile_fields = ("ngram_len", "sampling_table_seed", "sampling_table_size", "device")
    model_fields = ("device", "sampling_table")

    def __init__(self, config: HfSynthIdConfig) -> None:
        super().__init__(config)
        size = config.sampling_table_size
        # With a table of 2^k entries, only the low k bits of a state matter, and all can be listed.
        self.listed = size & (size - 1) == 0 and size <= 1 << 20
        if config.sampling_table is not None:
            packed = np.frombuffer(config.sampling_table, np.uint8)
            if len(packed) != (size + 7) // 8:
                raise InputError(f"the sampling table must have sampling_table_size ({size}) entries")
            self.table = np.unpackbits(packed)[:size]
        elif config.device == "cuda":
            raise InputError(
                "transformers builds another sampling table on each kind of device, so a CUDA key must carry "
                "its own: save `processor.sampling_table.tolist()` as JSON and give it as --sampling-table"
            )
        else:
            draws = np.random.RandomState(config.sampling_table_seed % 2**32).randint(0, 2**32, size, np.uint32)
            self.table = (draws & 1).astype(np.uint8)
        if self.table.min() == self.table.max():
            raise InputError("the sampling table's entries are all the same, so it marks nothing")

    def effective(self, keys: list[int]) -> Hashable:
        size = len(self.table)
        return frozenset(key % size if size & (size - 1) == 0 else key for key in keys)

    def stream(self) -> Hashable:
        return self.width, self.table.tobytes()

    def _g(self, states: Hashes, keys: Hashes) -> Hashes:
        g: Hashes = self.table[_step(states, keys).view(np.int64) % len(self.table)].astype(np.uint64)
        return g

    def state_bits(self, states: Hashes) -> Hashes:
        bits = np.zeros(len(states), np.uint64)
        layers = np.arange(self.layers, dtype=np.uint64)[:, None]
        for start in range(0, len(states), 1024):  # all layers at once, in parts that fit the cache
            part = slice(start, start + 1024)
            bits[part] = (self._g(states[part], self.keys[:, None]) << layers).sum(axis=0)
        return bits

    def null(self) -> tuple[Floats, float]:
        return (self.masses(self._sum_of_state), 0.0) if self.listed else super().null()

    @cached_property
    def _sum_of_state(self) -> Indexes:
        """A key is only added to the state, so every layer is one column of g-values, rotated."""
        size = len(self.table)
        column = np.tile(self._g(np.arange(size, dtype=np.uint64), u64(0)), 2).astype(np.int16)
        sums = np.zeros(size, np.int16)
        for weight, key in zip(self.layer_weights.tolist(), self.config.keys, strict=True):
            sums += weight * column[key % size :][:size]
        return sums.astype(np.int64)

    @cached_property
    def _tail_of_state(self) -> Floats:
        return self.tail_of_sum[self._sum_of_state]

    def _slots(self, grams: Grams) -> Hashes:
        slots: Hashes = self.states(grams) & u64(len(self.table) - 1)
        return slots

    def counted(self, batch: Batch) -> Grams:
        """Grams that fall on one slot of the table have the same g-values, and count once."""
        fresh = batch.fresh_contexts(self.width)
        if not self.listed:
            return fresh
        return batch.shared((self.name, self.width, len(self.table)), lambda: fresh.distinct(self._slots(fresh)))

    def scores(self, grams: Grams) -> Floats:
        return self._tail_of_state[self._slots(grams).view(np.int64)] if self.listed else super().scores(grams)


class SglangSynthIdConfig(SynthIdConfig, frozen=True, kw_only=True):
    ngram_len: Annotated[int, Meta(ge=2, le=17)] = 5
    num_candidates: Annotated[int, Meta(ge=2, le=65536)] = 1024
    context_history_size: Annotated[int, Meta(ge=1, le=2048)] = 1024
    default_enabled: bool = False
    enforce_all: bool = False


class SglangSynthId(SynthId[SglangSynthIdConfig]):
    name = "sglang-synthid"
    config_type = SglangSynthIdConfig
    profile_fields = ("ngram_len",)

    def __init__(self, config: SglangSynthIdConfig) -> None:
        super().__init__(config)
        if len(set(config.keys)) < len(config.keys):
            raise InputError(f"not a valid {self.name} config: `keys` must all differ")
        digest = hashlib.sha256(struct.pack(f"<{self.layers}q", *config.keys)).digest()
        self.start = u64(int.from_bytes(digest) % (2**63 - 1))

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> "SglangSynthId":
        return super().parse({name: value for name, value in fields.items() if value is not None})

    @classmethod
    def fresh_secret(cls, fields: Mapping[str, Any]) -> dict[str, Any]:
        # SGLang marks nothing unless asked to, and a key made here is meant to be used.
        return {"default_enabled": fields.get("default_enabled", True), **super().fresh_secret(fields)}

    def state_bits(self, states: Hashes) -> Hashes:
        return _stirred_bits(states, self.keys)
