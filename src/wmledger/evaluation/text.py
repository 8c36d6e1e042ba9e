"""Detection of marked text against length, handling and editing; its quality; and how forgeries fare."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from wmledger.evaluation import handling
from wmledger.evaluation.measures import Bench, Measure, share
from wmledger.model.content import Content, Weights
from wmledger.model.errors import InputError, RefusedError, needs_extra
from wmledger.model.times import EPOCH
from wmledger.scoring.fingerprints import COMMON, fingerprint, shortlist
from wmledger.scoring.grams import Batch
from wmledger.scoring.matching import Candidate, Search
from wmledger.scoring.prf import Prf
from wmledger.scoring.weights import Reader, weigh
from wmledger.scoring.words import words_of

if TYPE_CHECKING:
    from wmledger.generation.models import LanguageModel

LENGTHS = (25, 50, 75, 100, 150, 200, 300, 500, 1000)
EDITS = (0.05, 0.1, 0.2, 0.3, 0.4)
PIECES = (4, 8, 16, 32)
PROMPTS = tuple(
    form.format(topic)
    for form in ("Write a short essay about {}.", "Tell me a story about {}.", "Write a letter about {}.")
    for topic in ("the sea", "a long journey", "gardens", "music", "a new job", "winter", "an old house")
)
OURS, PLAIN, WEIGHTED = "wmledger", "plain test", "weighted"


class TextTrial:
    """Texts marked with the bench's first key. Detection always starts from the text, never from its ids.

    The plain test is an engine's: the one right key, over the whole text as it is given.
    """

    def __init__(self, bench: Bench, marked: Sequence[str], seed: int = 0) -> None:
        self.scheme, tokenizer = bench.detectors[bench.key]
        if tokenizer is None or not any(marked):
            raise InputError("evaluating text needs a text key and at least one marked text")
        self.bench, self.marked, self.tokenizer = bench, marked, tokenizer
        self.tokens, self.rng = tokenizer.encode(marked), np.random.default_rng(seed)
        self.length = int(np.median([len(each) for each in self.tokens]))

    def _compare(self, test: str, condition: str | int, texts: Sequence[str]) -> Iterator[Measure]:
        yield share(test, condition, OURS, self.bench.detected([Content(text) for text in texts]))
        yield share(test, condition, PLAIN, self._plain(texts))

    def _plain(self, texts: Sequence[str]) -> list[bool]:
        log_p = self.scheme.test(Batch.of(self.tokenizer.encode(texts)), scan=False).log_p
        return list(log_p <= math.log(self.bench.alpha))

    def by_length(self, weights: Sequence[Weights] | None = None) -> Iterator[Measure]:
        """Each text's opening. A model reads left to right, so a whole text's weights hold for that too."""
        test = "Share detected, by length in tokens"
        for size in [*(size for size in LENGTHS if size < 0.95 * self.length), self.length]:
            texts = [self.tokenizer.decode(each[:size].tolist()) for each in self.tokens]
            yield from self._compare(test, size, texts)
            if weights:
                yield share(test, size, WEIGHTED, self.bench.detected([Content(text) for text in texts], weights))

    def handled(self, unmarked: Sequence[str]) -> Iterator[Measure]:
        """Texts are pasted into the unmarked ones, if those have enough words."""
        test, words = "Share detected after handling", " ".join(unmarked).split()
        for name, handle in handling.HANDLINGS.items():
            yield from self._compare(test, name, [handle(text) for text in self.marked])
        for name, handle in handling.PASTINGS.items() if len(words) >= handling.HOST_WORDS else ():
            documents = [handling.pasted(text, words, handle, self.rng) for text in self.marked]
            findings = self.bench.findings([Content(each.text) for each in documents])
            yield share(test, name, OURS, [finding.key == self.bench.key for finding in findings])
            yield share(test, name, PLAIN, self._plain([each.text for each in documents]))
            overlaps = [
                document.overlap([(span.start, span.end) for each in finding.evidence[:1] for span in each.spans])
                for document, finding in zip(documents, findings, strict=True)
            ]
            yield Measure("Median overlap of span and passage", name, OURS, float(np.median(overlaps)))

    def edited(self) -> Iterator[Measure]:
        stock = np.concatenate(self.tokens)
        for part in EDITS:
            texts = [self.tokenizer.decode(handling.edited(each, part, stock, self.rng)) for each in self.tokens]
            found = self.bench.detected([Content(text) for text in texts])
            yield share("Share detected, by % of tokens edited", round(100 * part), OURS, found)

    def forged(self) -> Iterator[Measure]:
        """Judged as if every marked text had been recorded."""
        genuine = [Content(text) for text in self.marked]
        search, suspects = _index(genuine), {"genuine output": genuine}
        for piece in PIECES:
            forgeries = (handling.stitched(self.tokens, piece, self.length, self.rng) for _ in genuine)
            suspects[f"stitched from {piece}-token runs"] = [Content(self.tokenizer.decode(each)) for each in forgeries]
        for name, contents in suspects.items():
            findings, test = self.bench.findings(contents, searches=search(contents)), "Forgery: share that passes"
            yield share(test, name, "watermark", [each.key for each in findings])
            yield share(test, name, "record match", [each.verdict == "matched" for each in findings])

    def quality(self, unmarked: Sequence[str], surprisals: Reader | None) -> Iterator[Measure]:
        for subject, texts in {"marked": self.marked, "unmarked": unmarked}.items():
            each = self.tokenizer.encode(texts)
            grams = [tuple(tokens[at : at + 4].tolist()) for tokens in each for at in range(len(tokens) - 3)]
            if not grams:
                continue
            if surprisals:
                surprisal = np.concatenate([surprisals(text, 1.0)[1] for text in texts]).mean()
                yield Measure("Quality", "perplexity, without the prompt", subject, math.exp(surprisal))
            yield Measure("Quality", "share of 4-grams that are distinct", subject, len(set(grams)) / len(grams))
            yield Measure("Quality", "share of texts that are distinct", subject, len(set(texts)) / len(texts))


def _index(records: Sequence[Content]) -> Callable[[Sequence[Content]], list[Search]]:
    """The ledger's search for candidate records, over records held in memory."""
    prf, words, holders = Prf(bytes(32)), words_of(records), defaultdict[int, list[int]](list)
    stored, eligible = fingerprint(words, prf), {i: (EPOCH, i) for i in range(len(records))}
    for i in eligible:
        for value in set(stored.values[stored.bounds[i] : stored.bounds[i + 1]].tolist()):
            holders[value].append(i)

    def search(query: Any) -> Search:
        prints = fingerprint([query], prf, as_query=True)
        pairs = zip(prints.at.tolist(), prints.values.tolist(), strict=True)
        found = [(at, holders[value][:COMMON]) for at, value in pairs if value in holders]
        hits = shortlist(found, eligible, len(query))
        return Search(query, hits, [Candidate(i, EPOCH, words[i], i, words[i]) for i in hits.candidates])

    return lambda contents: [search(query) for query in words_of(contents)]


def load_model(name: str) -> "LanguageModel":
    with needs_extra("generate"):
        from wmledger.generation.models import LanguageModel
    return LanguageModel(name)


def _generate(
    bench: Bench, model: "LanguageModel", prompts: Sequence[str], seed: int, **sampling: Any
) -> tuple[list[str], list[str]]:
    """Marked and unmarked answers to the same prompts."""
    from wmledger.generation.marking import Marking

    scheme: Any
    (scheme, tokenizer), probe = bench.detectors[bench.key], "Is it ours? Née 1,024."
    if not tokenizer or tokenizer.encode([probe])[0].tolist() != model.tokenizer.encode(
        probe, add_special_tokens=False
    ):
        raise RefusedError(f"{model.name} has another tokenizer than {bench.key}, so its mark could not be detected")
    marked, unmarked = (
        [each.text or "" for each in model.sample(prompts, marking, seed=seed, **sampling)]
        for marking in (Marking(bench.key, scheme, seed), None)
    )
    return marked, unmarked


def evaluate_text(
    bench: Bench,
    marked: Sequence[str] = (),
    unmarked: Sequence[str] = (),
    *,
    model: str | None = None,
    prompts: Sequence[str] = (),
    count: int = 20,
    tokens: int = 200,
    temperature: float = 0.7,
    weigh_with: str | None = None,
    seed: int = 0,
    progress: Callable[[str, int, int | None], None] = lambda task, done, total: None,
) -> list[Measure]:
    """`model` gives the perplexity, and writes `count` texts of each kind if no marked ones are supplied."""
    models = {name: load_model(name) for name in {model, weigh_with} if name}
    compared = unmarked
    if model and not marked:
        progress("Generating", 0, None)
        asked = list(islice(cycle(prompts or PROMPTS), count))
        sampling = {"min_tokens": tokens, "max_tokens": tokens, "temperature": temperature}
        marked, compared = _generate(bench, models[model], asked, seed, **sampling)
    trial = TextTrial(bench, marked, seed)
    progress("Evaluating", 0, None)
    weights = [weigh(text, models[weigh_with].surprisals) for text in marked] if weigh_with else None
    measures = [*trial.by_length(weights), *trial.handled(unmarked or compared), *trial.edited(), *trial.forged()]
    if others := unmarked or compared:
        findings = bench.findings([Content(text) for text in others])
        measures.append(share("False positives", "unmarked text", OURS, [each.key for each in findings]))
    return [*measures, *trial.quality(compared[: len(marked)], models[model].surprisals if model else None)]
