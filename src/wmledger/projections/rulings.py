"""From evidence to a verdict. Judging and restating both end here, so they cannot disagree."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from wmledger.model.events import DetectionRecorded, Scored
from wmledger.model.findings import Evidence, Match, Verdict
from wmledger.projections.catalog import Scope


class Ruling(NamedTuple):
    verdict: Verdict
    key: str | None
    log10_p: float


def rule(evidence: Sequence[Evidence], keys: int, scope: Scope, match: Match | None, too_short: bool) -> Ruling:
    """`evidence` is strongest first, and `keys` were tested in all."""
    correction, level = math.log10(max(keys, 1)), math.log10(scope.alpha)
    flagged = [each for each in evidence if each.log10_p + correction <= level]
    trusted = [each for each in flagged if each.key not in scope.compromised]
    shown = (trusted or flagged or evidence)[:1]
    verdict: Verdict = "inconclusive" if too_short or not keys else "not_detected"
    if match or flagged:
        verdict = "matched" if match else "watermarked" if trusted else "untrusted"
    return Ruling(verdict, shown[0].key if flagged else None, min(0.0, shown[0].log10_p + correction) if shown else 0.0)


def restate(
    event: Scored, then: Scope, now: Scope, match_stands: bool, earliest_new_record: datetime | None
) -> tuple[Ruling, str | None]:
    """The ruling that stored evidence gives under today's knowledge, and why only a replay could be sure.

    `then` is the scope that the finding was made in. `earliest_new_record` is the earliest valid time
    of the records that the finding could not have been compared with.
    """
    finding = event.finding
    in_scope = {*now.keys, *now.destroyed}
    was_tested = {*then.keys, *then.destroyed}.difference(finding.untested)
    tested, match = was_tested & in_scope, finding.match if match_stands else None
    evidence = [each for each in finding.evidence if each.key in tested]
    ruling = rule(evidence, len(tested), now, match, finding.too_short)
    doubt = None
    if finding.match and not match:
        doubt = f"the matched record {finding.match.position} no longer applies"
    elif unseen := sorted(set(now.keys if isinstance(event, DetectionRecorded) else now.marking) - was_tested):
        doubt = f"{unseen[0]} was not tested"
    elif not match and earliest_new_record is not None and earliest_new_record <= event.valid_at:
        doubt = "an earlier generation was recorded since"
    elif finding.rest_log10_p + math.log10(max(len(tested), 1)) <= math.log10(now.alpha):
        doubt = "alpha now reaches evidence that was not kept"
    return ruling, doubt
