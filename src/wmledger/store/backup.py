"""The backup file: a line that names the format and schema, then frames of table rows, then their hash.

A frame is a 4-byte big-endian length and a MessagePack pair of a table's name and its rows. A length
of 0 ends the frames, and the SHA-256 of everything before follows. Sealed values stay sealed.
"""

import hashlib
from collections.abc import Callable
from typing import Any, BinaryIO

import msgspec
from sqlalchemy import Connection

from wmledger.model.errors import IntegrityError
from wmledger.store.schema import REVISION, metadata
from wmledger.store.statements import insert, stream

MAGIC = f"wmledger backup 1 schema {REVISION}\n".encode()
FRAME_BYTES = 1 << 30


def write_backup(connection: Connection, file: BinaryIO, advance: Callable[[int], None]) -> None:
    digest = hashlib.sha256()

    def write(data: bytes) -> None:
        digest.update(data)
        file.write(data)

    def write_rows(name: str, rows: Any) -> None:
        frame = msgspec.msgpack.encode((name, rows))
        if len(frame) > FRAME_BYTES:
            write_rows(name, rows[: len(rows) // 2])
            write_rows(name, rows[len(rows) // 2 :])
        else:
            write(len(frame).to_bytes(4) + frame)

    write(MAGIC)
    for table in metadata.tables.values():
        for rows in stream(connection, table):
            write_rows(str(table.name), rows)
            advance(len(rows))
    write(bytes(4))
    file.write(digest.digest())


def _read_magic(file: BinaryIO) -> bytes:
    if (line := file.readline(100)) != MAGIC:
        known = line.startswith(b"wmledger backup ")
        raise IntegrityError("the backup needs another version of wmledger" if known else "not a wmledger backup")
    return line


def check_backup(file: BinaryIO) -> None:
    """Refuse a damaged file before any of it is loaded. A pipe is checked only as `read_backup` reads it."""
    if not file.seekable():
        return
    digest, rest = hashlib.sha256(_read_magic(file)), b""
    while data := file.read(1 << 20):
        rest += data
        digest.update(rest[:-32])
        rest = rest[-32:]
    if rest != digest.digest():
        raise IntegrityError("the backup is cut short or damaged: its hash does not match")
    file.seek(0)


def read_backup(connection: Connection, file: BinaryIO, advance: Callable[[int], None]) -> None:
    """Fill empty tables. The caller's transaction must not commit unless this returns."""
    digest = hashlib.sha256()

    def read(size: int) -> bytes:
        data = file.read(min(size, FRAME_BYTES))
        if len(data) < size:
            raise IntegrityError("the backup is cut short or damaged")
        digest.update(data)
        return data

    digest.update(_read_magic(file))
    while size := int.from_bytes(read(4)):
        try:
            name, raw = msgspec.msgpack.decode(read(size), type=tuple[str, msgspec.Raw])
            table = metadata.tables[name]
            row: Any = tuple.__class_getitem__(tuple(column.type.python_type | None for column in table.c))
            rows = msgspec.msgpack.decode(raw, type=list[row])
            insert(connection, table, rows)
        except (msgspec.DecodeError, KeyError, ValueError, OverflowError, RecursionError):
            raise IntegrityError("the backup is damaged: a frame cannot be read") from None
        advance(len(rows))
    if file.read(33) != digest.digest():
        raise IntegrityError("the backup is damaged: its hash does not match")
