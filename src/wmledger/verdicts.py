"""The one pure entry point: content, the keys and policy at a point in time, and candidate records
go in, and a verdict comes out. It reads no clock, file or database.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from wmledger.model.content import Content, Weights
from wmledger.model.findings import Evidence, Finding, Span
from wmledger.projections.catalog import Scope
from wmledger.projections.rulings import rule
from wmledger.scoring.matching import Search, best_match
from wmledger.scoring.scan import Detector, Scan

SCORER = 1
"""Goes up with any change that can alter a finding. A released version never changes its results."""
NEAR = 0.05
"""Evidence is kept for every key with a corrected p-value up to this, so that alpha can be restated."""
LN10 = math.log(10)


class Question(NamedTuple):
    content: Content
    valid_at: datetime
    scope: Scope
    weights: Weights | None = None
    searches: Sequence[Search] = ()
    """One for each reading of the content as words."""


class Answer(NamedTuple):
    finding: Finding
    leanings: dict[str, float]
    """If no mark was found: z under each key that should have been marking."""


def judge(questions: Sequence[Question], detectors: Mapping[str, Detector], known_position: int) -> list[Answer]:
    """Answer each question. No answer depends on the other questions."""
    groups = defaultdict[tuple[tuple[str, ...], str], list[int]](list)
    for i, question in enumerate(questions):
        groups[question.scope.keys, question.content.kind].append(i)
    answers: dict[int, Answer] = {}
    for (keys, _), indexes in groups.items():
        group = [questions[i] for i in indexes]
        answers.update(zip(indexes, _judge_alike(group, [detectors[key] for key in keys], known_position), strict=True))
    return [answers[i] for i in range(len(questions))]


def _judge_alike(questions: list[Question], detectors: list[Detector], known_position: int) -> list[Answer]:
    """Questions that have the same keys in scope."""
    keys = questions[0].scope.keys
    if not keys:
        return [Answer(_finding(question, known_position, (), 0.0, 0, 0, 0), {}) for question in questions]
    scan = Scan([each.content for each in questions], [each.weights for each in questions], detectors)
    levels = np.log([each.scope.alpha for each in questions]) - math.log(len(keys))
    spans = {
        k: scan.passages(k, {i: levels.item(i) for i in np.flatnonzero(flagged).tolist()})
        for k, flagged in enumerate(scan.log_p <= levels)
        if flagged.any()
    }
    kept = scan.log_p <= np.maximum(levels, math.log(NEAR / len(keys)))
    kept[scan.log_p.argmin(axis=0), np.arange(len(questions))] = True
    evidence = defaultdict[int, list[Evidence]](list)
    for k, i in np.argwhere(kept).tolist():
        view, z, scored = scan.best_piece(k, i)
        found = tuple(Span(start, end, keys[k]) for start, end in spans.get(k, {}).get(i, ()))
        evidence[i].append(Evidence(keys[k], scan.log_p.item(k, i) / LN10, scored, round(z, 3), view, found))
    rest = (np.where(kept, 0, scan.log_p).min(axis=0) / LN10).tolist()
    tests, lengths = scan.tried.sum(axis=0).astype(int).tolist(), scan.lengths[-1].astype(int).tolist()
    wanted = np.array([[detector.scheme.min_scored] for detector in detectors])
    lacking = np.maximum(wanted - scan.scored, 0).min(axis=0).astype(int).tolist()
    answers = []
    for i, question in enumerate(questions):
        strongest = tuple(sorted(evidence[i], key=lambda each: each.log10_p))
        finding = _finding(question, known_position, strongest, rest[i], tests[i], lengths[i], lacking[i])
        expected = () if finding.key else [key for key in question.scope.marking[-4:] if key in keys]
        answers.append(Answer(finding, {key: round(scan.best_piece(keys.index(key), i)[1], 2) for key in expected}))
    return answers


def _finding(
    question: Question,
    known_position: int,
    evidence: tuple[Evidence, ...],
    rest: float,
    tests: int,
    length: int,
    lacking: int,
) -> Finding:
    scope = question.scope
    match = next(filter(None, map(best_match, question.searches)), None)
    verdict, key, log10_p = rule(evidence, len(scope.keys), scope, match, lacking > 0)
    reason = None
    if verdict == "inconclusive" and scope.keys:
        unit = "token" if question.content.kind == "text" else "value"
        reason = f"too short or repetitive: {length} {unit}{'s' * (length != 1)}, and a test needs {lacking} more"
    elif verdict == "inconclusive":
        reason = (
            "the keys in scope are destroyed"
            if scope.destroyed
            else f"no {question.content.kind} key was active by then"
        )
    return Finding(
        verdict,
        question.valid_at,
        known_position,
        SCORER,
        scope.alpha,
        log10_p,
        len(scope.keys),
        tests,
        length,
        key,
        evidence,
        rest,
        lacking > 0,
        scope.destroyed,
        match,
        reason,
    )
