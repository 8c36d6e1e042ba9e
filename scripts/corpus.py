"""Text to measure with: human passages from Debian's documentation packages, and real model output.

All of it is seeded, and cached under .cache/, which git ignores.
"""

import gzip
import hashlib
import html
import os
import random
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from wmledger.model.content import Content

T = TypeVar("T")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(__file__).resolve().parent.parent / ".cache"
PACKAGES = (
    "python3-doc linux-doc-6.1 postgresql-doc-15 debian-handbook debian-faq-ru dict-gcide fortunes "
    "debian-reference-de debian-reference-es debian-reference-fr debian-reference-ja debian-reference-zh-cn"
)
SOURCES = {
    "python": "doc/python3/html/_sources/**/*.txt",
    "linux": "doc/linux-doc-6.1/html/_sources/**/*.txt",
    "postgresql": "doc/postgresql-doc-15/html/*.html",
    "handbook": "doc/debian-handbook/html/en-US/*.html",
    "dictionary": "dictd/gcide.dict.dz",
    "fortunes": "games/fortunes/*.u8",
    "code": "doc/linux-doc-6.1/Documentation/devicetree/bindings/[a-i]*/*.yaml.gz",
    "tables": "doc/linux-doc-6.1/MAINTAINERS.gz",
    "form letters": "doc/*/copyright",
    "translated handbook": "doc/debian-handbook/html/[acdfijkprvz]*/sect.[a-d]*.html",
    "translated reference": "debian-reference/debian-reference.*.txt.gz",
    "russian": "doc/debian/FAQ/debian-faq.ru.txt.gz",
}
ENGLISH = ("python", "linux", "postgresql", "handbook", "dictionary", "fortunes")

TOPICS = (
    "rivers, baking bread, the printing press, a lighthouse keeper, migrating birds, saving money, jazz, deserts, "
    "a first day at school, solar power, ancient Egypt, running a marathon, tea, friendship, the moon, a broken clock, "
    "photography, coral reefs, moving house, bridges, a village market, thunderstorms, pottery, public speaking, maps"
)
FORMS = (
    "Write an article about {}.",
    "Make up a tale that involves {}.",
    "Describe {} for a beginner.",
    "Write a speech on {}.",
    "Why do people care about {}?",
    "Write a diary entry about {}.",
    "Share some thoughts on {}.",
    "Write a newsletter item about {}.",
)


def cached(name: str, arguments: object, kind: type[T], make: Callable[[], T]) -> T:
    """The result of `make`, kept under a digest of its arguments."""
    path = CACHE / f"{name}-{hashlib.sha256(repr(arguments).encode()).hexdigest()[:16]}.json"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(msgspec.json.encode(make()))
        partial.replace(path)
    return msgspec.json.decode(path.read_bytes(), type=kind)


def _documents(source: str) -> Iterator[str]:
    paths = sorted(Path("/usr/share").glob(SOURCES[source]))
    if not paths:
        raise SystemExit(f"/usr/share/{SOURCES[source]} is missing; run: apt-get install {PACKAGES}")
    for path in paths:
        data = gzip.decompress(path.read_bytes()) if path.suffix in (".gz", ".dz") else path.read_bytes()
        text = data.decode(errors="ignore").replace("\0", "")
        yield html.unescape(re.sub("<[^>]*>", "", text)) if path.suffix == ".html" else text


def human_passages(count: int, words: int = 150, seed: int = 0) -> list[str]:
    """Distinct passages as they stand in their files, taken from each source in turn while it lasts."""

    def make() -> list[str]:
        rng, piles = random.Random(seed), []
        # Chinese and Japanese have no spaces, so two of their characters count as a word.
        passage = re.compile(rf"(?:(?>[\u3040-\u9fff]{{1,2}}|[^\s\u3040-\u9fff]+)\s*+){{{words}}}")
        for source in SOURCES:
            pile = []
            for text in _documents(source):
                at = len(text) - len(text.lstrip())
                while found := passage.match(text, at):
                    pile.append(found[0].rstrip())
                    at = found.end()
            rng.shuffle(pile)
            piles.append(pile)
        distinct = list(dict.fromkeys(each for turn in zip_longest(*piles) for each in turn if each))
        if len(distinct) < count:
            raise SystemExit(f"the documentation holds only {len(distinct):,} passages of {words} words")
        return distinct[:count]

    return cached("human", (count, words, seed), list[str], make)


@cache
def _sentences(source: str) -> list[str]:
    def make() -> list[str]:
        found = []
        for text in _documents(source):
            for paragraph in re.split(r"\n[\s%]*\n|\n%\n", text):
                for sentence in re.split(r"(?<=[.!?]) (?=[A-Z])", " ".join(paragraph.split())):
                    marks = len(re.findall("[^A-Za-z ,.']", sentence))
                    if sentence.isascii() and sentence.count(" ") >= 5 and marks * 12 < len(sentence):
                        found.append(sentence)
        return list(dict.fromkeys(found))

    return cached("sentences", source, list[str], make)


def english_prose(count: int, words: int = 150, seed: int = 0, sources: tuple[str, ...] = ENGLISH) -> list[str]:
    """Distinct passages on one line each.

    Running text comes first, then the dictionary's definitions, and no two of those passages overlap.
    When they run out, further passages are made of the same sentences in a random order.
    """

    def cut(sentences: list[str]) -> list[str]:
        stream = " ".join(sentences).split()
        passages = [" ".join(stream[at : at + words]) for at in range(0, len(stream) - words + 1, words)]
        rng.shuffle(passages)
        return passages

    def make() -> list[str]:
        running = [each for source in sources if source != "dictionary" for each in _sentences(source)]
        passages = dict.fromkeys(cut(running))
        if len(passages) < count:
            passages |= dict.fromkeys(cut(_sentences("dictionary")))
        while len(passages) < count:
            pool = running + _sentences("dictionary")
            passages |= dict.fromkeys(cut(rng.sample(pool, len(pool))))
        return list(passages)[:count]

    rng = random.Random(seed)
    return cached("prose", (count, words, seed, sources), list[str], make)


def logged_and_unseen(logged: int, unseen: int) -> tuple[list[str], list[str]]:
    """Two sets of passages cut from different stretches of the same documents.

    There is too little text for a large log, so its sentences come again in other combinations.
    """
    rng, prose = random.Random(0), english_prose(36_000)
    rng.shuffle(prose)
    log = prose[unseen:]
    sentences = [sentence for text in log for sentence in re.split(r"(?<=[.!?]) ", text)]
    while len(log) < logged:
        log.append(" ".join(" ".join(rng.choices(sentences, k=30)).split()[:150]))
    return log[:logged], prose[:unseen]


def prompts(count: int, seed: int) -> list[str]:
    """Open-ended requests; they repeat after 200."""
    every = [form.format(topic) for topic in TOPICS.split(", ") for form in FORMS]
    random.Random(seed).shuffle(every)
    return [every[i % len(every)] for i in range(count)]


@cache
def language_model(name: str = MODEL) -> Any:
    import torch

    from wmledger.generation.models import LanguageModel

    torch.set_num_threads(1)
    return LanguageModel(name)


def model_outputs(
    scheme: str | None,
    config: Mapping[str, Any],
    count: int,
    temperature: float,
    seed: int,
    *,
    tokens: int = 200,
    prompt: str | None = None,
) -> list[Content]:
    """MODEL's answers at top-k 50, to `prompts(count, seed)` or all to one prompt. No scheme means unmarked."""

    def make() -> list[Content]:
        from wmledger.generation.marking import Marking
        from wmledger.scoring.schemes import scheme_named

        key: Any = scheme and scheme_named(scheme).parse(config)
        asked = [prompt] * count if prompt else prompts(count, seed)
        options = {"max_tokens": tokens, "min_tokens": tokens, "temperature": temperature, "seed": seed}
        return list(language_model().sample(asked, key and Marking("corpus", key, seed), **options))

    arguments = scheme, sorted(config.items()), count, temperature, seed, tokens, prompt
    return cached(f"outputs-{scheme}", arguments, list[Content], make)
