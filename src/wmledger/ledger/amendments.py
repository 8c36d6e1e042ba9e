"""Corrections and retractions: new events that change what an earlier one says."""

from datetime import datetime
from typing import Any, TypeVar

import msgspec

from wmledger.ledger.session import Session, checked_label
from wmledger.model import events
from wmledger.model.errors import InputError, RefusedError
from wmledger.model.times import When, spell
from wmledger.projections.revisions import revise, with_values
from wmledger.store.log import Selection, page
from wmledger.store.projector import amendments_of, root_of
from wmledger.store.writer import Writer

A = TypeVar("A", events.EventCorrected, events.EventRetracted)


class Amendments(Session):
    def correct(
        self, position: int, reason: str, *, valid_at: When = None, new_reason: str | None = None, **values: str | None
    ) -> events.EventCorrected:
        """Give an earlier event a new date, reason or attribution (key, deployment, model, exempt, editor)."""
        new: dict[str, Any] = {**values, **({"reason": new_reason} if new_reason is not None else {})}
        new = {name: value if value is None else checked_label(name, value) for name, value in new.items()}
        with self._writing() as (writer, history):
            target = self._amendable(writer, position)
            if valid_at is not None:
                new["valid_at"] = msgspec.to_builtins(self._new_date(target, valid_at, writer.now))
            if not new or not new.keys() <= set(target.CORRECTABLE):
                raise InputError(
                    f"give what to correct; for a {target.type} that can be: {', '.join(target.CORRECTABLE)}"
                )
            if new.get("deployment", "") is None:
                raise InputError("a generation always has a deployment; name the right one")
            history.at(writer.head.size).check_deployment(new.get("deployment"))
            if "key" in new:
                new["deployment"] = history.at(writer.head.size).key(new["key"]).deployment
            try:
                with_values(target, new)
            except msgspec.ValidationError as error:
                raise InputError(f"a {target.type} cannot take that value: {error}") from None
            return self._amend(writer, events.EventCorrected, target, writer.now, reason, values=new)

    def retract(self, position: int, reason: str, *, valid_at: When = None) -> events.EventRetracted:
        """Say that an earlier event never was so. Retracting the retraction brings it back."""
        with self._writing() as (writer, _):
            target = self._amendable(writer, position)
            return self._amend(writer, events.EventRetracted, target, self._past(valid_at, writer.now), reason)

    def _new_date(self, target: events.Event, value: When, now: datetime) -> datetime:
        """For a detection, a date alone is the end of that day, or as much of it as had passed by then."""
        start = self._time("valid_at", value, now)
        if not isinstance(target, events.DetectionRecorded):
            return start
        return max(start, min(self._time("valid_at", value, now, end=True), target.recorded_at))

    def _amendable(self, writer: Writer, position: int) -> events.Event:
        connection, known = writer.connection, writer.head.size
        target: events.Event = self._entry(connection, position, known).event
        if not target.CORRECTABLE:
            raise RefusedError(f"position {position} is a {target.type}, which cannot be corrected or retracted")
        if revise(target, amendments_of(connection, target, known)) is None:
            raise RefusedError(f"position {position} is retracted; to bring it back, retract its retraction")
        return target

    def _amend(self, writer: Writer, kind: type[A], target: events.Event, time: Any, reason: str, **rest: Any) -> A:
        draft = kind(
            valid_at=time,
            deployment=target.deployment,
            target=target.position,
            reason=checked_label("reason", reason),
            **rest,
        )
        [event] = writer.append([draft])
        if fault := self._fault(writer, root_of(writer.connection, event).position):
            raise RefusedError(f"refused, as history would be impossible: {fault}")
        return event

    def _fault(self, writer: Writer, position: int) -> str | None:
        """What is impossible about an amended event. The catalog checks its own when the write ends."""
        connection, known = writer.connection, writer.head.size
        original, event = self._entry(connection, position, known)
        if isinstance(original, events.CATALOG_TYPES):
            return None
        # The clock may have stepped back between dating the original and recording it.
        if event and event.valid_at > max(original.recorded_at, original.valid_at):
            return f"event {position} would be dated after it was recorded ({spell(original.recorded_at)})"
        if event and isinstance(event, events.EditRecorded):
            parent = self._entry(connection, event.target or 0, known).standing
            if parent is None or event.valid_at < parent.valid_at:
                return f"edit {position} would come before its original, or have none"
        for _, edit in page(connection, Selection(known, [events.EditRecorded], targets=[position])):
            if edit and (event is None or edit.valid_at < event.valid_at):
                return f"edit {edit.position} would come before its original, or have none"
        return None
