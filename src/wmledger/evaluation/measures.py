"""One measured figure, and the bench that verdicts are counted on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from scipy.special import betaincinv

from wmledger.model.content import Content, Weights
from wmledger.model.findings import Finding
from wmledger.model.times import EPOCH
from wmledger.projections.catalog import Scope
from wmledger.scoring.matching import Search
from wmledger.scoring.scan import Detector
from wmledger.verdicts import Question, judge

CHUNK = 500


class Measure(Struct, frozen=True):
    """A cell of the table `test`, in the row `condition` and the column `subject`."""

    test: str
    condition: str | int
    subject: str
    value: float | None
    """None is undefined: a share of nothing."""
    count: int | None = None
    total: int | None = None
    interval: tuple[float, float] | None = None
    """For a share, count / total: its exact 95% interval (Clopper-Pearson)."""


def share(test: str, condition: str | int, subject: str, outcomes: Iterable[object]) -> Measure:
    """The share of the outcomes that are true."""
    truths = [bool(each) for each in outcomes]
    count, total = sum(truths), len(truths)
    if not total:
        return Measure(test, condition, subject, None, 0, 0)
    low = float(betaincinv(count, total - count + 1, 0.025)) if count else 0.0
    high = float(betaincinv(count + 1, total - count, 0.975)) if count < total else 1.0
    return Measure(test, condition, subject, count / total, count, total, (low, high))


def tables(measures: Iterable[Measure]) -> dict[str, list[Measure]]:
    """By test, in order of first appearance."""
    grouped: dict[str, list[Measure]] = {}
    for measure in measures:
        grouped.setdefault(measure.test, []).append(measure)
    return grouped


def confusion(pairs: Sequence[tuple[bool, bool]], subject: str) -> list[Measure]:
    """From (is ours, was claimed as ours) pairs."""
    outcomes = {
        "precision": [ours for ours, claimed in pairs if claimed],
        "recall": [claimed for ours, claimed in pairs if ours],
        "fallout": [claimed for ours, claimed in pairs if not ours],
        "miss": [not claimed for ours, claimed in pairs if ours],
    }
    return [share(f"Labelled set, by {subject}", name, subject, each) for name, each in outcomes.items()]


class Bench(NamedTuple):
    """Keys that are all in scope and all trusted. The first is the one under test."""

    detectors: Mapping[str, Detector]
    alpha: float

    @property
    def key(self) -> str:
        return next(iter(self.detectors))

    def findings(
        self,
        contents: Sequence[Content],
        weights: Sequence[Weights] | None = None,
        searches: Sequence[Search] | None = None,
    ) -> list[Finding]:
        scope = Scope(tuple(self.detectors), frozenset(), self.alpha)
        questions = [
            Question(content, EPOCH, scope, weights[i] if weights else None, searches[i : i + 1] if searches else ())
            for i, content in enumerate(contents)
        ]
        chunks = (questions[at : at + CHUNK] for at in range(0, len(questions), CHUNK))
        return [answer.finding for chunk in chunks for answer in judge(chunk, self.detectors, 0)]

    def detected(self, contents: Sequence[Content], weights: Sequence[Weights] | None = None) -> list[bool]:
        """Whether each is flagged under the key under test."""
        return [finding.key == self.key for finding in self.findings(contents, weights)]
