"""A bitemporal, verifiable ledger of AI watermark keys, generations and detections."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wmledger.model.content import Content, Item
from wmledger.model.errors import (
    BadRowsError,
    InputError,
    IntegrityError,
    LedgerError,
    MasterKeyError,
    MissingExtraError,
    NotFoundError,
    RefusedError,
    StorageError,
)

if TYPE_CHECKING:
    from wmledger.integrity.receipts import verify_receipt
    from wmledger.ledger import Ledger

__all__ = [
    "BadRowsError",
    "Content",
    "InputError",
    "IntegrityError",
    "Item",
    "Ledger",
    "LedgerError",
    "MasterKeyError",
    "MissingExtraError",
    "NotFoundError",
    "RefusedError",
    "StorageError",
    "verify_receipt",
]
_LAZY = {"Ledger": "wmledger.ledger", "verify_receipt": "wmledger.integrity.receipts"}


def __getattr__(name: str) -> Any:
    """SQLAlchemy loads only when a ledger is wanted, so that `--help` and completion are instant."""
    if name not in _LAZY:
        raise AttributeError(f"module 'wmledger' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
