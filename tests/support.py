"""Real text, a real tokenizer and quick marked output for tests."""

import gzip
import json
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATA = Path(__file__).parent / "data"
CONFIGS = {"gumbel": {"key": "ab" * 32}, "vllm": {"key": 123456789}}
"""The keys that marked the texts in data/outputs.jsonl.gz."""


@cache
def tokenizer_file():
    from huggingface_hub import hf_hub_download

    hf_hub_download(MODEL, "config.json")
    return hf_hub_download(MODEL, "tokenizer.json")


@cache
def _outputs():
    with gzip.open(DATA / "outputs.jsonl.gz", "rt") as file:
        return [json.loads(line) for line in file]


def outputs(scheme="gumbel"):
    """100 real 200-token answers of MODEL, at temperature 0.7, marked with CONFIGS[scheme]."""
    return [row["text"] for row in _outputs() if row["scheme"] == scheme]


def marked_ids(scheme, length, seed=0, choices=8, vocabulary=40_000):
    """Token ids from a scheme's own sampler, over a toy model with a few equal choices at each step."""
    rng = np.random.default_rng(seed)
    sampler = scheme.sampler(rng)
    for _ in range(length):
        candidates = np.unique(rng.integers(100, vocabulary, choices)).astype(np.uint32)
        probabilities = sampler.reweigh(candidates, np.full(len(candidates), 1 / len(candidates)))
        sampler.advance(int(rng.choice(candidates, p=probabilities)))
    return sampler.tokens


class Clock:
    """Stands still until it is set; each reading can move it on by `tick`."""

    def __init__(self, start="2026-01-01", tick=timedelta(0)):
        self.tick = tick
        self.set(start)

    def set(self, time):
        self.time = datetime.fromisoformat(time).replace(tzinfo=UTC)

    def __call__(self):
        self.time += self.tick
        return self.time
