import numpy as np
import pytest
from support import CONFIGS, MODEL, outputs, tokenizer_file

from wmledger import Ledger
from wmledger.evaluation.handling import HANDLINGS
from wmledger.scoring import weights
from wmledger.scoring.grams import Batch
from wmledger.scoring.schemes import SCHEMES
from wmledger.scoring.tails import EXPONENTIAL
from wmledger.scoring.weights import log_weighted_p, quantise, token_weights, weigh

SHAPES = {
    "usual": np.random.default_rng(0).exponential(0.5, 60),
    "one token has all the weight": np.append(np.zeros(59), 9.0),
    "all alike": np.ones(60),
}


@pytest.mark.parametrize("rate", [EXPONENTIAL, 0.25])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_weighted_p_value_is_valid_whatever_the_weights(shape, rate):
    draws = 1 - np.random.default_rng(1).random((4000, 60))
    scores = draws if rate == EXPONENTIAL else (draws < rate).astype(float)
    p = np.exp([log_weighted_p(each, SHAPES[shape], rate) for each in scores])
    for alpha in (0.05, 0.01, 0.001):
        assert (p <= alpha).sum() <= 4000 * alpha + 3 * np.sqrt(4000 * alpha)


def test_the_weighted_p_value_is_within_5_percent_of_simulation():
    rng, (points, chances) = np.random.default_rng(2), weights._table(EXPONENTIAL)
    # Surprisals past the top grade, so that only the stage tells positions apart.
    rows = points[weights.GRADES * np.minimum(np.arange(45) // weights.STAGE, 4) + weights.GRADES - 1]
    null = sum(rng.choice(row, 500_000, p=chances) for row in rows)
    checked = 0
    for scores in rng.random((150, 45)) ** 1.3:
        total = rows[np.arange(45), np.digitize(-np.log(scores), weights._EDGES) - 1].sum()
        if 0.01 < (simulated := (null >= total).mean()) < 0.05:
            assert np.exp(log_weighted_p(scores, np.full(45, 9.0), EXPONENTIAL)) == pytest.approx(simulated, rel=0.05)
            checked += 1
    assert checked >= 10


def test_stronger_evidence_never_earns_fewer_points():
    """So scores whose null is only conservative, such as a tournament's, stay valid."""
    assert (np.diff(weights._table(EXPONENTIAL)[0]) >= 0).all()


def test_no_tokens_and_no_choice_are_no_evidence():
    assert log_weighted_p(np.zeros(0), np.zeros(0), EXPONENTIAL) == 0
    assert log_weighted_p(np.full(50, 1e-9), np.zeros(50), EXPONENTIAL) == 0


def test_knowing_where_there_was_a_choice_finds_a_fainter_mark():
    scheme, rng = SCHEMES["vllm"].parse(CONFIGS["vllm"]), np.random.default_rng(3)
    texts, surprisals = [], []
    for _ in range(20):
        sampler, choices = scheme.sampler(rng), rng.choice([1, 4], 200, p=[0.9, 0.1])
        for size in choices:
            candidates = (rng.integers(40_000) + np.arange(size)).astype(np.uint32)
            sampler.advance(int(rng.choice(candidates, p=sampler.reweigh(candidates, np.full(size, 1 / size)))))
        texts.append(np.array(sampler.tokens, np.uint32))
        surprisals.append(np.log(choices))
    plain, weighted = (scheme.test(Batch.of(texts, each)).log_p <= np.log(0.001) for each in (None, surprisals))
    assert plain.sum() <= 5 and weighted.sum() >= 14


def test_surprisal_is_carried_over_to_other_token_boundaries():
    kept = quantise([4, 6, 10], np.array([2.0, 1.0, 40.0]))
    assert kept.levels == bytes([32, 16, 255])
    assert token_weights(kept, np.array([0, 2, 6, 6, 10])).tolist() == [1, 2, 0, 255 / 16]


def test_the_model_reads_the_repaired_text_and_weights_point_into_the_given_one():
    read = []

    def model(text, temperature):
        read.append(text)
        return [3, 7], np.array([1.0, 2.0])

    assert weigh("o\u200bne\xa0tw\u200bo", model).ends == [4, 9]
    assert read == ["one two"]


@pytest.mark.parametrize(
    ("model", "gain"), [(MODEL, 1.1), ("distilbert/distilgpt2", 0.9)], ids=["the generator", "another tokenizer"]
)
def test_a_model_weighs_a_text_and_replay_does_not_need_it(ledger, monkeypatch, model, gain):
    """The generator strengthens the evidence; a weak, unrelated model about keeps it."""
    texts = [text[:500] for text in outputs()[:4]]
    texts[0] = HANDLINGS["zero-width characters"](texts[0])
    plain, weighted = ledger.detect_many(texts, dry_run=True), ledger.detect_many(texts, weigh_with=model)
    assert {each.key for each in weighted} == {"chat/1"}
    assert sum(each.log10_p for each in weighted) < gain * sum(each.log10_p for each in plain)
    assert all(one.log10_p != other.log10_p for one, other in zip(plain, weighted, strict=True))

    monkeypatch.delattr("wmledger.generation.models.LanguageModel")
    with Ledger("wmledger.db") as reopened:
        assert [row.outcome for row in reopened.replay_stream([])] == ["same"] * 4


def test_weights_do_not_depend_on_the_keys(ledger):
    text = outputs()[0][:300]
    before = ledger.detect(text, weigh_with="distilbert/distilgpt2", dry_run=True)
    ledger.import_key("api", "vllm", CONFIGS["vllm"], tokenizer_file(), valid_at="2026-01-01")
    after = ledger.detect(text, weigh_with="distilbert/distilgpt2", dry_run=True)
    assert after.evidence[0].log10_p == before.evidence[0].log10_p < -3
