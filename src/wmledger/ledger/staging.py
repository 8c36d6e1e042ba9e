"""Reads a whole input once before anything is written, so that a bad row leaves nothing half done.

An input may be a pipe, and larger than memory. It waits in a nameless temporary file, sealed under a
key that lives only in this process.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from wmledger.ledger.session import Progress
from wmledger.model.content import BadRow, Item
from wmledger.model.errors import BadRowsError, StorageError
from wmledger.store.vault import seal, unseal

CHUNK_ITEMS = 5000
CHUNK_SIZE = 5_000_000
"""In characters, ids or values."""

OnBadRow = Callable[[BadRow], None] | None
"""With None, a bad row stops everything. Otherwise it is passed here, and skipped."""
Check = Callable[[list[Item]], Iterable[Item | BadRow]]

_decode = msgspec.msgpack.Decoder(list[Item]).decode


def _chunks(rows: Iterable[Item | BadRow], refuse: Callable[[BadRow], None], most: int) -> Iterator[list[Item]]:
    chunk, size = [], 0
    for row in rows:
        if isinstance(row, BadRow):
            refuse(row)
            continue
        chunk.append(row)
        content = row.content
        size += len(content.text or "") + 4 * len(content.token_ids or content.values or ())
        if len(chunk) >= most or size >= CHUNK_SIZE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _line_order(row: BadRow) -> tuple[str, int]:
    digits = len(row.source) - len(row.source.rstrip("0123456789"))
    return row.source[: len(row.source) - digits], int(row.source[len(row.source) - digits :][-18:] or 0)


@contextmanager
def staged(
    rows: Iterable[Item | BadRow],
    check: Check,
    on_bad_row: OnBadRow,
    progress: Progress,
    task: str,
    most: int = CHUNK_ITEMS,
) -> Iterator[Iterator[list[Item]]]:
    """Check every row, then give the good ones in chunks."""
    bad: list[BadRow] = []
    refused = total = 0

    def refuse(row: BadRow) -> None:
        nonlocal refused
        refused += 1
        if on_bad_row:
            on_bad_row(row)
        elif len(bad) < 1000:
            bad.append(row)

    def replay(file: IO[bytes]) -> Iterator[list[Item]]:
        done = 0
        file.seek(0)
        while size := int.from_bytes(file.read(8)):
            progress(task, done, total)
            chunk = _decode(unseal(cipher, file.read(size), "") or b"")
            done += len(chunk)
            yield chunk

    cipher = AESGCM(os.urandom(32))
    with tempfile.SpooledTemporaryFile(64 << 20) as file:
        for chunk in _chunks(rows, refuse, most):
            for good in _chunks(check(chunk), refuse, most):
                sealed = seal(cipher, msgspec.msgpack.encode(good), "")
                try:
                    file.write(len(sealed).to_bytes(8) + sealed)
                except OSError as error:
                    raise StorageError(f"cannot hold the input in {tempfile.gettempdir()}: {error.strerror}") from None
                total += len(good)
                progress("Checking", total, None)
        if bad:
            raise BadRowsError(sorted(bad, key=_line_order), refused, "nothing was recorded")
        yield replay(file)
