import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import outputs

from wmledger.evaluation.handling import HANDLINGS, odd_spaces, wrapped
from wmledger.scoring.views import origins, views

PLAIN = 'The keeper said "a copy of each page is kept", so the harbour\'s old records were never lost to the sea.'
REAL = {
    "Russian": "Сорок сорок сидят у моря, а орех и сахар — у нас. Он открыл файл README с помощью less, а я нет.",
    "Russian among commands": "Run it with sudo apt install, а у нас с ним всё хорошо: сервер Apache работает.",
    "Ukrainian": "Її сестра і брат їхали у місто, а я сидів у хаті.",
    "Greek": "Ο καιρός και η θάλασσα είναι ήρεμα, και το ΚΑΤΙ που ζητά ο Νίκος υπάρχει στο Linux.",
    "Greek symbols": "The angle α and the density ρ give a frequency ν of 5 μs.",
    "Arabic": "ذهب الطالب إلى المكتبة\u200f وقرأ كتابًا عن البحر.",
    "Persian": "من می\u200cخواهم کتاب\u200cها را بخوانم.",
    "Hindi": "क्\u200dष और र्\u200dय अलग दिखते हैं।",
    "Japanese": "今日は晴れです！\u3000明日は（たぶん）雨でしょう。",
    "emoji": "We 👨\u200d👩\u200d👧 love ❤\ufe0f it, 1\ufe0f\u20e3 🏳\ufe0f\u200d🌈 👍🏽 ©\ufe0f",
    "French": "Où est passé le garçon de Noël?",
}
AWKWARD = "ab .\n\r\t-1*\xa0\u200b\u200d\u0301\ufb01\uff21\u2026\u2019аояο漢😀\U0001d400"


def repaired(text):
    return views(text).popitem()[1]


@pytest.mark.parametrize("name", REAL)
def test_real_text_is_left_alone(name):
    assert views(REAL[name]) == {"given": REAL[name]}


@pytest.mark.parametrize("name", HANDLINGS)
def test_each_handling_is_undone(name):
    assert repaired(HANDLINGS[name](PLAIN)) == PLAIN


@pytest.mark.parametrize(
    ("handled", "original"),
    [
        (odd_spaces(wrapped(PLAIN, 30)).replace("\n", "\r\n"), PLAIN),
        (unicodedata.normalize("NFD", REAL["French"]), REAL["French"]),
        ("a \ufb01ne \uff57\uff49\uff44\uff45 \U0001d41bold word", "a fine wide bold word"),
        ("hid\u200dden\ufe0f wo\U000e0041rds", "hidden words"),
        ("пoгoдa ясная", "погода ясная"),
    ],
)
def test_disguises_are_undone(handled, original):
    assert repaired(handled) == original


def test_unwrapping_keeps_paragraphs_and_lists():
    text = f"{PLAIN}\n\nThings that we should bring along:\n1. {PLAIN}\n- {PLAIN}\n"
    assert repaired(wrapped(text)) == text


def test_clean_model_text_nearly_always_has_one_view():
    texts = [text for text in outputs() + outputs("vllm") if text.isascii()]
    assert len(texts) > 150
    assert np.mean([len(views(text)) == 1 for text in texts]) >= 0.95


@given(st.text(AWKWARD, max_size=120) | st.text(max_size=40))
def test_every_view_maps_back_in_order(text):
    for name, form in views(text).items():
        offsets = origins(text, name)
        assert len(offsets) == len(form) + 1
        assert offsets[-1] == len(text)
        assert (np.diff(offsets) >= 0).all()


@given(st.lists(st.text(AWKWARD, max_size=30), min_size=2, max_size=6))
def test_a_character_that_no_repair_touches_maps_to_itself(parts):
    text = "%".join(parts)
    for name, form in views(text).items():
        found = [origins(text, name)[at] for at, each in enumerate(form) if each == "%"]
        assert [text[at] for at in found if text[at + 1 : at + 2] != "\u0301"] == [
            "%" for part in parts[1:] if not part.startswith("\u0301")
        ]


def test_handled_text_is_detected_in_the_view_that_repairs_it(ledger):
    found = ledger.detect_many([HANDLINGS["Cyrillic look-alikes"](text) for text in outputs()[:10]], dry_run=True)
    assert {(each.verdict, each.key) for each in found} == {("watermarked", "chat/1")}
    assert "given" not in {each.evidence[0].view for each in found}
