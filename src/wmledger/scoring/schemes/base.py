"""What a scheme is. An instance is one key: a secret with its parameters."""

import math
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta, Struct

from wmledger.model.content import Kind
from wmledger.model.errors import InputError
from wmledger.scoring.grams import Batch, Grams
from wmledger.scoring.kernels import Floats, Symbols
from wmledger.scoring.prf import Prf
from wmledger.scoring.tails import EXPONENTIAL
from wmledger.scoring.windows import Tests, find_passages, sum_tests

Width = Annotated[int, Meta(ge=1, le=64)]
Share = Annotated[float, Meta(ge=0, le=1)]
OpenShare = Annotated[float, Meta(gt=0, lt=1)]
Count = Annotated[int, Meta(ge=1)]


class Config(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A key as it is written in a file. For an engine's format, the fields are the engine's."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __rich_repr__(self) -> list[Any]:
        return []


C = TypeVar("C", bound=Config)


class Scheme(ABC, Generic[C]):
    name: ClassVar[str]
    config_type: type[C]
    kind: ClassVar[Kind] = "text"
    distortion_free: ClassVar[bool] = True
    secret_fields: ClassVar[tuple[str, ...]] = ("key",)
    """The config's fields that are sealed."""
    profile_fields: ClassVar[tuple[str, ...]] = ()
    """Those that detection depends on."""
    model_fields: ClassVar[tuple[str, ...]] = ()
    """Those that come from the model or the device, and are not in the engine's own config."""
    min_scored: ClassVar[int] = 20
    """With fewer positions scored, finding nothing says nothing."""
    notice: ClassVar[str | None] = None
    """What to tell someone who creates such a key."""
    spellings: ClassVar[Mapping[str, str]] = {}
    """How a field must be written, where its type does not say."""

    def __init__(self, config: C) -> None:
        self.config = config

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        try:
            return cls(msgspec.convert(fields, cls.config_type))
        except msgspec.ValidationError as error:
            fault = cls._fault(str(error).replace("`$.", "`"))
        raise InputError(f"not a valid {cls.name} config: {fault}")

    @classmethod
    def _fault(cls, message: str) -> str:
        """msgspec's message, without the input that it quotes: a slip can put the secret anywhere."""
        types = {field.name: field.type for field in msgspec.structs.fields(cls.config_type)}
        if message.startswith("Object contains unknown field"):
            word = re.search(r"field (`(?=\w*[g-z_])[a-z_]{1,40}`)$", message)
            known = ", ".join(name for name in types if name not in cls.model_fields)
            return f"unknown field{f' {word[1]}' if word else ''}; the fields are {known}"
        name = message.rpartition(" - at `")[2].removesuffix("`")
        if get_origin(types.get(name)) is Literal:
            return f"`{name}` must be {' or '.join(get_args(types[name]))}"
        return f"`{name}` must be {cls.spellings[name]}" if name in cls.spellings else message

    @classmethod
    @abstractmethod
    def fresh_secret(cls, fields: Mapping[str, Any]) -> dict[str, Any]:
        """New secret fields that go with these other fields."""

    @abstractmethod
    def identities(self) -> set[Hashable]:
        """The parts of the secret, reduced to what takes effect. Keys that share one are the same secret."""

    def stream(self) -> Hashable:
        """The profile, reduced to what takes effect. The same secret with the same stream is a twin."""
        return tuple(getattr(self.config, name) for name in self.profile_fields)

    def secret_shape(self) -> dict[str, Any]:
        """Harmless stand-ins for secret fields, from which `fresh_secret` can make a secret of the same shape."""
        return {}

    def is_public(self) -> bool:
        """Whether the secret is a published default."""
        return False

    def split(self) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """The secret fields, the profile, and the rest."""
        rest = msgspec.to_builtins(self.config)
        secret = {name: rest.pop(name) for name in self.secret_fields}
        return secret, {name: rest.pop(name) for name in self.profile_fields}, rest

    def export(self) -> dict[str, Any]:
        """The config that the engine accepts. Defaults of other fields are left to the engine."""
        wanted = (*self.secret_fields, *self.profile_fields)
        return {
            field.name: value
            for field in msgspec.structs.fields(self.config)
            if field.name not in self.model_fields
            and ((value := getattr(self.config, field.name)) != field.default or field.name in wanted)
            and (value is not None or field.default is not None)
        }

    def neighbours(self) -> list[dict[str, Any]]:
        """Profiles that this one is easily mistaken for, as the fields that differ."""
        widths = [name for name in self.profile_fields if name in ("context_width", "context_window", "ngram_len")]
        return [{name: width} for name in widths for width in range(1, 9)]

    @abstractmethod
    def test(self, batch: Batch, scan: bool = True) -> Tests:
        """Test each sequence; with `scan`, look for a marked passage within it as well."""

    def passages(self, batch: Batch, log_alpha: float) -> list[list[tuple[int, int]]]:
        """For each sequence, all of them flagged, where the mark is: [start, end) within the sequence."""
        return [[(0, int(batch.bounds[s + 1] - batch.bounds[s]))] for s in range(len(batch))]


class Sampler:
    """Marks one output, token by token. This base marks nothing, and keeps count of the entropy drawn."""

    def __init__(self, opening_bits: float = 0) -> None:
        self.tokens: list[int] = []
        self.bits_wanted = opening_bits
        self._offered: tuple[Symbols, Floats] | None = None

    def reweigh(self, candidates: Symbols, probabilities: Floats) -> Floats:
        """The distribution to draw the next token from. `candidates` ascend."""
        self._offered = candidates, probabilities
        return probabilities

    def advance(self, token: int) -> None:
        self.tokens.append(token)
        if self.bits_wanted > 0 and self._offered:
            candidates, probabilities = self._offered
            self.bits_wanted += math.log2(max(float(probabilities[candidates == token].sum()), 1e-300))


class TextScheme(Scheme[C]):
    @abstractmethod
    def sampler(self, rng: np.random.Generator) -> Sampler: ...


class SeriesScheme(Scheme[C]):
    kind = "series"
    min_scored = 5

    @abstractmethod
    def series(self, count: int, length: int, rng: np.random.Generator) -> Floats:
        """(count, length) marked values."""


class SummedScores(Scheme[C]):
    """A scheme whose positions have independent scores under the null."""

    rate: float = EXPONENTIAL

    @abstractmethod
    def evidence(self, batch: Batch) -> tuple[Grams, Floats]:
        """The positions that count, and their scores in the form that `windows` takes."""

    def test(self, batch: Batch, scan: bool = True) -> Tests:
        grams, scores = self.evidence(batch)
        weights = None if batch.weights is None else batch.weights[grams.at]
        return sum_tests(scores, grams.bounds, self.rate, scan, weights)

    def passages(self, batch: Batch, log_alpha: float) -> list[list[tuple[int, int]]]:
        grams, scores = self.evidence(batch)
        found = []
        for s in range(len(batch)):
            low, high = grams.bounds[s : s + 2].tolist()
            origin, stop = batch.bounds[s : s + 2].tolist()
            at, width = grams.at[low:high], len(grams.contexts)
            found.append(
                [
                    (
                        0 if start == 0 else int(at[start]) - width - origin,
                        (stop if end == high - low else int(at[end - 1]) + 1) - origin,
                    )
                    for start, end in find_passages(scores[low:high], self.rate, log_alpha).tolist()
                ]
            )
        return found


class GramScheme(SummedScores[C], TextScheme[C]):
    """A sampling rule times a keyed hash of the last `width` tokens and the candidate."""

    width: int
    opening_bits: float = 0
    skips_repeats: ClassVar[bool] = True

    @abstractmethod
    def scores(self, grams: Grams) -> Floats: ...

    @abstractmethod
    def apply(self, grams: Grams, probabilities: Floats, rng: np.random.Generator) -> Floats:
        """The sampling rule, for the candidates after one context."""

    def counted(self, batch: Batch) -> Grams:
        return batch.fresh_contexts(self.width)

    def evidence(self, batch: Batch) -> tuple[Grams, Floats]:
        grams = self.counted(batch)
        return grams, self.scores(grams)

    def sampler(self, rng: np.random.Generator) -> Sampler:
        return GramSampler(self, rng)


class GramSampler(Sampler):
    """Leaves a context unmarked once it has been seen: using its keyed values twice would distort."""

    def __init__(self, scheme: GramScheme[Any], rng: np.random.Generator) -> None:
        super().__init__(scheme.opening_bits)
        self.scheme, self.rng = scheme, rng
        self._seen: set[tuple[int, ...]] = set()

    def reweigh(self, candidates: Symbols, probabilities: Floats) -> Floats:
        context = tuple(self.tokens[max(0, len(self.tokens) - self.scheme.width) :])
        repeated = self.scheme.skips_repeats and context in self._seen
        self._seen.add(context)
        if repeated or self.bits_wanted > 0 or len(context) < self.scheme.width or len(candidates) == 1:
            return super().reweigh(candidates, probabilities)
        return self.mark(Grams.after(context, candidates), probabilities)

    def mark(self, grams: Grams, probabilities: Floats) -> Floats:
        return self.scheme.apply(grams, probabilities, self.rng)


class AesConfig(Config, frozen=True, kw_only=True):
    key: Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{64}\Z")]


A = TypeVar("A", bound=AesConfig)


class AesScheme(Scheme[A]):
    """Our own schemes: the secret is an AES-256 key, written as 64 hex digits."""

    spellings: ClassVar[Mapping[str, str]] = {"key": "a string of 64 hex digits"}

    def __init__(self, config: A) -> None:
        super().__init__(config)
        self.prf = Prf(bytes.fromhex(config.key))

    @classmethod
    def fresh_secret(cls, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {"key": secrets.token_hex(32)}

    def identities(self) -> set[Hashable]:
        return {("aes", self.config.key.lower())}


def check_range(name: str, value: int, low: int, high: int, spelled: str) -> None:
    """For `__post_init__`: msgspec's own bounds stop at 63 bits."""
    if not low <= value <= high:
        raise ValueError(f"`{name}` must be from {spelled}")
