"""Is this content ours? Asks the core, and records the answer."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from wmledger.intake.rows import as_items
from wmledger.ledger.records import Records
from wmledger.ledger.staging import OnBadRow, staged
from wmledger.ledger.workers import spread
from wmledger.model.content import BadRow, Content, Item, Weights
from wmledger.model.errors import InputError
from wmledger.model.events import ContentErased, DetectionRecorded
from wmledger.model.findings import Change, Finding
from wmledger.model.results import Detection
from wmledger.model.times import Known, When, spell
from wmledger.store.log import Selection, page
from wmledger.store.vault import Kept

WEIGHED_ITEMS = 16
CHUNK_ITEMS = 1000
Examined = tuple[Finding, list[Change] | None, Weights | None]


class Detections(Records):
    def detect(self, content: Any, **options: Any) -> Detection:
        """Judge one text, series, row or `Content`, and record the result. See `detect_stream` for the options."""
        return self.detect_many([self._one_item(content, to_detect=True)], **options)[0]

    def detect_many(self, inputs: Iterable[Any], **options: Any) -> list[Detection]:
        return [detection for _, detection in self.detect_stream(inputs, **options)]

    def detect_stream(
        self,
        inputs: Iterable[Any],
        *,
        deployment: str | None = None,
        valid_at: When = None,
        known_at: Known = None,
        dry_run: bool = False,
        retain: bool = True,
        weigh_with: str | None = None,
        cluster: str | None = None,
        on_bad_row: OnBadRow = None,
    ) -> Iterator[tuple[Item, Detection]]:
        """Each item with its detection, in flat memory: they are committed in chunks as this is iterated.

        `valid_at` is when the content is independently known to have existed; a row's own date comes
        first. `known_at` needs `dry_run`. Without `retain`, only a salt is kept.
        """
        from wmledger.ledger.examiner import Examiner

        if known_at is not None and not dry_run:
            raise InputError("a recorded detection uses all that is known; --known-at needs --dry-run")
        point = self.point(known_at=known_at)
        now, known = point.valid_at, point.known_position
        default_time = self._past(valid_at, now, end=True)
        self._check_deployment(deployment)
        examiner = Examiner(self, known)

        def check(items: list[Item]) -> Iterator[Item | BadRow]:
            latest = max(now, self._clock())
            for item in items:
                if item.valid_at and item.valid_at > latest:
                    yield BadRow(item.source, f"its time, {spell(item.valid_at)}, is in the future")
                elif problem := item.content.token_ids is not None and examiner.disagreement(item, deployment):
                    yield BadRow(item.source, problem)
                else:
                    yield item if item.valid_at else replace(item, valid_at=default_time)

        rows, most = as_items(inputs, now, to_detect=True), WEIGHED_ITEMS if weigh_with else CHUNK_ITEMS
        with staged(rows, check, on_bad_row, self._progress, "Detecting", most) as chunks:
            for items, examined in spread(self, cluster, Detections._examine, chunks, known, deployment, weigh_with):
                positions = (
                    [None] * len(items) if dry_run else self._keep(items, examined, deployment, retain, weigh_with)
                )
                for item, position, (finding, diff, _) in zip(items, positions, examined, strict=True):
                    yield item, _detection(item.id, position, finding, diff)

    def _weights(self, content: Content, model: str | None) -> Weights | None:
        from wmledger.scoring.weights import weigh

        if model is None or not content.text:
            return None
        return weigh(content.text, self._language_model(model).surprisals)

    def _examine(self, items: list[Item], known: int, deployment: str | None, model: str | None) -> list[Examined]:
        from wmledger.ledger.examiner import Case, Examiner

        cases = [
            Case(item.content, item.valid_at or self.now(), deployment, self._weights(item.content, model))
            for item in items
        ]
        found = Examiner(self, known).detect(cases)
        return [(answer.finding, diff, case.weights) for case, (answer, diff) in zip(cases, found, strict=True)]

    def _keep(
        self, items: list[Item], examined: list[Examined], deployment: str | None, retain: bool, model: str | None
    ) -> list[int]:
        targets = [finding.match.position if finding.match else None for finding, _, _ in examined]
        with self._writing() as (writer, history):
            # A copy of a record that was erased while it was being scored is not kept either.
            erasures = Selection(writer.head.size, [ContentErased], targets=set(filter(None, targets)))
            erased = {each.event.target for each in page(writer.connection, erasures)} if erasures.targets else set()
            drafts, kept = [], []
            for item, target, (finding, _, weights) in zip(items, targets, examined, strict=True):
                salt, retained = os.urandom(16), retain and target not in erased
                kept.append(Kept(salt, item.content, weights) if retained else Kept(salt))
                drafts.append(
                    DetectionRecorded(
                        valid_at=finding.valid_at,
                        deployment=deployment,
                        target=target,
                        commitments=item.content.commit(salt),
                        finding=finding,
                        id=item.id,
                        retained=retained,
                        weighed_with=model if weights else None,
                    )
                )
            positions = [event.position for event in writer.append(drafts)]
            sealed = list(zip(positions, kept, strict=True))
            self._vault(history).keep(writer.connection, history.content_key(positions[0]), sealed)
        return positions


def _detection(id: str | None, position: int | None, finding: Finding, diff: list[Change] | None) -> Detection:
    spans = [span for evidence in finding.evidence for span in evidence.spans]
    spans.sort(key=lambda span: span.start)
    return Detection(
        id,
        position,
        finding.valid_at,
        finding.known_position,
        finding.verdict,
        finding.log10_p,
        finding.key,
        spans,
        finding.match,
        finding.reason,
        finding.alpha,
        finding.tests,
        finding.scorer,
        finding.evidence,
        finding.untested,
        diff,
    )
