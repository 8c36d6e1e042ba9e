"""The Gumbel-max formats of vLLM and TensorRT-LLM, which both hash with Philox4x32-10, differently.

With a dual key, an unkeyed coin gives each token to key B with probability alpha. The two uniforms
are joined as max(uA^(1/(1-alpha)), uB^(1/alpha)), which is itself exactly uniform, so the Gamma tail
is exact at any alpha.
"""

import hashlib
import re
import secrets
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from msgspec import Meta

from wmledger.scoring.grams import Grams, hash_columns
from wmledger.scoring.kernels import LOW, Floats, Hashes, Symbols, helper, kernel, mix, u64
from wmledger.scoring.rules import gumbel_max
from wmledger.scoring.schemes.base import Config, Count, GramScheme, Share, Width, check_range


@helper
def philox(x0: Any, x1: Any, x2: Any, x3: Any, k0: Any, k1: Any) -> tuple[Any, Any, Any, Any]:
    for _ in range(10):
        a, b = u64(0xD2511F53) * (x0 & LOW), u64(0xCD9E8D57) * (x2 & LOW)
        x0, x1, x2, x3 = (b >> u64(32)) ^ x1 ^ k0, b, (a >> u64(32)) ^ x3 ^ k1, a
        k0, k1 = k0 + u64(0x9E3779B9), k1 + u64(0xBB67AE85)
    return x0 & LOW, x1 & LOW, x2 & LOW, x3 & LOW


@kernel(lambda contexts, symbols, key: 20 * len(symbols) * (2 + len(contexts) // 4))
def _vllm_uniforms(contexts: Symbols, symbols: Symbols, key: Any) -> Floats:
    width, n = contexts.shape
    low, high = key & LOW, key >> u64(32)
    s0, s1 = np.full(n, 0x574D4358, np.uint32), np.full(n, width, np.uint32)
    s2, s3 = np.zeros(n, np.uint32), np.zeros(n, np.uint32)
    for offset in range(0, width, 4):
        for j, word in enumerate((s0, s1, s2, s3)):
            if offset + j < width:
                word ^= contexts[offset + j]
            else:
                word ^= np.uint32(0xFFFFFFFF - j)
        for i in range(n):
            s0[i], s1[i], s2[i], s3[i] = philox(u64(s0[i]), u64(s1[i]), u64(s2[i]), u64(s3[i]), low ^ u64(offset), high)
    out = np.empty(n)
    for i in range(n):
        t = u64(symbols[i])
        x0, x1, x2, x3 = philox(
            t >> u64(2), u64(s0[i]), u64(s1[i]), u64(s2[i]), low ^ u64(s3[i]), high ^ u64(0x574D544B)
        )
        x = (x3 if t & u64(1) else x2) if t & u64(2) else (x1 if t & u64(1) else x0)
        out[i] = np.float32((np.int64(x >> u64(8)) + 1) / (2.0**24 + 1))
    return out


@kernel(lambda seeds, symbols: 20 * len(symbols))
def _trtllm_uniforms(seeds: Hashes, symbols: Symbols) -> Floats:
    out = np.empty(len(symbols))
    for i in range(len(out)):
        x, _, _, _ = philox(u64(symbols[i]), u64(0), u64(0), u64(0), seeds[i] & LOW, seeds[i] >> u64(32))
        out[i] = (np.int64(x >> u64(9)) + 0.5) / 2.0**23
    return out


class PhiloxConfig(Config, frozen=True, kw_only=True):
    key: int | str
    alpha: Share = 0.1
    deduplicate_contexts: Literal["single_turn", "none", "all"] = "single_turn"
    deduplicate_contexts_max_history: Count | None = 8192
    prf: Literal["philox"] = "philox"
    allow_target_only_watermarking: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.key, str) and not re.fullmatch(r"[0-9]{1,20}", self.key):
            raise ValueError("`key` must be a whole number in decimal")
        check_range("key", int(self.key), 0, 2**64 - 1, "0 to 2^64-1")


class VllmConfig(PhiloxConfig, frozen=True, kw_only=True):
    algorithm: Literal["gumbel", "dual_key_gumbel"] = "gumbel"
    context_width: Annotated[int, Meta(ge=1, le=1024)] = 4
    enforce: bool = False


class TrtllmConfig(PhiloxConfig, frozen=True, kw_only=True):
    algorithm: Literal["gumbel", "gumbel_dual_key"] = "gumbel"
    context_width: Width = 4
    allow_request_opt_out: bool = True


F = TypeVar("F", bound=VllmConfig | TrtllmConfig)


class PhiloxScheme(GramScheme[F]):
    profile_fields = ("algorithm", "context_width", "alpha")
    dual_algorithm: str

    def __init__(self, config: F) -> None:
        super().__init__(config)
        self.width = config.context_width
        self.number = int(config.key)
        self.share_b: float = 0.0 if config.algorithm == "gumbel" else config.alpha
        self.key_a, self.key_b = (self.number, self.number) if config.algorithm == "gumbel" else self.derive()

    @abstractmethod
    def derive(self) -> tuple[int, int]:
        """Keys A and B of the dual-key algorithm."""

    @abstractmethod
    def uniforms(self, grams: Grams, key: int) -> Floats:
        """The engine's u, to the bit."""

    @classmethod
    def fresh_secret(cls, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {"key": secrets.randbits(64)}

    def identities(self) -> set[Hashable]:
        return {(self.name, key) for key in (self.number, self.key_a, self.key_b)}

    def stream(self) -> Hashable:
        return self.config.algorithm, self.width

    def neighbours(self) -> list[dict[str, Any]]:
        return [*super().neighbours(), {"algorithm": "gumbel"}, {"algorithm": self.dual_algorithm}]

    def scores(self, grams: Grams) -> Floats:
        if self.share_b in (0, 1):
            return 1 - self.uniforms(grams, self.key_b if self.share_b else self.key_a)
        log_a = np.log(self.uniforms(grams, self.key_a)) / (1 - self.share_b)
        log_b = np.log(self.uniforms(grams, self.key_b)) / self.share_b
        tails: Floats = -np.expm1(np.maximum(log_a, log_b))
        return tails

    def apply(self, grams: Grams, probabilities: Floats, rng: np.random.Generator) -> Floats:
        key = self.key_b if rng.random() < self.share_b else self.key_a
        return gumbel_max(probabilities, 1 - self.uniforms(grams, key))


class Vllm(PhiloxScheme[VllmConfig]):
    name = "vllm"
    config_type = VllmConfig
    dual_algorithm = "dual_key_gumbel"

    def derive(self) -> tuple[int, int]:
        a, b = (hashlib.sha256(name + self.number.to_bytes(8)).digest() for name in (b"key_a", b"key_b"))
        return int.from_bytes(a[:8]), int.from_bytes(b[:8])

    def uniforms(self, grams: Grams, key: int) -> Floats:
        return _vllm_uniforms(grams.contexts, grams.symbols, u64(key))


class Trtllm(PhiloxScheme[TrtllmConfig]):
    name = "trtllm"
    config_type = TrtllmConfig
    dual_algorithm = "gumbel_dual_key"
    notice = "TensorRT-LLM's watermark is a prototype and may change: check real output with `detect`."

    def derive(self) -> tuple[int, int]:
        return self.number, int(mix(np.array([self.number ^ 0xD1B54A32D192ED03], np.uint64))[0])

    def uniforms(self, grams: Grams, key: int) -> Floats:
        return _trtllm_uniforms(hash_columns(grams.contexts, u64(key)), grams.symbols)
