"""Bearer tokens for the HTTP service, and the signed statements that it gives to the public."""

import hashlib
import secrets

import msgspec

from wmledger.integrity.notes import sign_note
from wmledger.ledger.session import Session, checked_name
from wmledger.model.content import Content
from wmledger.model.errors import InputError, NotFoundError, RefusedError
from wmledger.model.events import ROLES, Role, TokenCreated, TokenRevoked
from wmledger.model.results import Detection, Token


def _digest(token: str) -> str:
    # A token is 256 random bits, so a fast hash is enough.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Access(Session):
    def create_token(self, name: str, role: Role) -> Token:
        """The token itself is returned once. The ledger keeps only its hash."""
        if role not in ROLES:
            raise InputError(f"a role is one of {', '.join(ROLES)}")
        token = f"wml_{secrets.token_urlsafe(32)}"
        with self._writing() as (writer, history):
            if checked_name("token", name) in history.at(writer.head.size).tokens():
                raise RefusedError(f"a token is already named {name}; revoke it first")
            [event] = writer.append([TokenCreated(valid_at=writer.now, name=name, role=role, digest=_digest(token))])
        return Token(event.position, name, role, token)

    def revoke_token(self, name: str) -> TokenRevoked:
        with self._writing() as (writer, history):
            if name not in history.at(writer.head.size).tokens():
                raise NotFoundError(f"no token is named {name!r}")
            return writer.append([TokenRevoked(valid_at=writer.now, name=name)])[0]

    def _tokens(self) -> dict[str, Token]:
        history = self._history()
        return {
            each.digest: Token(each.position, each.name, each.role)
            for each in history.at(history.position).tokens().values()
        }

    def tokens(self) -> list[Token]:
        return list(self._tokens().values())

    def authenticate(self, token: str) -> Token | None:
        return self._tokens().get(_digest(token))

    def statement(self, content: Content, detection: Detection) -> str:
        """A signed note of a verdict alone: no score, span, key or record. It cannot pass for a
        checkpoint, whose second line is a number."""
        form, data = next(iter(content.forms().items()))
        lines = [
            "wmledger-statement/1",
            f"{form} sha256:{hashlib.sha256(data).hexdigest()}",
            f"verdict {detection.verdict}",
            f"detector wmledger-scorer/{detection.scorer}",
            f"time {msgspec.to_builtins(detection.valid_at)}",
        ]
        with self._database.connect() as connection:
            signers = self._signers(connection, self._history(connection), self._clock())
        return sign_note("".join(f"{line}\n" for line in lines), signers)
