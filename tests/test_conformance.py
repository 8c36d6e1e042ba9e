"""What every scheme in the registry must do. A new scheme is tested here without a line being added."""

import json
import random
import subprocess
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy import stats
from support import marked_ids, outputs, tokenizer_file

from wmledger.scoring import kernels
from wmledger.scoring.grams import Batch
from wmledger.scoring.schemes import SCHEMES
from wmledger.scoring.schemes.base import GramScheme, SeriesScheme
from wmledger.scoring.tokenizer import Tokenizer

VOCABULARY = 1_000
VARIANTS = {name: (name, {}) for name in SCHEMES} | {
    "vllm-dual": ("vllm", {"algorithm": "dual_key_gumbel"}),
    "trtllm-dual": ("trtllm", {"algorithm": "gumbel_dual_key", "alpha": 0.6}),
    "sglang-dual": ("sglang", {"mixing_probability": 0.3}),
    "hf-greenlist-selfhash": ("hf-greenlist", {"seeding_scheme": "selfhash", "context_width": 3}),
    "hf-synthid-odd-table": ("hf-synthid", {"sampling_table_size": 10_007}),
    "tournament-9-layers": ("tournament", {"layers": 9}),
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)


def key_of(variant, seed=0, **params):
    name, fields = VARIANTS[variant]
    scheme, rng = SCHEMES[name], random.Random(seed)
    with mock.patch.multiple(
        "secrets", token_hex=lambda n: rng.randbytes(n).hex(), randbits=rng.getrandbits, SystemRandom=lambda: rng
    ):
        fields = fields | scheme.fresh_secret(fields)
    optional = {"device": "cpu", "vocab_size": VOCABULARY, **params}
    return scheme.parse(fields | {k: v for k, v in optional.items() if k in scheme.config_type.__struct_fields__})


def marked(key, length, seed=0):
    if isinstance(key, SeriesScheme):
        return key.series(1, length, np.random.default_rng(seed))[0]
    return np.uint32(marked_ids(key, length, seed, vocabulary=VOCABULARY))


def unmarked(key, shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random(shape) if key.kind == "series" else rng.integers(1, VOCABULARY, shape, np.uint32)


def assert_valid(log_p):
    """No more p-values below any level than chance allows."""
    assert (log_p <= 0).all()
    for level in (0.1, 1e-2, 1e-3, 1e-4):
        assert (log_p <= np.log(level)).sum() <= stats.binom.isf(1e-4, len(log_p), level), level


@every_variant
def test_marked_content_is_found_by_its_key_alone(variant):
    key = key_of(variant)
    batch = Batch.of([marked(key, 200, seed) for seed in range(5)])
    assert key.test(batch).log_p.max() < np.log(1e-9)
    for passages in key.passages(batch, np.log(1e-3)):
        assert sum(end - start for start, end in passages) > 150
    for seed in (1, 2, 3):
        assert key_of(variant, seed).test(batch).log_p.min() > np.log(1e-4)


@every_variant
def test_short_and_empty_content_is_no_evidence(variant):
    key = key_of(variant)
    assert key.test(Batch.of([unmarked(key, 0)])).log_p.tolist() == [0]
    assert_valid(key.test(Batch.of([unmarked(key, length, length) for length in range(12)])).log_p)


@every_variant
def test_null_p_values_are_valid_down_to_one_in_ten_thousand(variant):
    key = key_of(variant)
    # Schemes that search each sequence for an opening or an alignment cost far more per sequence.
    searches = not hasattr(key, "evidence") or variant == "undetectable" or "selfhash" in variant
    rows = unmarked(key, (20_000 if searches else 60_000, 56))
    rows[::3, 28:] = rows[::3, :28]
    rows[1::6] = np.tile(rows[1::6, :7], 8)
    keys = [key_of(variant, seed, length=64, offsets=16) for seed in range(20)]
    assert_valid(
        np.concatenate([k.test(Batch.of(part)).log_p for k, part in zip(keys, np.split(rows, 20), strict=True)])
    )


@pytest.mark.parametrize("variant", [name for name in VARIANTS if isinstance(key_of(name), GramScheme)])
def test_one_position_alone_is_never_overstated(variant):
    key = key_of(variant)
    rows = unmarked(key, (2_000 if variant == "undetectable" else 100_000, key.width + 1))
    assert_valid(key.test(Batch(rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1])).log_p)


@cache
def fixed_texts():
    table = "\n".join(f"| Widget {row} | in stock | 4.99 | warehouse A |" for row in range(60))
    texts = [outputs()[0], table, "to be or not " * 60, "a" + " a" * 200]
    return [ids[:400] % VOCABULARY for ids in Tokenizer(Path(tokenizer_file()).read_bytes()).encode(texts)]


@every_variant
def test_p_values_of_fixed_content_are_valid_over_random_keys(variant):
    contents = fixed_texts()
    if key_of(variant).kind == "series":
        contents = [ids / VOCABULARY for ids in contents]
    batch = Batch.of(contents)
    # These work out a table for each key.
    keys = 60 if variant in ("sglang-synthid", "hf-synthid-odd-table", "hf-greenlist-selfhash") else 400
    for log_p in np.transpose([key_of(variant, seed).test(batch).log_p for seed in range(keys)]):
        assert_valid(log_p)


@pytest.mark.parametrize("variant", [name for name, (scheme, _) in VARIANTS.items() if SCHEMES[scheme].distortion_free])
def test_distortion_free_schemes_keep_the_distribution_over_keys(variant):
    probabilities, rng = np.array([0.5, 0.25, 0.13, 0.08, 0.04]), np.random.default_rng(0)
    counts, moved = np.zeros(5), 0
    for seed in range(1_000):
        key = key_of(variant, seed, opening_bits=0)
        if key.kind == "series":
            counts[np.searchsorted(probabilities.cumsum(), key.series(1, 16, rng)[0, -1])] += 1
            continue
        sampler = key.sampler(rng)
        for token in range(100, 108):
            sampler.advance(token)
        offered = sampler.reweigh(np.uint32([3, 14, 159, 265, 358]), probabilities)
        counts[rng.choice(5, p=offered)] += 1
        moved += not np.allclose(offered, probabilities)
    assert key.kind == "series" or moved > 990
    assert stats.chisquare(counts, probabilities * 1_000).pvalue > 1e-3


@pytest.mark.parametrize("variant", ["gumbel", "tournament", "undetectable", "aligned"])
def test_one_key_gives_one_prompt_many_answers(variant):
    key, rng, answers = key_of(variant), np.random.default_rng(0), set()
    for _ in range(40):
        sampler = key.sampler(rng)
        for step in range(40):
            # The first tokens are certain, as an answer's often are.
            candidates = np.arange(2 * step, 2 * step + 1 + (step > 5), dtype=np.uint32)
            offered = sampler.reweigh(candidates, np.full(len(candidates), 1 / len(candidates)))
            sampler.advance(int(rng.choice(candidates, p=offered)))
        answers.add(tuple(sampler.tokens))
    assert len(answers) >= 33


def test_undetectable_finds_its_opening_in_a_long_text():
    key = key_of("undetectable")
    assert key.test(Batch.of([marked(key, 3_000)])).log_p.item() < -2_000


@every_variant
def test_neighbours_in_a_batch_change_nothing(variant):
    key = key_of(variant)
    x, y = marked(key, 90), unmarked(key, 700)
    alone = np.array(key.test(Batch.of([x])))[:, 0]
    together = np.array(key.test(Batch.of([x, y, x, x[:0], x[:50], x])))
    assert (together[:, [0, 2, 5]] == alone[:, None]).all()


def measurements():
    """Each variant's keyed values and ln p. SGLang's SynthID samples its null, which is too much to interpret."""
    found = {}
    for variant in VARIANTS:
        key = key_of(variant, length=64, offsets=16)
        batch = Batch.of([marked(key, 8), unmarked(key, 60)])
        if variant == "sglang-synthid":
            found[variant] = key.bits(batch.grams(4)).tolist(), [0]
        else:
            values = key.evidence(batch)[1].tolist() if hasattr(key, "evidence") else []
            found[variant] = values, key.test(batch).log_p.tolist()
    return found


def test_another_process_interprets_the_kernels_to_the_same_bits():
    code = (
        "import json, sys, test_conformance as t; t.kernels.INTERPRETED_STEPS = float('inf');"
        "print(json.dumps(t.measurements())); assert 'numba' not in sys.modules"
    )
    child = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True, check=True)
    with mock.patch.object(kernels, "INTERPRETED_STEPS", -1):
        compiled = measurements()
    for variant, (values, log_p) in json.loads(child.stdout).items():
        assert compiled[variant][0] == values, variant
        assert compiled[variant][1] == pytest.approx(log_p, abs=1e-10), variant


FROZEN = {
    "gumbel": ([14020, 19021, 26022, 17023], [464691155413659754, 754046737425780153], -39.36193907241237),
    "greenlist": ([5020, 21, 3022, 23], [2999438346622599975, 16887494830516591120], -30.498475944637594),
    "tournament": ([22020, 43021, 8022, 27023], [7861353116353296893, 2915474636060354111], -36.3694311851749),
    "undetectable": ([28020, 1021, 30022, 29023], [10749831274460536102, 4306140164361456048], -36.93136254241823),
}


@pytest.mark.parametrize("name", FROZEN)
def test_our_keyed_values_never_change(name):
    key = SCHEMES[name].parse({"key": bytes(range(32)).hex()} | ({} if name == "greenlist" else {"opening_bits": 0}))
    sampler, falling = key.sampler(None), np.linspace(2, 1, 50) / 75
    for step in range(24):
        candidates = np.arange(50, dtype=np.uint32) * 1_000 + step
        sampler.advance(int(candidates[sampler.reweigh(candidates, falling).argmax()]))
    batch = Batch.of([np.uint32(sampler.tokens)])
    words = key.prf.words(batch.grams(key.width).blocks)[-1].tolist()
    found = sampler.tokens[-4:], words, key.test(batch).log_p.item()
    assert found == (*FROZEN[name][:2], pytest.approx(FROZEN[name][2], abs=1e-10))
