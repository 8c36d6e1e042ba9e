"""Measures matching with 100,000 generations recorded, and prints the table of docs/provenance.md.

python scripts/provenance.py
"""

import random
import re
import tempfile
import textwrap
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import corpus

from wmledger import Ledger

GENERATIONS, REAL, UNRELATED = 100_000, 200, 10_000
CONFIG = {"key": "5e" * 32}
STOCK = ["Thank you for your question.", "I hope this helps! Let me know if you have questions.", "Sure, here you go."]


def folded(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower().replace("'", ""))


def shingles(text: str, size: int) -> list[int]:
    words = folded(text)
    return [hash(tuple(words[i : i + size])) for i in range(len(words) - size + 1)]


def main() -> None:
    rng = random.Random(1)
    answers = [each.text or "" for each in corpus.model_outputs("gumbel", CONFIG, 2 * REAL, 0.7, 41)]
    # The prompts come round again after 200, so the second half answers the same prompts anew.
    assert corpus.prompts(2 * REAL, 41)[:REAL] == corpus.prompts(2 * REAL, 41)[REAL:]
    real, filler = answers[:REAL], corpus.english_prose(GENERATIONS - REAL, sources=("linux", "dictionary", "fortunes"))
    # Other projects' manuals. A passage that quotes a record at length, such as a licence, is not unrelated.
    others = corpus.english_prose(UNRELATED + 100, sources=("python", "postgresql", "handbook"))
    recorded = {shingle for text in filler for shingle in shingles(text, 40)}
    unrelated = [text for text in others if recorded.isdisjoint(shingles(text, 40))]
    print(f"{len(others) - len(unrelated)} human passages share 40 words in a row with a record, and are left out.\n")
    del unrelated[UNRELATED:]
    vocabulary = " ".join(unrelated[:200]).split()
    owners = Counter(shingle for text in real for shingle in set(shingles(text, 40)))

    def replace(text: str, share: float) -> str:
        words = text.split()
        for i in rng.sample(range(len(words)), round(share * len(words))):
            words[i] = rng.choice(vocabulary)
        return " ".join(words)

    def paste(text: str) -> str:
        words, at = " ".join(rng.sample(unrelated, 20)).split()[:2000], rng.randrange(2000)
        return " ".join([*words[:at], text, *words[at:]])

    handlings: dict[str, tuple[Callable[[str], str], float]] = {
        "Re-wrapped": (lambda text: textwrap.fill(text, 60), 0.99),
        "Markdown removed": (lambda text: re.sub(r"(?m)[*_`]|^\s*(#+|-|\d+\.) ", "", text), 0.99),
        "Case changed": (str.upper, 0.99),
        "Pasted into 2,000 other words": (paste, 0.99),
        "10% of the words replaced": (lambda text: replace(text, 0.1), 0.99),
        "30% of the words replaced": (lambda text: replace(text, 0.3), 0.9),
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        Ledger.create(Path(folder, "l.db"), master_key_file=Path(folder, "key")) as ledger,
    ):
        ledger.import_key("chat", "gumbel", CONFIG, corpus.MODEL)
        positions = [row.position for row in ledger.record("chat", filler + real)][-REAL:]

        def matches(texts: list[str]) -> list[int | None]:
            return [each.match.position if each.match else None for each in ledger.detect_many(texts, dry_run=True)]

        def report(name: str, texts: list[str], wanted: list[int], target: float) -> None:
            right = sum(found == position for found, position in zip(matches(texts), wanted, strict=True))
            print(f"| {name} | {right:,} of {len(texts):,} right ({right / len(texts):.4f}) | {target} |")

        print("| Query | Matched | Target |\n|---|---|---|")
        for name, (handle, target) in handlings.items():
            report(name, [handle(text) for text in real], positions, target)
        excerpts = [
            (excerpt, position)
            for text, position in zip(real, positions, strict=True)
            for words in [text.split()]
            for start in range(len(words) - 39)
            for excerpt in [" ".join(words[start : start + 40])]
            if all(owners[each] == 1 for each in shingles(excerpt, 40))
        ]
        report(
            "Every excerpt of 40 words", [text for text, _ in excerpts], [position for _, position in excerpts], 0.99
        )
        for name, texts in {
            "Unrelated human passages": unrelated,
            "Other answers to the same prompts": answers[REAL:],
        }.items():
            print(f"| {name} | {sum(map(bool, matches(texts)))} of {len(texts):,} | 0 |")
        ledger.record("chat", STOCK)
        print(f"| Stock phrases, themselves recorded | {sum(map(bool, matches(STOCK)))} of {len(STOCK)} | 0 |")


if __name__ == "__main__":
    main()
