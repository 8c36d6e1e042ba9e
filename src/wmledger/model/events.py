"""The events of the log. Their JSON is what is stored and hashed.

An event never holds content or a secret, only salted commitments to them. A field that has its
default value is left out of the JSON, so a default can never change within a version.
"""

from datetime import datetime
from typing import Any, ClassVar, Literal, Union, get_args

import msgspec
from msgspec import Struct

from wmledger.model.content import Kind
from wmledger.model.findings import Finding
from wmledger.model.times import EPOCH

Role = Literal["recorder", "analyst", "auditor", "admin", "public"]
Decision = Literal["ours", "not_ours", "unsure"]
ROLES: tuple[Role, ...] = get_args(Role)
DECISIONS: tuple[Decision, ...] = get_args(Decision)


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True, tag_field="type", gc=False):
    """The envelope. The store fills in `position`, `version`, `recorded_at` and `actor` on append."""

    VERSION: ClassVar[int] = 1
    CORRECTABLE: ClassVar[tuple[str, ...]] = ()
    """The fields that a correction may give new values. With none, it cannot be retracted either."""

    position: int = 0
    version: int = 0
    valid_at: datetime
    recorded_at: datetime = EPOCH
    actor: str = ""
    deployment: str | None = None
    target: int | None = None
    """The earlier event that this one is about."""

    @property
    def type(self) -> str:
        return type(self).__name__


class LedgerCreated(Event, frozen=True, kw_only=True):
    origin: str
    verifier_key: str


class SigningKeyRotated(Event, frozen=True, kw_only=True):
    verifier_key: str
    endorsement: str
    """A note that names the new key, signed by the one before."""
    cosign_until: datetime


class MasterKeyRotated(Event, frozen=True, kw_only=True):
    pass


class TokenizerRef(Struct, frozen=True):
    name: str
    digest: str


class KeyCreated(Event, frozen=True, kw_only=True):
    """A key becomes active at `valid_at`."""

    CORRECTABLE = ("valid_at",)
    key: str
    scheme: str
    kind: Kind
    params: dict[str, Any]
    """What detection depends on."""
    options: dict[str, Any] = {}
    """Engine settings that only generation uses, kept for export."""
    tokenizer: TokenizerRef | None = None
    commitment: str
    imported: bool = False
    sibling: str | None = None
    """An earlier key with the same secret and another profile. A leak of one is a leak of both."""


class KeyRotated(KeyCreated, frozen=True, kw_only=True):
    """A key becomes active, and the deployment's earlier keys retire `overlap_seconds` later."""

    overlap_seconds: float = 0.0


class KeyRetired(Event, frozen=True, kw_only=True):
    CORRECTABLE = ("valid_at", "key", "reason")
    key: str
    reason: str | None = None


class KeyCompromised(Event, frozen=True, kw_only=True):
    CORRECTABLE = ("valid_at", "key", "reason")
    key: str
    reason: str


class KeyExported(Event, frozen=True, kw_only=True):
    key: str


class KeyDestroyed(Event, frozen=True, kw_only=True):
    key: str
    reason: str | None = None


class PolicySet(Event, frozen=True, kw_only=True):
    CORRECTABLE = ("valid_at", "reason")
    alpha: float | None = None
    min_tokens: int | None = None
    reason: str | None = None


class TokenCreated(Event, frozen=True, kw_only=True):
    name: str
    role: Role
    digest: str


class TokenRevoked(Event, frozen=True, kw_only=True):
    name: str


class Scored(Event, frozen=True, kw_only=True):
    """What the events about one content share."""

    commitments: dict[str, str]
    finding: Finding
    id: str | None = None

    @property
    def kind(self) -> Kind:
        return "series" if "values" in self.commitments else "text"


class GenerationRecorded(Scored, frozen=True, kw_only=True):
    CORRECTABLE = ("valid_at", "deployment", "model", "exempt")
    identity: str
    """A keyed hash that makes importing again a no-op."""
    choice: int = 0
    model: str | None = None
    exempt: str | None = None
    applied_key: str | None = None
    """The key that wmledger itself sampled with. Only `finding` says whether the mark shows."""
    leanings: dict[str, float] = {}
    """For an output with no mark found: z under each key that should have marked it."""


class EditRecorded(Scored, frozen=True, kw_only=True):
    """A new version of `target`, which is a generation or an edit."""

    CORRECTABLE = ("valid_at", "editor", "reason")
    editor: str
    words_added: int
    words_removed: int
    reason: str | None = None


class DetectionRecorded(Scored, frozen=True, kw_only=True):
    """`deployment` narrows the keys and records tested; `target` is the record that matched."""

    CORRECTABLE = ("valid_at",)
    retained: bool
    weighed_with: str | None = None


class ContentRescored(Event, frozen=True, kw_only=True):
    """A new finding for `target`, made with later knowledge."""

    finding: Finding
    leanings: dict[str, float] = {}


class DetectionReviewed(Event, frozen=True, kw_only=True):
    CORRECTABLE = ("valid_at", "reason")
    decision: Decision
    reason: str


class ContentErased(Event, frozen=True, kw_only=True):
    reason: str


class FalsePositivesMeasured(Event, frozen=True, kw_only=True):
    CORRECTABLE = ("valid_at",)
    key: str
    alpha: float
    scorer: int
    items: int
    flagged: int


class EventCorrected(Event, frozen=True, kw_only=True):
    CORRECTABLE = ("reason",)
    values: dict[str, Any]
    reason: str


class EventRetracted(Event, frozen=True, kw_only=True):
    CORRECTABLE = ("reason",)
    reason: str


def _descendants(base: type[Event]) -> list[type[Event]]:
    return [found for child in base.__subclasses__() for found in (child, *_descendants(child))]


EVENT_TYPES: dict[str, type[Event]] = {cls.__name__: cls for cls in _descendants(Event) if cls is not Scored}

Record = GenerationRecorded | EditRecorded
"""What a content can be matched with."""
RECORD_TYPES = (GenerationRecorded, EditRecorded)
AMENDMENT_TYPES = (EventCorrected, EventRetracted, ContentRescored)
CATALOG_TYPES = (
    *(LedgerCreated, SigningKeyRotated, MasterKeyRotated, PolicySet, TokenCreated, TokenRevoked),
    *(KeyCreated, KeyRotated, KeyRetired, KeyCompromised, KeyDestroyed),
)
"""The few events that say how the ledger is set up. They are folded in memory."""

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Union[*EVENT_TYPES.values()]).decode
