"""Content, and the rows that carry it into the ledger."""

import hashlib
import struct
from datetime import datetime
from typing import Literal

from msgspec import Struct

Kind = Literal["text", "series"]

MAX_TEXT_CHARACTERS = 32_000_000
MAX_NUMBERS = 8_000_000
"""The most token ids, or values of a series, in one content."""
MAX_LABEL_CHARACTERS = 1_000
"""The longest id, reason or name. These go into events, which can never be erased."""


class Content(Struct, frozen=True, omit_defaults=True):
    """A text, its token ids, both, or a series of numbers in [0, 1]."""

    text: str | None = None
    token_ids: list[int] | None = None
    values: list[float] | None = None

    @property
    def kind(self) -> Kind:
        return "text" if self.values is None else "series"

    def forms(self) -> dict[str, bytes]:
        """The canonical bytes of each form that is present, which commitments are made over."""
        forms = {}
        if self.text is not None:
            forms["text"] = self.text.encode()
        if self.token_ids is not None:
            forms["token_ids"] = struct.pack(f"<{len(self.token_ids)}I", *self.token_ids)
        if self.values is not None:
            forms["values"] = struct.pack(f"<{len(self.values)}d", *self.values)
        return forms

    def commit(self, salt: bytes) -> dict[str, str]:
        """SHA-256(salt || bytes) of each form, in hex."""
        return {form: hashlib.sha256(salt + data).hexdigest() for form, data in self.forms().items()}

    def meets(self, commitments: dict[str, str], salt: bytes) -> bool:
        """Whether this content shares a form with the commitments, and agrees on all that it shares."""
        ours = self.commit(salt)
        shared = ours.keys() & commitments.keys()
        return bool(shared) and all(ours[form] == commitments[form] for form in shared)


class Weights(Struct, frozen=True):
    """How surprising a language model found a text. Piece i ends at character `ends[i]`."""

    ends: list[int]
    levels: bytes
    """Each piece's surprisal at a low temperature, in sixteenths of a nat."""


class Item(Struct, frozen=True, gc=False):
    """One row of input."""

    content: Content
    id: str | None = None
    valid_at: datetime | None = None
    source: str = ""
    """Where it came from, for messages: `FILE:LINE`, or `FILE` for a whole file."""
    choice: int = 0
    """Which of a completion's choices it is; part of its identity."""
    model: str | None = None
    exempt: str | None = None
    """Why this output did not have to be marked."""
    has_reasoning: bool = False
    """The token ids cover reasoning as well as the text."""
    label: bool | None = None
    """In a labelled set: whether it is ours."""


class BadRow(Struct, frozen=True):
    """A row that cannot be used. The reason never quotes the row's content."""

    source: str
    reason: str

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"
