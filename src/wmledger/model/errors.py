"""Every error that wmledger raises on purpose. A message is one line, and never holds a secret."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from wmledger.model.content import BadRow


class LedgerError(Exception):
    """The root of wmledger's errors."""


class InputError(LedgerError):
    """A file, date, config or argument cannot be understood, or is past a limit."""


class BadRowsError(InputError):
    """An input has bad rows. `rows` holds the first of them, `count` says how many there are."""

    def __init__(self, rows: Sequence[BadRow], count: int, advice: str) -> None:
        listed = "".join(f"\n  {row}" for row in rows[:20])
        more = f"\n  ... and {count - 20} more" if count > 20 else ""
        super().__init__(f"{count} bad row{'s' * (count != 1)}; {advice}{listed}{more}")
        self.rows, self.count, self.advice = list(rows), count, advice

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.rows, self.count, self.advice)


class NotFoundError(LedgerError):
    """No such ledger, key, deployment or position."""


class RefusedError(LedgerError):
    """The request is well formed, but would make history impossible or unsafe."""


class MasterKeyError(LedgerError):
    """The master key is missing, or is not this ledger's."""


class StorageError(LedgerError):
    """The database cannot be reached or written, or has another schema version."""


class IntegrityError(LedgerError):
    """Stored or supplied evidence does not check out."""


class MissingExtraError(LedgerError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into the command that mends it."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"this needs the '{extra}' extra ({error.name} is missing). "
            f'In your clone of wmledger, run: pip install ".[{extra}]"'
        ) from error
