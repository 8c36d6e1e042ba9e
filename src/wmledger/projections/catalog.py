"""The ledger's keys, policy and access tokens as known at one position, at any valid time."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from wmledger.model import events
from wmledger.model.content import Kind
from wmledger.model.errors import NotFoundError, RefusedError
from wmledger.model.keys import Key, Policy, State
from wmledger.model.times import FOREVER, spell


class Scope(NamedTuple):
    """What a content is judged against."""

    keys: tuple[str, ...]
    compromised: frozenset[str]
    alpha: float
    destroyed: tuple[str, ...] = ()
    """In scope, but impossible to test."""
    marking: tuple[str, ...] = ()
    """The keys that should have been marking."""


class _Date(NamedTuple):
    at: datetime
    recorded_at: datetime


class Catalog:
    """Built from the catalog events as they stand, corrections applied."""

    def __init__(self, standing: Iterable[events.Event], destroyed: Mapping[str, int]) -> None:
        self.events = sorted(standing, key=lambda event: (event.valid_at, event.position))
        self.destroyed = destroyed
        """The position of each destruction, even one after the known position: it is final on both axes."""
        self.created = {event.key: event for event in self.events if isinstance(event, events.KeyCreated)}
        self._retired, self._compromised = (defaultdict[str, list[_Date]](list), defaultdict[str, list[_Date]](list))
        self._faults: list[str] = []
        by_deployment = defaultdict[str | None, list[str]](list)
        dates = {event.valid_at for event in self.events}
        for event in self.events:
            if isinstance(event, events.KeyRotated):
                end = event.valid_at + timedelta(seconds=event.overlap_seconds)
                dates.add(end)
                for key in by_deployment[event.deployment]:
                    self._retired[key].append(_Date(end, event.recorded_at))
                if not by_deployment[event.deployment]:
                    self._faults.append(f"{event.key} would be rotated in before its deployment had a key")
            if isinstance(event, events.KeyCreated):
                by_deployment[event.deployment].append(event.key)
            elif isinstance(event, events.KeyRetired | events.KeyCompromised):
                self._add_date(event)
        self._dates = sorted(dates)
        self._scopes: dict[tuple[object, ...], Scope] = {}

    def _add_date(self, event: events.KeyRetired | events.KeyCompromised) -> None:
        date, created = _Date(event.valid_at, event.recorded_at), self.created.get(event.key)
        if created is None:
            self._faults.append(f"event {event.position} would be about {event.key}, which would not exist")
        elif isinstance(event, events.KeyCompromised):
            for other in self.created.values():
                if (other.sibling or other.key) == (created.sibling or created.key):
                    self._compromised[other.key].append(date)
        elif event.valid_at < created.valid_at:
            self._faults.append(
                f"{event.key} would be retired ({spell(event.valid_at)}) "
                f"before it was active ({spell(created.valid_at)})"
            )
        else:
            self._retired[event.key].append(date)

    def check(self) -> None:
        if self._faults:
            raise RefusedError(f"refused, as history would be impossible: {self._faults[0]}")

    def _key(self, created: events.KeyCreated, at: datetime) -> Key:
        retired, compromised = (
            min((date.at for date in dates.get(created.key, ()) if min(date) <= at), default=None)
            for dates in (self._retired, self._compromised)
        )
        gravest: list[tuple[bool, State]] = [
            (created.key in self.destroyed, "destroyed"),
            (compromised is not None and compromised <= at, "compromised"),
            (retired is not None and retired <= at, "retired"),
            (created.valid_at <= at, "active"),
        ]
        state: State = next((state for holds, state in gravest if holds), "scheduled")
        return Key(
            created.key,
            created.deployment or "",
            created.scheme,
            state,
            created.valid_at,
            retired,
            compromised,
            created.kind,
            created.params,
            created.tokenizer,
            created.position,
        )

    def keys(self, at: datetime = FOREVER, deployment: str | None = None) -> list[Key]:
        """The keys that were active by then, or already planned; in order of activation."""
        return [
            self._key(created, at)
            for created in self.created.values()
            if min(created.valid_at, created.recorded_at) <= at and deployment in (None, created.deployment)
        ]

    def key(self, name: str, at: datetime = FOREVER) -> Key:
        if name not in self.created:
            known = ", ".join(list(self.created)[-8:]) or "none yet"
            raise NotFoundError(f"no key is named {name!r} (keys: {known})")
        return self._key(self.created[name], at)

    def check_deployment(self, deployment: str | None) -> None:
        known = sorted({created.deployment or "" for created in self.created.values()})
        if deployment is not None and deployment not in known:
            raise NotFoundError(
                f"no deployment is named {deployment!r} (deployments: {', '.join(known) or 'none yet'}); "
                "`key create` or `key import` starts one"
            )

    def marking_key(self, deployment: str, at: datetime) -> Key:
        """The newest key that may mark."""
        self.check_deployment(deployment)
        usable = [key for key in self.keys(at, deployment) if key.state == "active"]
        if not usable and (later := [key for key in self.keys(FOREVER, deployment) if key.active_from > at]):
            raise RefusedError(f"{later[0].key} is active only from {spell(later[0].active_from)}, not at {spell(at)}")
        if not usable:
            raise RefusedError(f"{deployment} has no active key at {spell(at)}; `key rotate {deployment}` makes one")
        return usable[-1]

    def policy(self, at: datetime) -> Policy:
        policy = Policy()
        for event in self.events:
            if isinstance(event, events.PolicySet) and event.valid_at <= at:
                min_tokens = policy.min_tokens if event.min_tokens is None else event.min_tokens
                policy = Policy(event.alpha or policy.alpha, min_tokens)
        return policy

    def scope(self, at: datetime, kind: Kind, deployment: str | None, *, any_date: bool = False) -> Scope:
        """The keys activated by `at`; with `any_date`, the later ones too. Equal scopes are one object."""
        memo = bisect_right(self._dates, at), kind, deployment, any_date
        if memo not in self._scopes:
            keys = [
                self._key(created, at)
                for created in self.created.values()
                if created.kind == kind
                and deployment in (None, created.deployment)
                and (any_date or created.valid_at <= at)
            ]
            self._scopes[memo] = Scope(
                tuple(key.key for key in keys if key.state != "destroyed"),
                frozenset(key.key for key in keys if key.is_compromised(at)),
                self.policy(at).alpha,
                tuple(key.key for key in keys if key.state == "destroyed"),
                tuple(key.key for key in keys if key.should_mark(at)),
            )
        return self._scopes[memo]

    def scope_of(self, event: events.Scored) -> Scope:
        """A record is scored under all its deployment's keys, a detection under those activated by its date."""
        any_date = not isinstance(event, events.DetectionRecorded)
        return self.scope(event.valid_at, event.kind, event.deployment, any_date=any_date)

    def tokens(self) -> dict[str, events.TokenCreated]:
        """The access tokens in force, by name."""
        tokens = {}
        for event in self.events:
            if isinstance(event, events.TokenCreated):
                tokens[event.name] = event
            elif isinstance(event, events.TokenRevoked):
                tokens.pop(event.name, None)
        return tokens
