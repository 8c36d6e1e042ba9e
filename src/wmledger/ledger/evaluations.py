"""How well do this ledger's keys work? Only a false-positive measurement is ever recorded."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from wmledger.intake.rows import as_items
from wmledger.ledger.detections import Detections
from wmledger.ledger.reviews import Reviews
from wmledger.model.content import BadRow, Item
from wmledger.model.errors import InputError, RefusedError
from wmledger.model.events import FalsePositivesMeasured
from wmledger.model.times import Known, When

if TYPE_CHECKING:
    from wmledger.evaluation.measures import Bench, Measure


class Evaluations(Detections, Reviews):
    def bench(self, key: str, alpha: float | None = None) -> "Bench":
        """One key, whatever its dates, for the functions of `wmledger.evaluation`. Alpha defaults to the policy's."""
        from wmledger.evaluation.measures import Bench

        point = self.point()
        catalog = self._catalog(point.known_position)
        if catalog.key(key).state == "destroyed":
            raise RefusedError(f"{key} is destroyed, so it cannot be evaluated")
        return Bench({key: self._keysmith().detectors([key])[key]}, alpha or catalog.policy(point.valid_at).alpha)

    def evaluate_labelled(
        self, inputs: Iterable[Any] | None = None, *, deployment: str | None = None, known_at: Known = None
    ) -> "list[Measure]":
        """Precision, recall, fallout and miss of `detect` on labelled rows; by default, on the reviewed detections.

        By verdict, `matched` and `watermarked` claim a content as ours. By watermark, any p <= alpha does.
        """
        from wmledger.evaluation.measures import confusion

        def labelled(rows: Iterable[Item | BadRow]) -> Iterator[Item | BadRow]:
            for row in rows:
                unlabelled = isinstance(row, Item) and row.label is None
                yield BadRow(row.source, "it has no label: true if it is ours, else false") if unlabelled else row

        given = self.reviewed_items(known_at=known_at) if inputs is None else inputs
        rows = labelled(as_items(given, self.now(), to_detect=True))
        found = [
            (bool(item.label), detection.verdict in ("matched", "watermarked"), detection.key is not None)
            for item, detection in self.detect_stream(rows, deployment=deployment, known_at=known_at, dry_run=True)
        ]
        return [
            *confusion([(ours, claimed) for ours, claimed, _ in found], "verdict"),
            *confusion([(ours, flagged) for ours, _, flagged in found], "watermark"),
        ]

    def evaluate_false_positives(
        self,
        inputs: Iterable[Any],
        *,
        deployment: str | None = None,
        alpha: float | None = None,
        record: bool = False,
        valid_at: When = None,
    ) -> "tuple[list[Measure], list[FalsePositivesMeasured]]":
        """How often each key, tested alone, flags content that is known to be unmarked; and the events recorded.

        Content that is too short to be tested is left out, so that it cannot flatter the rate.
        """
        from wmledger.evaluation.measures import CHUNK, share
        from wmledger.verdicts import SCORER

        point = self.point()
        time = self._past(valid_at, point.valid_at)
        self._check_deployment(deployment)
        keys = self._catalog(point.known_position).keys(deployment=deployment)
        benches = [(key, self.bench(key.key, alpha)) for key in keys if key.state != "destroyed"]
        rows, flagged, done = as_items(inputs, point.valid_at), defaultdict[str, list[bool]](list), 0
        while chunk := list(islice(rows, CHUNK)):
            if bad := next((row for row in chunk if isinstance(row, BadRow)), None):
                raise InputError(str(bad))
            for key, bench in benches:
                contents = [row.content for row in chunk if isinstance(row, Item) and row.content.kind == key.kind]
                findings = bench.findings(contents)
                flagged[key.key] += [each.key is not None for each in findings if each.verdict != "inconclusive"]
            self._progress("Evaluating", done := done + len(chunk), None)
        if not any(flagged.values()):
            raise InputError("nothing could be tested: the input is empty or too short, or no key is of its kind")
        measures = [
            share(f"False positives at alpha {b.alpha:g}", b.key, "flagged", flagged[b.key]) for _, b in benches
        ]
        drafts = [
            FalsePositivesMeasured(
                valid_at=time,
                deployment=key.deployment,
                key=key.key,
                alpha=bench.alpha,
                scorer=SCORER,
                items=len(flagged[key.key]),
                flagged=sum(flagged[key.key]),
            )
            for key, bench in benches
            if flagged[key.key]
        ]
        if not record:
            return measures, []
        with self._writing() as (writer, _):
            return measures, list(writer.append(drafts))
