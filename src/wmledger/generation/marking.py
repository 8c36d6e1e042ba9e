"""Marks inside transformers' `generate()`.

Custom logits processors run before temperature, top-k and top-p, which would then reshape a marked
distribution. A `watermarking_config` runs after them, so that is how the mark is passed in.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import LogitsProcessor
from transformers.generation.configuration_utils import BaseWatermarkingConfig

from wmledger.model.errors import RefusedError
from wmledger.scoring.schemes.base import Sampler, TextScheme


class Marking(BaseWatermarkingConfig):
    """Pass as `model.generate(..., do_sample=True, watermarking_config=marking)`.

    transformers copies, prints and saves its configs. None of those shows the secret.
    """

    def __init__(self, key: str, scheme: TextScheme[Any], seed: int | None = None) -> None:
        self.key = key
        rng = np.random.default_rng(seed)
        self._new_sampler: Callable[[], Sampler] = lambda: scheme.sampler(rng)

    def to_dict(self) -> dict[str, Any]:
        return {"wmledger_key": self.key}

    def to_json_string(self) -> str:
        return f'{{"wmledger_key": "{self.key}"}}'

    def __iter__(self) -> Any:
        return iter(self.to_dict().items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Marking) and other.key == self.key

    def validate(self) -> None:
        """The key was checked when it entered the ledger."""

    def construct_processor(self, vocab_size: int, device: Any = None) -> LogitsProcessor:
        # This hook is not told how the caller decodes. Left unchecked, greedy decoding (the default)
        # would silently become sampling at temperature 1 with no filters.
        frame = inspect.currentframe()
        config = frame.f_back.f_locals.get("generation_config") if frame and frame.f_back else None
        if config is not None and (not config.do_sample or (config.num_beams or 1) > 1):
            raise RefusedError("only sampled text can be marked: pass do_sample=True, and no beams")
        return _Processor(self)


class _Processor(LogitsProcessor):
    def __init__(self, marking: Marking) -> None:
        self._marking = marking
        self._samplers: list[Sampler] = []
        self._length = 0

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if not self._samplers:
            self._samplers = [self._marking._new_sampler() for _ in range(len(input_ids))]
        elif input_ids.shape != (len(self._samplers), self._length + 1):
            raise RefusedError("marking needs one token for each step; switch assisted decoding off")
        else:
            for sampler, token in zip(self._samplers, input_ids[:, -1].tolist(), strict=True):
                sampler.advance(token)
        self._length = input_ids.shape[1]

        logits = scores.float().cpu().numpy()
        out = np.full(logits.shape, -np.inf, np.float32)
        # Row by row, so that even an unfiltered vocabulary stays in the processor's cache.
        for sampler, row, marked_row in zip(self._samplers, logits, out, strict=True):
            [candidates] = (row > -np.inf).nonzero()
            values = row[candidates]
            weights = np.exp(values - values.max(), dtype=np.float64)
            marked = sampler.reweigh(candidates.astype(np.uint32), weights / weights.sum())
            [possible] = (marked > 0).nonzero()
            marked_row[candidates[possible]] = np.log(marked[possible])
        return torch.from_numpy(out).to(scores.device, scores.dtype)
