import random
import re
import textwrap
import unicodedata
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import outputs, tokenizer_file
from tokenizers import Tokenizer

from wmledger import Content, RefusedError
from wmledger.ledger.detections import Detections
from wmledger.scoring.alignment import align, word_diff
from wmledger.scoring.fingerprints import SHINGLE, WINDOW, fingerprint
from wmledger.scoring.prf import Prf
from wmledger.scoring.words import words_of

DISCLAIMER = (
    "This answer was produced by an automated system and may contain mistakes, so please do not rely on it for "
    "legal, medical or financial decisions, and always consult a qualified professional who knows your own "
    "circumstances before acting on anything that is written here or in any related message from our service."
)
CHINESE = (
    "灯塔通常建在海岸或礁石上，用来在夜间为船只指引方向。"
    "早期的灯塔燃烧木柴或煤炭，后来改用油灯和电灯。"
    "如今大多数灯塔已经实现自动化，不再需要专人看守，但它们仍然是重要的历史建筑。"
)
JAPANESE = (
    "灯台は海岸や岩礁の上に建てられ、夜の船に方向を示します。"
    "昔は薪や石炭を燃やしていましたが、のちに電灯へ変わりました。"
    "今ではほとんどが自動化されています。"
)


@pytest.fixture
def recorded(ledger):
    """Position 3 + i holds outputs()[i]."""
    ledger.record("chat", outputs(), valid_at="2026-02-01")
    return ledger


def matched(ledger, texts, **options):
    return [each.match and each.match.position for each in ledger.detect_many(texts, dry_run=True, **options)]


def replaced(text, share, rng):
    words = text.split()
    for i in rng.sample(range(len(words)), round(share * len(words))):
        words[i] = rng.choice(["apple", "quickly", "under", "seven", "green"])
    return " ".join(words)


def changes(diff):
    return [(change.op, change.text) for change in diff if change.op != "same"]


HANDLINGS = {
    "wrapped": lambda text, rng: textwrap.fill(text, 60),
    "no markdown": lambda text, rng: re.sub(r"[*#_`]", "", text),
    "upper case": lambda text, rng: text.upper(),
    "disguised": lambda text, rng: (
        text.replace("e", "е").replace(" ", "\u00a0").replace("t", "t\u200b").replace("'", "’")
    ),
    "pasted": lambda text, rng: f"{DISCLAIMER[::-1] * 20} {text} {DISCLAIMER[::-1] * 20}",
    "10% replaced": lambda text, rng: replaced(text, 0.1, rng),
    "an excerpt": lambda text, rng: " ".join(text.split()[(start := rng.randrange(60)) : start + 40]),
}


@pytest.mark.parametrize("handling", HANDLINGS)
def test_the_right_generation_is_matched_after_handling(recorded, handling):
    rng = random.Random(0)
    assert matched(recorded, [HANDLINGS[handling](text, rng) for text in outputs()]) == list(range(3, 103))


def test_most_are_matched_with_30_percent_replaced_and_none_wrongly(recorded):
    rng = random.Random(0)
    found = matched(recorded, [replaced(text, 0.3, rng) for text in outputs()])
    assert all(position in (None, 3 + i) for i, position in enumerate(found))
    assert found.count(None) <= 10


def test_other_answers_to_the_same_prompts_and_stock_phrases_do_not_match(recorded):
    recorded.record("chat", ["Thank you for your question.", "ご質問ありがとうございます。"])
    assert not any(
        matched(recorded, [*outputs("vllm"), "Thank you for your question.", "ご質問ありがとうございます。"])
    )


def test_forty_shared_words_are_not_a_match(recorded):
    shared = " ".join(outputs()[0].split()[:40])
    assert matched(recorded, [f"{shared} {outputs('vllm')[5]}"]) == [None]


def test_one_changed_word_is_exactly_the_diff(any_ledger):
    text = "After a long review the committee decided that the new treatment is safe for children under five."
    [row] = any_ledger.record("chat", [text])
    found = any_ledger.detect(text.replace("safe", "unsafe").upper())
    assert (found.verdict, found.match.position, found.match.changed_words) == ("matched", row.position, 1)
    assert changes(found.diff) == [("removed", "safe"), ("added", "UNSAFE")]
    assert any_ledger.show(found.position).diff == found.diff


def test_a_changed_word_anywhere_is_exactly_the_diff(recorded):
    text = outputs()[1]
    spots = list(re.finditer(r"(?<![\w'])[A-Za-z]+(?![\w'])", text))
    found = recorded.detect_many([f"{text[: spot.start()]}zebra{text[spot.end() :]}" for spot in spots], dry_run=True)
    assert [changes(each.diff) for each in found] == [[("removed", spot[0]), ("added", "zebra")] for spot in spots]


def test_a_near_deterministic_answer_is_matched_with_no_watermark_evidence(ledger):
    text = " ".join(f"{n} times 7 is {n * 7}." for n in range(1, 40))
    ledger.record("chat", [text])
    found = ledger.detect(text)
    assert (found.verdict, found.key, found.spans) == ("matched", None, [])


@pytest.mark.parametrize("text", [CHINESE, JAPANESE])
def test_scripts_without_spaces(ledger, text):
    ledger.record("chat", [text])
    found = ledger.detect(unicodedata.normalize("NFD", textwrap.fill(text.replace("海岸", "沙漠"), 20)))
    assert changes(found.diff) == [("removed", "海岸"), ("added", "沙漠")]


def test_series_and_token_ids_match(recorded):
    recorded.create_key("draws", "uniform")
    made, _ = recorded.generate_series("draws", 100, 2, seed=1)
    ids = Tokenizer.from_file(tokenizer_file()).encode(outputs()[7]).ids
    queries = [
        np.round(made.values, 2),
        made.values[30:70],
        np.random.default_rng(5).random(100),
        Content(token_ids=ids),
    ]
    assert matched(recorded, queries) == [made.position, made.position, None, 10]


def test_both_time_axes_and_retractions_bound_a_match(recorded):
    text = [outputs()[4]]
    assert matched(recorded, text, valid_at="2026-01-31") == [None]
    assert matched(recorded, text, valid_at="2026-02-01") == [7]
    assert matched(recorded, text, known_at="@6") == [None]
    retraction = recorded.retract(7, "a test row")
    assert matched(recorded, text) == [None]
    assert matched(recorded, text, known_at=retraction.position - 1) == [7]


def test_ties_go_to_the_earliest_and_later_records_change_no_replay(any_ledger):
    def copies(name, count, day):
        return any_ledger.record(
            "chat", [{"id": f"{name}{i}", "text": outputs()[0]} for i in range(count)], valid_at=day
        )

    [first, *_] = copies("a", 3, "2026-05-01")
    assert any_ledger.detect(outputs()[0]).match.position == first.position
    copies("b", 200, "2026-04-01")
    [earliest] = copies("c", 1, "2026-03-01")
    assert any_ledger.detect(outputs()[0], valid_at="2026-03-02").match.position == earliest.position
    assert [row.outcome for row in any_ledger.replay()] == ["same", "same"]


def test_boilerplate_decides_no_match(ledger):
    rng, words = random.Random(0), " ".join(outputs()).split()
    bodies = [" ".join(rng.choices(words, k=30)) for _ in range(2000)]
    rows = ledger.record("chat", [f"{body} {DISCLAIMER}" for body in bodies])
    fresh = [f"{' '.join(rng.choices(words, k=size))} {DISCLAIMER}" for size in (0, 5, 30, 100) for _ in range(10)]
    assert not any(matched(ledger, fresh))
    assert matched(ledger, [f"{body} {DISCLAIMER}" for body in bodies[-50:]]) == [row.position for row in rows[-50:]]
    assert matched(ledger, [f"Quote: {body} {DISCLAIMER}" for body in bodies[-50:]]) == [
        row.position for row in rows[-50:]
    ]


def test_a_copy_of_a_record_that_is_erased_during_scoring_is_not_kept(recorded, monkeypatch):
    keep = Detections._keep

    def erase_first(ledger, *arguments):
        ledger.erase([3], reason="asked")
        return keep(ledger, *arguments)

    monkeypatch.setattr(Detections, "_keep", erase_first)
    found = recorded.detect_many(outputs()[:2])
    assert [recorded.show(each.position).content_state for each in found] == ["not_retained", "kept"]


class TestEdits:
    def test_a_match_through_edits_names_the_editors_and_claims_only_our_words(self, recorded, cli):
        half = " ".join(outputs()[0].split()[:100])
        first = recorded.edit(3, f"{half} {DISCLAIMER}", editor="desk", valid_at="2026-03-01")
        second = recorded.edit(first.position, f"Breaking news. {half} {DISCLAIMER}", editor="bot")
        assert (second.words_added, second.words_removed, first.finding.key) == (2, 0, "chat/1")
        found = recorded.detect(f"Breaking news. {half} {DISCLAIMER}")
        assert (found.match.position, found.match.generation, found.match.editors) == (
            second.position,
            3,
            ("desk", "bot"),
        )
        assert 0.6 < found.match.coverage < 0.7
        assert matched(recorded, [DISCLAIMER]) == [None]
        drawn = cli("lineage", found.position).stdout.splitlines()
        assert [line.split(",")[0] for line in drawn[:4]] == [
            "3 generation",
            "`-- 103 edit",
            "    `-- 104 edit",
            "        `-- 105 detection",
        ]
        assert recorded.lineage(3, valid_at="2026-03-02").children[0].children == []

    def test_an_edit_that_replaces_everything_is_not_ours(self, recorded):
        recorded.edit(3, DISCLAIMER, editor="desk")
        assert matched(recorded, [DISCLAIMER]) == [None]

    def test_an_edit_needs_an_earlier_original(self, recorded):
        with pytest.raises(RefusedError, match="earlier than its original"):
            recorded.edit(3, "text", valid_at="2026-01-15")
        with pytest.raises(RefusedError, match="KeyCreated"):
            recorded.edit(2, "text")


@given(st.text("abAB9 .,\n'-", max_size=60))
def test_words_agree_with_an_obvious_split(text):
    obvious = re.findall("[a-z0-9]+", text.lower().replace("'", ""))
    [ids] = words_of([Content(text=text)])
    assert ids.tolist() == [int(words_of([Content(text=word)])[0][0]) for word in obvious]


@given(st.integers(0, 2**32), st.integers(0, 300), st.integers(0, 300))
def test_a_long_enough_shared_run_always_shares_a_fingerprint(seed, before, after):
    rng, prf = np.random.default_rng(seed), Prf(bytes(32))
    run, *others = (
        rng.integers(0, 2**63, size, np.uint64) for size in (SHINGLE + WINDOW - 1, before, after, after, before)
    )
    stored = fingerprint([np.concatenate([others[0], run, others[1]])], prf)
    asked = fingerprint([np.concatenate([others[2], run, others[3]])], prf, as_query=True)
    assert set(stored.values) & set(asked.values)


WORDS = st.lists(st.sampled_from(["a", "b", "Cé", "d,", "中", "it's", "ﬁn"]), max_size=30).map(" ".join)


@given(WORDS, WORDS)
def test_runs_are_equal_and_in_order_and_a_diff_spells_the_new_text(old, new):
    a, b = words_of([Content(text=old), Content(text=new)])
    runs = align(a, b)
    assert all(np.array_equal(a[r.old : r.old + r.size], b[r.new : r.new + r.size]) for r in runs)
    assert all(x.old + x.size <= y.old and x.new + x.size <= y.new for x, y in pairwise(runs))
    assert "".join(each.text for each in word_diff(Content(text=old), Content(text=new)) if each.op != "removed") == new
