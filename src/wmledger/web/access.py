"""Who may do what. A token is looked up on every request, so a revocation holds at once on every replica."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from fastapi import HTTPException, Request

from wmledger.ledger import Ledger
from wmledger.model.events import Role

Roles = tuple[Role, ...]
ADMINS: Roles = ("admin",)
RECORDERS: Roles = ("recorder", "admin")
ANALYSTS: Roles = ("analyst", "admin")
"""The only roles that see content."""
READERS: Roles = ("analyst", "auditor", "admin")
STAFF: Roles = ("recorder", *READERS)


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    ledger: Ledger
    """Writes under the caller's name."""

    @property
    def sees_content(self) -> bool:
        return self.role in ANALYSTS

    def require(self, roles: Roles) -> None:
        if self.role not in roles:
            raise HTTPException(403, f"this needs the role {' or '.join(roles)}, and the token has {self.role}")


def identify(request: Request, token: str | None) -> Caller:
    ledger: Ledger = request.app.state.ledger
    found = ledger.authenticate(token) if token else None
    if found is None:
        raise HTTPException(401, "the token is missing, unknown or revoked", {"WWW-Authenticate": "Bearer"})
    return Caller(found.name, found.role, ledger.acting_as(found.name))


class RateLimit:
    """At most `most` requests by one name in any 60 seconds, counted in this process."""

    def __init__(self, most: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._most, self._clock, self._lock = most, clock, threading.Lock()
        self._expiries = defaultdict[str, deque[float]](deque)

    def spend(self, name: str) -> None:
        with self._lock:
            now, expiries = self._clock(), self._expiries[name]
            while expiries and expiries[0] <= now:
                expiries.popleft()
            if len(expiries) >= self._most:
                wait = str(math.ceil(expiries[0] - now))
                raise HTTPException(429, f"at most {self._most} a minute; wait {wait} s", {"Retry-After": wait})
            expiries.append(now + 60)
