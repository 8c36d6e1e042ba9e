"""Repaired forms of a text, which undo what handling does to its tokens.

These rules are part of the scorer version. They use explicit ranges and Unicode 3.2, which Python
keeps frozen, so no upgrade changes them. They depend on the text alone, never on a key.
"""

import re
from collections.abc import Callable
from unicodedata import ucd_3_2_0 as ucd

import numpy as np

from wmledger.scoring.kernels import Indexes

Repair = tuple[re.Pattern[str], Callable[[re.Match[str]], str]]

_CYRILLIC, _ITS_LATIN = "аеорсухіјѕԁһԛԝӏАВЕКМНОРСТХУІЈЅ", "aeopcyxijsdhqwlABEKMHOPCTXYIJS"
LOOK_ALIKES = str.maketrans(_CYRILLIC + "οανρικυΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", _ITS_LATIN + "oavpikuABEZHIKMNOPTYX")
_TO_CYRILLIC = str.maketrans("aeopcyxABEKMHOPCTX", "аеорсухАВЕКМНОРСТХ")
INVISIBLE = "\u00ad\u034f\u180e\u200b\u2060-\u2064\ufeff"
_JOINERS = "\u200c-\u200f\u202a-\u202e\u2066-\u2069\ufe00-\ufe0f\U000e0000-\U000e01ef"
"""Invisible too, but they mean something in Arabic, Indic and emoji text."""
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LATIN, _EASTERN = re.compile("[A-Za-z]"), re.compile("[\u0370-\u052f]")


def _nearby(found: re.Match[str]) -> str:
    return found.string[max(0, found.start() - 40) : found.end() + 40]


def _one_script(found: re.Match[str]) -> str:
    word = found[0]
    if word.isascii():
        return word
    latin = word.translate(LOOK_ALIKES)
    if _EASTERN.search(latin):
        cyrillic = word.translate(_TO_CYRILLIC)
        return word if _LATIN.search(cyrillic) or re.search("[\u0370-\u03ff]", word) else cyrillic
    # A word made only of look-alikes is Latin if it stands among disguised words and no real ones.
    around = _nearby(found)
    if _EASTERN.search(around.translate(LOOK_ALIKES)):
        return latin if len(_LATIN.findall(word)) * 2 >= len(word) else word
    return latin if re.search("[A-Za-z][\u0370-\u052f]|[\u0370-\u052f][A-Za-z]", around) else word


def _narrow(found: re.Match[str]) -> str:
    return found[0] if re.search(f"[{_CJK}]", _nearby(found)) else ucd.normalize("NFKC", found[0])


def _join(found: re.Match[str]) -> str:
    before = found.string[found.start() - 2 : found.start()]
    return "" if re.fullmatch(f"[A-Za-z]-|.[{_CJK}\u3001\u3002\uff0c]", before) else " "


def _repair(pattern: str, by: str | Callable[[re.Match[str]], str]) -> Repair:
    return re.compile(pattern), (lambda _: by) if isinstance(by, str) else by


_LINE_ENDS = [_repair("\r\n?|[\x85\u2028\u2029]", "\n")]
_CHARACTERS = [
    _repair(f"[{INVISIBLE}]+", ""),
    _repair("[\xa0\u1680\u2000-\u200a\u202f\u205f]", " "),
    _repair(f"[{_JOINERS}](?<![\u0530-\U0010ffff].)(?<![\xa9\xae].)[{_JOINERS}]*+(?![\u0530-\u1fff\u20e3])", ""),
    _repair("[\u3000\uff01-\uff5e]", _narrow),
    _repair("[\ufb00-\ufb06\U0001d400-\U0001d7ff]", lambda found: ucd.normalize("NFKC", found[0])),
]
_COMBINING = re.compile("[\u0300-\u036f\u1161-\u11c2\u3099\u309a]")
_COMPOSE = [_repair(f".{_COMBINING.pattern}{{1,8}}", lambda found: ucd.normalize("NFC", found[0]))]
_SCRIPTS = [_repair("[A-Za-z\u0370-\u052f]+", _one_script)]
_QUOTES = [_repair("[\u2018\u2019]", "'"), _repair("[\u201c\u201d\u201e]", '"'), _repair("\u2026", "...")]
_BREAK_IN_SENTENCE = re.compile(r"\n(?<=[^\n]{12}[^\n.!?:]\n)[ \t]*[^ \t\n0-9*#|-]")
_UNWRAP = [_repair(r"(?<=[^\n]{12}[^\n ]) ?\n[ \t]*+(?![0-9]{1,2}[.)] |[*#-] |\n|\Z)", _join)]


def _stages(text: str) -> list[tuple[str, list[Repair]]]:
    """Each view's repairs, on top of the view before; those that cannot apply are left out for speed."""
    if text.isascii():
        return [("repaired", _LINE_ENDS if "\r" in text else []), ("unwrapped", _UNWRAP)]
    characters = _LINE_ENDS + _CHARACTERS + (_COMPOSE if _COMBINING.search(text) else [])
    characters += _SCRIPTS if _EASTERN.search(text) else []
    return [("repaired", characters), ("straightened", _QUOTES), ("unwrapped", _UNWRAP)]


def views(text: str) -> dict[str, str]:
    """The text as given, and each repaired form that differs from the one before."""
    found = {"given": text}
    for name, repairs in _stages(text):
        if repairs is _UNWRAP and not _BREAK_IN_SENTENCE.search(text):
            break
        before = text
        for pattern, by in repairs:
            text = pattern.sub(by, text)
        if text != before:
            found[name] = text
    return found


def origins(text: str, view: str) -> Indexes:
    """For each character of a view, and for its end, the offset in the text as given."""
    offsets = np.arange(len(text) + 1)
    for name, repairs in _stages(text) if view != "given" else []:
        for pattern, by in repairs:
            parts, done = [], 0
            for found in pattern.finditer(text):
                if (size := len(by(found))) != len(found[0]):
                    parts += [offsets[done : found.start()], offsets[[found.start()] * size]]
                    done = found.end()
            offsets, text = np.concatenate([*parts, offsets[done:]]), pattern.sub(by, text)
        if name == view:
            break
    return offsets
