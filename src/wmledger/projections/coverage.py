"""Counts, by deployment and period, whether long outputs really carried a mark."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from wmledger.model.events import GenerationRecorded
from wmledger.model.keys import Policy
from wmledger.model.results import Coverage
from wmledger.projections.catalog import Catalog
from wmledger.projections.rulings import rule

LISTED = 10
FAINT = 0.75
"""The mean z from which outputs with no mark found are, taken together, marked. Unmarked text gives 0."""
SURE = 3.1
"""The pooled z that unmarked text reaches once in a thousand times."""
ENOUGH = 5


@dataclass
class _Tally:
    counts: Counter[str] = field(default_factory=Counter)
    positions: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    wrong_keys: set[str] = field(default_factory=set)
    leanings: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    thin: int = 0
    """Outputs with no mark found that were too repetitive to test, or that wmledger marked itself."""

    def diagnosis(self) -> str:
        notes, unmarked = [], self.counts["unmarked"]
        if self.wrong_keys:
            notes.append(f"{', '.join(sorted(self.wrong_keys))} should not be marking")
        if doubtful := unmarked - self.thin:
            lean = max(self.leanings.values(), default=0.0) / doubtful
            if lean >= max(FAINT, SURE / math.sqrt(doubtful)):
                notes.append("too little entropy to show")
            elif lean >= FAINT or doubtful < ENOUGH:
                notes.append("too few to tell why")
            else:
                notes.append("some requests are not marked" if self.counts["marked"] or notes else "not marking")
        elif unmarked:
            notes.append("too little entropy to show")
        return "; ".join(notes) or ("marking" if self.counts["marked"] else "all short or exempt")


def fold_coverage(generations: Iterable[GenerationRecorded], catalog: Catalog, monthly: bool) -> list[Coverage]:
    tallies = defaultdict[tuple[str, str], _Tally](_Tally)
    policies: dict[int, Policy] = {}
    for event in generations:
        scope, finding = catalog.scope_of(event), event.finding
        if id(scope) not in policies:
            policies[id(scope)] = catalog.policy(event.valid_at)
        tally = tallies[event.deployment or "", event.valid_at.date().isoformat()[: 7 if monthly else 10]]
        evidence = [each for each in finding.evidence if each.key in scope.keys or each.key in scope.destroyed]
        key = rule(evidence, finding.keys_tested, scope, None, False).key
        if key is not None and key not in scope.marking:
            tally.wrong_keys.add(key)
        if finding.keys_tested and finding.length <= policies[id(scope)].min_tokens:
            group = "short"
        elif key is not None and key not in scope.marking:
            group = "wrong_key"
        elif key is not None or event.exempt:
            group = "marked" if key else "exempt"
        else:
            group = "unmarked"
            if event.applied_key or (finding.too_short and finding.keys_tested):
                tally.thin += 1
            else:
                for name, z in event.leanings.items():
                    tally.leanings[name] += z
        tally.counts[group] += 1
        if len(tally.positions[group]) < LISTED:
            tally.positions[group].append(event.position)
    return [
        Coverage(
            deployment,
            period,
            tally.counts.total() - tally.counts["short"],
            tally.counts["marked"],
            tally.counts["exempt"],
            tally.counts["unmarked"],
            tally.counts["wrong_key"],
            tally.counts["short"],
            tally.diagnosis(),
            tally.positions["unmarked"],
            tally.positions["wrong_key"],
        )
        for (deployment, period), tally in sorted(tallies.items())
    ]
