"""Our keyed values against the engines' own outputs, which are kept in data/engines."""

import json
from itertools import pairwise

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from support import DATA

from wmledger import Ledger
from wmledger.scoring.grams import Grams, hash_columns
from wmledger.scoring.rules import gumbel_max
from wmledger.scoring.schemes import SCHEMES
from wmledger.scoring.schemes.hf_greenlist import TABLE_SIZE, shuffle_head
from wmledger.scoring.schemes.sglang import halves, murmur

VECTORS = {path.stem: json.loads(path.read_text()) for path in sorted((DATA / "engines").glob("*.json"))}
PADDING = 0xFFFFFFFF


def entries(part, *names):
    return [
        pytest.param(name, entry, id=f"{name}-{entry.get('name', i)}")
        for name in names or VECTORS
        for i, entry in enumerate(VECTORS[name][part])
        if part == "generation" or entry.get("first")
    ]


def scheme_of(name, entry):
    model = {"device": "cpu", "vocab_size": entry.get("vocab_size")}
    return SCHEMES[name].parse(entry["config"] | {k: v for k, v in model.items() if k in SCHEMES[name].model_fields})


def engine_context(scheme, entry, earlier):
    """The context as each engine builds it. Only SGLang's can be short."""
    prompt = entry.get("prompt_token_ids") or []
    before = {
        "vllm": [PADDING] * scheme.width,
        "trtllm": [PADDING] * scheme.width + prompt,
        "sglang": prompt,
        "hf-greenlist": prompt,
    }.get(scheme.name, [0] * scheme.width) + earlier
    return before[max(0, len(before) - scheme.width) :]


def philox_values(scheme, grams):
    return {
        "u": scheme.uniforms(grams, scheme.key_a).item(),
        "u_b": scheme.uniforms(grams, scheme.key_b).item(),
        "seed": hash_columns(grams.contexts, np.uint64(scheme.key_a)).item(),
    }


def sglang_values(scheme, grams):
    key, key_b = scheme.config.key, scheme.config.key_b or "0"
    context = murmur(halves(), grams.contexts)

    def token_hash(key):
        tail = SCHEMES["sglang"].parse({"key": key}).scores(grams).item()
        return (1 - tail) * 2**32 - 0.5

    return {
        "context_hash": context.item(),
        "token_hash": token_hash(key),
        "token_hash_b": token_hash(key_b),
        "coin": murmur(halves(key, key_b), context[None]).item(),
    }


def greenlist_values(scheme, grams):
    [seed] = scheme.seeds(grams)
    head = shuffle_head(seed, scheme.config.vocab_size, 3).tolist()
    return {"seed": int(seed), "green": scheme.scores(grams).item(), "greenlist_head": head}


def synthid_values(scheme, grams):
    bits = scheme.bits(grams)
    # Detection may read a table of all states instead of computing the layers.
    assert scheme.scores(grams) == scheme.tail_of_sum[scheme.weighted_sums(bits)]
    return {"g": f"{bits.item():064b}"[::-1][: scheme.layers]}


PER_POSITION = {
    **{"vllm": philox_values, "trtllm": philox_values, "sglang": sglang_values, "hf-greenlist": greenlist_values},
    **{"hf-synthid": synthid_values, "sglang-synthid": synthid_values},
}
PER_KEY = {
    "key_a": lambda scheme: scheme.key_a,
    "key_b": lambda scheme: scheme.key_b,
    "iv": lambda scheme: int(scheme.start),
    "table_ones": lambda scheme: int(scheme.table.sum()),
    "table_head": lambda scheme: (
        "".join(map(str, scheme.table[:32]))
        if scheme.name == "hf-synthid"
        else shuffle_head(np.uint64(scheme.config.hashing_key), TABLE_SIZE, 4).tolist()
    ),
}


def test_all_six_formats_have_vectors():
    assert VECTORS.keys() == PER_POSITION.keys()


@pytest.mark.parametrize(("name", "case"), entries("cases"))
def test_keyed_values_are_the_engines_to_the_bit(name, case):
    scheme, expected, tokens = scheme_of(name, case), dict(case["first"]), case["token_ids"]
    start = expected.pop("start", 0)
    if tokens and tokens[0] == case.get("bos_token_id"):
        tokens = tokens[1:]
    rows = [
        PER_POSITION[name](scheme, Grams.after(engine_context(scheme, case, tokens[:i]), np.uint32([tokens[i]])))
        for i in range(start, min(start + 8, len(tokens)))
    ]
    found = {field: PER_KEY[field](scheme) if field in PER_KEY else [row[field] for row in rows] for field in expected}
    assert found == expected


def softmax(logits):
    weights = np.exp(logits)
    return weights / weights.sum()


def steps(scheme, entry):
    """For each generated token: the grams of all candidates, and the model's distribution."""
    previous = [entry["prompt_token_ids"][-1], *entry["token_ids"]]
    for i in range(len(entry["token_ids"])):
        probabilities = softmax(entry["logits_by_previous_token"][previous[i]])
        context = engine_context(scheme, entry, entry["token_ids"][:i])
        yield Grams.after(context, np.arange(len(probabilities), dtype=np.uint32)), probabilities


@pytest.mark.parametrize(("name", "entry"), entries("generation", "vllm", "sglang", "trtllm"))
def test_gumbel_max_picks_the_engines_token(name, entry):
    scheme = scheme_of(name, entry)
    for (grams, probabilities), token, keyed in zip(
        steps(scheme, entry), entry["token_ids"], entry["keyed"], strict=True
    ):
        outcomes = [scheme.apply(grams, probabilities, np.random.default_rng(0))]
        if "algorithm" in entry["config"]:
            outcomes = [gumbel_max(probabilities, 1 - scheme.uniforms(grams, k)) for k in (scheme.key_a, scheme.key_b)]
        assert keyed == "0" or any(outcome[token] == 1 for outcome in outcomes)


@pytest.mark.parametrize(("name", "entry"), entries("generation", "hf-synthid", "sglang-synthid"))
def test_tournament_gives_the_engines_distribution(name, entry):
    scheme, history = scheme_of(name, entry), []
    for i, (grams, probabilities) in enumerate(steps(scheme, entry)):
        if i >= scheme.width or not scheme.config.skip_first_ngram_calls:
            context = grams.contexts[:, 0].tolist()
            if context not in history[-scheme.config.context_history_size :]:
                probabilities = scheme.apply(grams, probabilities, None)
            history.append(context)
        assert probabilities == pytest.approx(entry["probabilities"][i], abs=1e-5)


@pytest.mark.parametrize(("name", "entry"), entries("generation", "hf-greenlist"))
def test_green_list_favours_the_engines_tokens(name, entry):
    scheme, logits = scheme_of(name, entry), np.array(entry["logits"])
    grams = Grams.after(engine_context(scheme, entry, []), np.arange(len(logits), dtype=np.uint32))
    biased = logits + scheme.config.bias * np.isin(grams.symbols, entry["biased_token_ids"])
    assert scheme.apply(grams, softmax(logits), None) == pytest.approx(softmax(biased))


def loops(case):
    """One output is a short sentence and then only line breaks, which its text does not re-tokenize to."""
    return len(set(pairwise(case["token_ids"]))) < 20


def test_one_ledger_tells_every_engines_text_apart():
    tokenizer = hf_hub_download("distilbert/distilgpt2", "tokenizer.json")
    cases = [(name, case) for name in VECTORS for case in VECTORS[name]["cases"] if "watermarked" in case["name"]]
    keys = {}

    def key_of(name, case):
        if (config := json.dumps([name, case["config"]])) not in keys:
            model = {"device": "cpu", "vocab_size": case.get("vocab_size")}
            keys[config] = ledger.import_key(name, name, case["config"], tokenizer, **model).key
        return keys[config]

    with Ledger.create("wmledger.db") as ledger:
        # A wrong-key case is marked text that comes with a key which did not mark it.
        wrong = [(name, case, key_of(name, case)) for name, case in cases if "wrong_key" in case["name"]]
        for _, case, _ in wrong:
            found = ledger.detect({"token_ids": case["token_ids"]}, dry_run=True)
            assert (found.verdict, found.key) == ("inconclusive" if loops(case) else "not_detected", None)
        marked = [(case, key_of(name, case)) for name, case in cases if "wrong_key" not in case["name"]]
        assert (len(wrong), len(marked)) == (6, 18)
        for case, key in marked:
            for form in ["token_ids", "text"] if "text" in case and not loops(case) else ["token_ids"]:
                found = ledger.detect({form: case[form]}, dry_run=True)
                assert (found.verdict, found.key) == ("watermarked", key), (case["name"], form)
                assert {span.key for span in found.spans} == {key}


@pytest.mark.parametrize("seeding", ["lefthash", "selfhash"])
def test_green_list_caches_and_shortcuts_agree_with_the_plain_shuffle(seeding):
    config = {"hashing_key": 2**63 + 12_345, "seeding_scheme": seeding, "context_width": 2}
    scheme = scheme_of("hf-greenlist", {"config": config, "vocab_size": 200})
    rng = np.random.default_rng(0)
    for count in (20, 3_000, 3_000):
        grams = Grams(rng.integers(0, 200, (1, count), np.uint32), rng.integers(0, 200, count, np.uint32))
        plain = [
            token in shuffle_head(seed, 200, 50) for seed, token in zip(scheme.seeds(grams), grams.symbols, strict=True)
        ]
        assert scheme.scores(grams).tolist() == plain
