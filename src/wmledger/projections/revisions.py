"""What an event says once its corrections, retractions and re-scorings are applied.

Amendments apply by position alone, whatever date is asked about. They can be amended themselves.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from wmledger.model.events import ContentRescored, Event, EventCorrected, EventRetracted, GenerationRecorded

E = TypeVar("E", bound=Event)


def with_values(event: E, values: dict[str, Any]) -> E:
    return msgspec.convert({**msgspec.to_builtins(event), **values}, type(event))


def _amended(event: Event, amendments: Iterable[Event | None]) -> Event | None:
    for amendment in amendments:
        match amendment:
            case EventRetracted():
                return None
            case EventCorrected(values=values):
                event = with_values(event, values)
            case ContentRescored(finding=finding, leanings=leanings):
                extra = {"leanings": leanings} if isinstance(event, GenerationRecorded) else {}
                event = msgspec.structs.replace(event, finding=finding, **extra)
    return event


def revise(original: Event, amendments: Iterable[Event]) -> Event | None:
    """The event as it now stands, or None if it is retracted."""
    # Only later events amend an amendment, so going backwards settles each one before it is applied.
    standing = defaultdict[int | None, list[Event | None]](list)
    for amendment in sorted(amendments, key=lambda each: each.position, reverse=True):
        standing[amendment.target].append(_amended(amendment, reversed(standing[amendment.position])))
    return _amended(original, reversed(standing[original.position]))
