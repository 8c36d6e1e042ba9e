"""Secrets and content, sealed with AES-256-GCM and bound to their ledger and row.

The master key seals the rows of `secrets`: watermark keys, signing keys, the index key and the
content keys. A content key seals the rows of `contents` from one master-key rotation to the next.
"""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import msgspec
import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct
from sqlalchemy import Connection

from wmledger.model.content import Content, Weights
from wmledger.model.errors import IntegrityError, MasterKeyError
from wmledger.store import keyring
from wmledger.store.log import in_parts
from wmledger.store.schema import contents, secrets
from wmledger.store.statements import insert

INDEX = "index"
"""The key of fingerprints and identities. Every ledger has it, so it also tells which master key is current."""


class Kept(Struct, frozen=True, array_like=True, gc=False):
    """What is sealed beside an event."""

    salt: bytes
    content: Content | None = None
    weights: Weights | None = None


_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Kept).decode


def seal(cipher: AESGCM, data: bytes, place: str) -> bytes:
    nonce = os.urandom(12)
    return nonce + cipher.encrypt(nonce, data, place.encode())


def unseal(cipher: AESGCM, sealed: bytes, place: str) -> bytes | None:
    try:
        return cipher.decrypt(sealed[:12], sealed[12:], place.encode())
    except (InvalidTag, ValueError, TypeError):
        return None


class Vault:
    def __init__(self, origin: str, path: Path | None) -> None:
        self._origin, self.path = origin, path or keyring.default_path(origin)
        self._opened: dict[str, bytes] = {}

    def _place(self, name: object) -> str:
        return f"{self._origin} {name}"

    def _current(self, rows: dict[str, bytes]) -> AESGCM:
        """The file is read each time, since another process may have rotated the key."""
        for key in reversed(keyring.read(self.path)):
            cipher = AESGCM(key)
            # Any row will do, so that one damaged row is not taken for a wrong key.
            if any(unseal(cipher, sealed, self._place(name)) for name, sealed in rows.items()):
                return cipher
        raise MasterKeyError(f"{self.path} is not this ledger's master key; {keyring.VARIABLE} names another file")

    def _rows(self, connection: Connection, *names: str) -> dict[str, bytes]:
        query = sa.select(secrets).where(secrets.c.name.in_([INDEX, *names])) if names else sa.select(secrets)
        return {row.name: row.sealed for row in connection.execute(query)}

    def _open(self, master: AESGCM, rows: dict[str, bytes], name: str) -> bytes:
        if (secret := unseal(master, rows.get(name, b""), self._place(name))) is None:
            raise IntegrityError(f"the sealed secret '{name}' is missing or damaged")
        return secret

    def secret(self, connection: Connection, name: str) -> bytes:
        if name not in self._opened:
            rows = self._rows(connection, name)
            self._opened[name] = self._open(self._current(rows), rows, name)
        return self._opened[name]

    def all_secrets(self, connection: Connection) -> dict[str, bytes]:
        rows = self._rows(connection)
        master = self._current(rows)
        return {name: self._open(master, rows, name) for name in rows}

    def add_secrets(self, connection: Connection, named: dict[str, bytes], master_key: bytes | None = None) -> None:
        master = AESGCM(master_key) if master_key else self._current(self._rows(connection, INDEX))
        insert(connection, secrets, [(name, seal(master, secret, self._place(name))) for name, secret in named.items()])

    def remove_secret(self, connection: Connection, name: str) -> None:
        connection.execute(sa.delete(secrets).where(secrets.c.name == name))
        self._opened.pop(name, None)

    def rotate(self, connection: Connection) -> None:
        opened = self.all_secrets(connection)
        master_key = keyring.add_key(self.path)
        connection.execute(sa.delete(secrets))
        self.add_secrets(connection, opened, master_key)

    def keep(self, connection: Connection, content_key: str, kept: Sequence[tuple[int, Kept]]) -> None:
        cipher = AESGCM(self.secret(connection, content_key))
        insert(connection, contents, [(at, seal(cipher, _pack(each), self._place(at))) for at, each in kept])

    def kept(self, connection: Connection, positions: Collection[int], key_at: Callable[[int], str]) -> dict[int, Kept]:
        """What is sealed at these positions; an erased one is left out."""
        found, ciphers = {}, dict[str, AESGCM]()
        for part in in_parts(list(positions), 10_000):
            for position, sealed in connection.execute(sa.select(contents).where(contents.c.position.in_(part))).all():
                if (name := key_at(position)) not in ciphers:
                    ciphers[name] = AESGCM(self.secret(connection, name))
                if (data := unseal(ciphers[name], sealed, self._place(position))) is None:
                    raise IntegrityError(f"position {position}: the sealed content is damaged")
                found[position] = _unpack(data)
        return found
