import numpy as np
import pytest
from support import CONFIGS, outputs, tokenizer_file

from wmledger.evaluation.handling import HANDLINGS, PASTINGS, Pasted, pasted
from wmledger.evaluation.measures import Bench
from wmledger.model.content import Content
from wmledger.scoring import scan
from wmledger.scoring.scan import Detector
from wmledger.scoring.schemes import SCHEMES
from wmledger.scoring.tails import EXPONENTIAL
from wmledger.scoring.windows import sum_tests


def host(words, seed=0):
    """Unmarked words: marked text with its order destroyed."""
    return np.random.default_rng(seed).choice(" ".join(outputs()).split(), words).tolist()


def overlap(document, passage, detection, key="chat/1"):
    start = document.index(passage)
    spans = [(span.start, span.end) for span in detection.spans if span.key == key]
    return Pasted(document, start, start + len(passage)).overlap(spans)


@pytest.mark.parametrize("name", PASTINGS)
def test_a_pasted_passage_is_found_and_placed(ledger, name):
    rng, words = np.random.default_rng(0), host(5000)
    documents = [pasted(text, words, PASTINGS[name], rng) for text in outputs()[:30]]
    found = ledger.detect_many([each.text for each in documents], dry_run=True)
    assert sum(each.key == "chat/1" for each in found) >= 29
    overlaps = [d.overlap([(span.start, span.end) for span in f.spans]) for d, f in zip(documents, found, strict=True)]
    assert np.median(overlaps) >= 0.8


def test_passages_under_two_keys_are_told_apart(ledger):
    ledger.import_key("api", "vllm", CONFIGS["vllm"], tokenizer_file(), valid_at="2026-01-01")
    first, second, third = outputs()[0], outputs("vllm")[0], outputs()[2]
    gaps = [" ".join(host(400, seed)) for seed in range(4)]
    document = "\n\n".join([gaps[0], first, gaps[1], second, gaps[2], third, gaps[3]])
    found = ledger.detect(document, dry_run=True)
    assert [span.key for span in found.spans] == ["chat/1", "api/1", "chat/1"]
    for span, passage in zip(found.spans, (first, second, third), strict=True):
        start = document.index(passage)
        assert Pasted(document, start, start + len(passage)).overlap([(span.start, span.end)]) > 0.6


def test_offsets_are_into_the_text_as_given(ledger):
    passage = HANDLINGS["zero-width characters"](outputs()[0])
    document = "\u200b" * 5000 + "😀 ".join(host(500)) + "\r\n" + passage + " ".join(host(500, 1))
    assert overlap(document, passage, ledger.detect(document, dry_run=True)) > 0.8


def test_a_passage_across_two_segments_is_one_span(ledger):
    filler, passage = " ".join(host(30_000)), outputs()[0]
    for edge in (scan.SEGMENT_CHARACTERS, scan.SEGMENT_CHARACTERS * 15 // 16):
        document = f"{filler[: edge - 500]}\n\n{passage}\n\n{filler[edge:]}"
        found = ledger.detect(document, dry_run=True)
        assert len(found.spans) == 1
        assert overlap(document, passage, found) > 0.7


def test_a_text_marked_throughout_is_covered(ledger):
    texts = outputs()[:30]
    found = ledger.detect_many(texts, dry_run=True)
    assert np.median([overlap(text, text, each) for text, each in zip(texts, found, strict=True)]) == 1


@pytest.mark.parametrize("text", ["a", "one\xa0two", "it\u2019s\xa0a line that is\nwrapped", "x\xa0" * 70_000])
def test_the_pieces_share_exactly_one_alpha(text):
    assert sum(np.exp(piece.log_share) for piece in scan._pieces(0, Content(text), False)) == pytest.approx(1)


@pytest.mark.parametrize("rate", [EXPONENTIAL, 0.25])
@pytest.mark.parametrize("length", [60, 200, 1500])
def test_scanning_windows_keeps_the_p_value_valid(rate, length):
    count = 6_000_000 // length
    draws = np.random.default_rng(length).random(count * length)
    scores = draws if rate == EXPONENTIAL else (draws < rate).astype(float)
    log_p = sum_tests(scores, np.arange(count + 1) * length, rate, True).log_p
    for alpha in (0.05, 0.01, 0.001):
        assert (log_p <= np.log(alpha)).sum() <= count * alpha + 3 * np.sqrt(count * alpha)


def test_a_marked_run_within_a_series_is_placed():
    scheme, rng = SCHEMES["uniform"].parse(CONFIGS["gumbel"]), np.random.default_rng(0)
    values = [*rng.random(500), *scheme.series(1, 60, rng)[0], *rng.random(500)]
    (finding,) = Bench({"k": Detector(scheme)}, 0.001).findings([Content(values=values)])
    (span,) = finding.evidence[0].spans
    assert abs(span.start - 500) <= 3 and abs(span.end - 560) <= 3
