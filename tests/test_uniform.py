import numpy as np
import pytest
from scipy import stats
from support import CONFIGS

from wmledger.evaluation.measures import Bench
from wmledger.evaluation.series import EDITS, joint_p, marginal_p
from wmledger.model.content import Content
from wmledger.scoring.grams import Batch
from wmledger.scoring.scan import Detector
from wmledger.scoring.schemes import SCHEMES

UNIFORM = SCHEMES["uniform"].parse(CONFIGS["gumbel"])
LEAST = {"untouched": 1.0, "10% deleted": 0.9}


def detected(series, scheme=UNIFORM):
    return np.mean(Bench({"k": Detector(scheme)}, 0.001).detected([Content(values=each.tolist()) for each in series]))


@pytest.fixture(scope="module")
def marked():
    return UNIFORM.series(10_000, 100, np.random.default_rng(0))


@pytest.mark.parametrize("edit", EDITS)
def test_the_mark_survives(marked, edit):
    rng = np.random.default_rng(1)
    assert detected([EDITS[edit](each, rng) for each in marked[:1000]]) >= LEAST.get(edit, 0.99)


def test_another_key_and_true_draws_are_flagged_within_alpha(marked):
    other = SCHEMES["uniform"].parse({"key": "cd" * 32})
    assert detected(marked[:5000], other) <= 0.0023
    assert detected(np.random.default_rng(2).random((5000, 100))) <= 0.0023


@pytest.mark.parametrize(
    "values",
    [np.zeros(200), np.ones(200), np.linspace(0, 1, 200), np.tile([0.1, 0.7, 0.4], 70), np.sin(np.arange(200)) ** 2],
    ids=["zeros", "ones", "ramp", "cycle", "wave"],
)
def test_regular_series_are_flagged_within_alpha_over_keys(values):
    rng, batch = np.random.default_rng(3), Batch.of([values])
    log_p = [SCHEMES["uniform"].parse({"key": rng.bytes(32).hex()}).test(batch).log_p[0] for _ in range(1000)]
    assert np.mean(np.array(log_p) <= np.log(0.01)) <= 0.02


def test_marked_series_are_rejected_as_often_as_true_draws(marked):
    pools = marked.reshape(-1, 25, 100)
    for p in (marginal_p(marked), marginal_p(pools.reshape(400, -1)), joint_p(pools)):
        assert stats.binomtest(int((p <= 0.05).sum()), len(p), 0.05).pvalue > 0.01
    assert stats.kstest(marked.ravel(), "uniform").pvalue > 0.05
    assert joint_p(marked[None]) > 0.05


def test_the_seeded_baseline_is_detected_and_fails_the_multi_shot_test():
    seeded = SCHEMES["uniform-seeded"].parse(CONFIGS["gumbel"])
    series = seeded.series(25, 100, np.random.default_rng(0))
    assert detected(series, seeded) == 1
    assert marginal_p(series.reshape(1, -1)) < 1e-6


def test_the_quick_ks_test_is_scipys():
    draws = np.random.default_rng(4).random((20, 100)) ** 1.2
    np.testing.assert_allclose(marginal_p(draws), stats.kstest(draws, "uniform", axis=1).pvalue, atol=0.015)


def test_the_pair_test_sees_dependence_that_the_marginal_test_cannot():
    draws = np.random.default_rng(5).random((1, 25, 100))
    draws[:, :, 1::10] = 1 - draws[:, :, ::10]
    assert joint_p(draws) < 1e-4 < marginal_p(draws.reshape(1, -1))
