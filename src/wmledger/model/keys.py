"""Keys and policy as they stand at one point in time."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from wmledger.model.content import Kind
from wmledger.model.events import TokenizerRef

State = Literal["scheduled", "active", "retired", "compromised", "destroyed"]


class Key(Struct, frozen=True):
    """A key without its secret. A date after the one asked about is shown if it was planned by then."""

    key: str
    deployment: str
    scheme: str
    state: State
    """The gravest fact about it."""
    active_from: datetime
    retired_from: datetime | None
    compromised_from: datetime | None
    kind: Kind
    params: dict[str, Any]
    tokenizer: TokenizerRef | None
    position: int
    """Of the event that created it."""

    def is_compromised(self, at: datetime) -> bool:
        return self.compromised_from is not None and self.compromised_from <= at

    def is_in_service(self, at: datetime) -> bool:
        """Between activation and retirement, whether compromised or not."""
        return self.active_from <= at and (self.retired_from is None or at < self.retired_from)

    def should_mark(self, at: datetime) -> bool:
        return self.is_in_service(at) and not self.is_compromised(at)


class Policy(Struct, frozen=True):
    alpha: float = 0.001
    """The false-positive rate allowed for one whole question."""
    min_tokens: int = 200
    """`coverage` counts the outputs that are longer than this."""
