"""Each scheme's test of token ids beside its peer or limit, and the cost of marking. Times are CPU time."""

import copy
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from corpus import english_prose, language_model, prompts
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from wmledger.generation.marking import Marking
from wmledger.scoring.grams import Batch
from wmledger.scoring.kernels import Symbols
from wmledger.scoring.scan import BATCH_SYMBOLS
from wmledger.scoring.schemes import SCHEMES
from wmledger.scoring.schemes.base import Scheme

Row = tuple[str, float, str, float]
TEXTS = 20_000
SELFHASH: dict[str, Any] = {"seeding_scheme": "selfhash", "context_width": 4}


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(repeats))


def report(name: str, rate: float, unit: str = "tokens") -> float:
    print(f"{name}: {rate:,.0f} {unit}/s", flush=True)
    return rate


def new_key(name: str, **fields: Any) -> Any:
    scheme = SCHEMES[name]
    model = {"device": "cpu", "vocab_size": language_model().model.config.vocab_size}
    return scheme.parse(fields | scheme.fresh_secret(fields) | {k: model[k] for k in model if k in scheme.model_fields})


def our_rate(texts: Sequence[Symbols], make_keys: Callable[[], list[Scheme[Any]]], repeats: int = 3) -> float:
    """Tokens x keys per second, from arrays of ids to p-values. Every repeat has new keys, so nothing is cached."""
    tokens = sum(map(len, texts))
    step = max(1, BATCH_SYMBOLS * len(texts) // tokens)

    def work() -> None:
        keys = make_keys()
        for start in range(0, len(texts), step):
            batch = Batch.of(texts[start : start + step])
            for key in keys:
                key.test(batch, scan=False)

    return tokens * len(make_keys()) / seconds(work, repeats)


def scheme_rate(name: str, texts: Sequence[Symbols], repeats: int = 3, **fields: Any) -> float:
    label = " ".join([name, *map(str, fields.values())])
    return report(f"{label}, {len(texts):,} texts", our_rate(texts, lambda: [new_key(name, **fields)], repeats))


def aes_rate() -> float:
    """In buffers that stay in the processor's cache."""
    encryptor = Cipher(algorithms.AES256(bytes(32)), modes.ECB()).encryptor()
    data, out = random.randbytes(16 * 16_384), bytearray(16 * 16_385)
    return 16_384 * 2_000 / seconds(lambda: [encryptor.update_into(data, out) for _ in range(2_000)])


def stock_synthid_rate(texts: Sequence[Symbols]) -> float:
    config: Any = transformers.SynthIDTextWatermarkingConfig(**new_key("hf-synthid").export())
    processor = config.construct_processor(0, "cpu")
    length = min(map(len, texts))
    ids = torch.from_numpy(np.array([text[:length] for text in texts], np.int64))

    def work() -> None:
        g, fresh = processor.compute_g_values(ids), processor.compute_context_repetition_mask(ids)
        (g * fresh[..., None]).sum(dim=(1, 2)) / fresh.sum(dim=1)

    return ids.numel() / seconds(work)


def stock_greenlist_rate(texts: Sequence[Symbols], **fields: Any) -> float:
    config = transformers.WatermarkingConfig(**new_key("hf-greenlist", **fields).export())
    detector = transformers.WatermarkDetector(language_model().model.config, "cpu", config)
    inputs: list[Any] = [torch.from_numpy(text.astype(np.int64))[None] for text in texts]
    return sum(map(len, texts)) / seconds(lambda: [detector(ids) for ids in inputs], 1)


def detection_rows(texts: Sequence[Symbols]) -> Iterator[Row]:
    aes = report("bare AES-256", aes_rate(), "blocks")
    gumbel = our_rate(texts[:5_000], lambda: [new_key("gumbel") for _ in range(100)])
    report("gumbel, 100 keys", gumbel, "tokens x keys")
    yield "`gumbel`, 100 keys: tokens x keys over bare AES's blocks", gumbel / aes, ">=", 0.2

    # Large batches can spend most of their time on fresh memory, so the peer gets its best size.
    stock = report(
        "transformers' SynthID, batched", max(stock_synthid_rate(texts[:n]) for n in (25, 50, 100, 200, 800))
    )
    for name, target in (("vllm", 50), ("sglang", 50), ("trtllm", 50), ("hf-synthid", 20)):
        yield f"`{name}` over transformers' batched SynthID", scheme_rate(name, texts) / stock, ">=", target

    # transformers keeps only its last 128 answers, so its rate on a few texts is its rate on many.
    for label, fields in (("`hf-greenlist`", {}), ("`hf-greenlist` selfhash", SELFHASH)):
        stock = report(f"transformers' {label}", stock_greenlist_rate(texts[:12], **fields))
        rate = scheme_rate("hf-greenlist", texts, 1, **fields)
        yield f"{label} over transformers, {len(texts):,} texts", rate / stock, ">=", 100
        rate = scheme_rate("hf-greenlist", texts[:1], **fields)
        yield f"{label} over transformers, one text, cold caches", rate / stock, ">=", 5

    for name in ("gumbel", "greenlist", "tournament", "sglang-synthid", "undetectable", "aligned"):
        scheme_rate(name, texts[:1_000])
    scheme_rate("undetectable", [np.concatenate(texts[:80])])
    scheme_rate("vllm", texts, algorithm="dual_key_gumbel")


class TimedMarking(Marking):
    def __init__(self, scheme: Any) -> None:
        super().__init__("benchmark", scheme, 0)
        self.spent: list[float] = []

    def __deepcopy__(self, memo: object) -> "TimedMarking":
        return copy.copy(self)

    def construct_processor(self, vocab_size: int, device: Any = None) -> Any:
        processor = super().construct_processor(vocab_size, device)

        def timed(input_ids: Any, scores: Any) -> Any:
            start = time.process_time()
            marked = processor(input_ids, scores)
            self.spent.append(time.process_time() - start)
            return marked

        return timed


def marking_rows() -> Iterator[Row]:
    for size in (1, 32):
        # With no unmarked opening, every step after the first context pays in full.
        marking = TimedMarking(new_key("gumbel", opening_bits=0))
        start = time.process_time()
        list(language_model().sample(prompts(size, 0), marking, max_tokens=64, min_tokens=64, seed=0))
        ours, total = sum(marking.spent), time.process_time() - start
        print(f"batch of {size}: marking took {ours * 1000:.1f} ms of {total:.2f} s", flush=True)
        yield f"Marking in SmolLM2, batch of {size}: % over the rest", 100 * ours / (total - ours), "<=", 2


def rows() -> Iterator[Row]:
    encoded = language_model().tokenizer(english_prose(TEXTS), add_special_tokens=False).input_ids
    yield from detection_rows([np.array(ids, np.uint32) for ids in encoded])
    yield from marking_rows()


if __name__ == "__main__":
    for work, measured, sense, target in rows():
        print(f"    {work}: {measured:.3g} (target {sense} {target:g})", flush=True)
