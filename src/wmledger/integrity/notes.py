"""Signed notes, checkpoints and proof files: c2sp.org/signed-note, /tlog-checkpoint and /tlog-proof.

Only Ed25519 lines are written or checked; lines of other keys are skipped, whatever their kind. Base64 and
decimals are accepted in their one canonical spelling, and lines end at U+000A alone.
"""

import base64
import re
from collections.abc import Sequence
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Struct

from wmledger.integrity.merkle import HASH_BYTES
from wmledger.model.errors import IntegrityError

MAX_SIGNATURES = 100
_MAX_PROOF_HASHES = 63
_ED25519 = b"\x01"
_KEY_BYTES = 32
_ID_BYTES = 4
_PROOF_HEADER = "c2sp.org/tlog-proof@v1"
_NAME = r"[^\s+\x00-\x1f\ud800-\udfff]+"
_FORBIDDEN = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")
_SIGNATURE_LINE = re.compile(rf"— ({_NAME}) (\S+)")
_VERIFIER_KEY = re.compile(rf"({_NAME})\+([0-9a-f]{{8}})\+(\S+)")
_DECIMAL = re.compile(r"0|[1-9][0-9]{0,18}")


class Checkpoint(Struct, frozen=True):
    origin: str
    size: int
    root: bytes


class Signer:
    """An Ed25519 key, made from a secret 32-byte seed, and the name that it signs under."""

    __slots__ = ("_id", "_key", "name", "verifier_key")

    def __init__(self, name: str, seed: bytes) -> None:
        if not re.fullmatch(_NAME, name):
            raise IntegrityError("a key's name must not be empty, or hold a plus sign or white space")
        if len(seed) != _KEY_BYTES:
            raise IntegrityError(f"a signing seed is {_KEY_BYTES} bytes long, not {len(seed)}")
        self.name = name
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        public = _ED25519 + self._key.public_key().public_bytes_raw()
        self._id = _key_id(name, public)
        self.verifier_key = f"{name}+{self._id.hex()}+{_encode(public)}"

    def __repr__(self) -> str:
        return f"Signer({self.verifier_key})"

    def signature_line(self, message: bytes) -> str:
        return f"— {self.name} {_encode(self._id + self._key.sign(message))}\n"


def sign_note(text: str, signers: Sequence[Signer]) -> str:
    if not text.endswith("\n") or _FORBIDDEN.search(text):
        raise IntegrityError("a note's text must end in a newline, and hold no other control character")
    if not 0 < len(signers) <= MAX_SIGNATURES:
        raise IntegrityError(f"a note needs 1 to {MAX_SIGNATURES} signers, not {len(signers)}")
    message = text.encode()
    return text + "\n" + "".join([signer.signature_line(message) for signer in signers])


def open_note(note: str, verifier_keys: Sequence[str]) -> str:
    """The note's text, if one of these keys signed it and none of their signatures is wrong."""
    return _verify(note, verifier_keys)[0]


def sign_checkpoint(checkpoint: Checkpoint, signers: Sequence[Signer]) -> str:
    origin, size, root = checkpoint.origin, checkpoint.size, checkpoint.root
    if not origin or "\n" in origin or not 0 <= size < 2**63 or len(root) != HASH_BYTES:
        raise IntegrityError("a checkpoint needs a one-line origin, a size below 2^63 and a 32-byte root")
    return sign_note(f"{origin}\n{size}\n{_encode(root)}\n", signers)


def open_checkpoint(note: str, verifier_keys: Sequence[str]) -> Checkpoint:
    """The checkpoint, if it was signed by one of these keys that is named for its origin."""
    text, names = _verify(note, verifier_keys)
    checkpoint = _parse_checkpoint(text)
    if checkpoint.origin not in names:
        raise IntegrityError(
            f"the checkpoint is of the log {checkpoint.origin[:100]!r}, but the key is for {min(names)!r}"
        )
    return checkpoint


def peek_checkpoint(note: str) -> Checkpoint:
    """What a checkpoint claims. No signature is checked."""
    return _parse_checkpoint(_split(note)[0])


def format_proof(index: int, proof: Sequence[bytes], note: str, extra: bytes = b"") -> str:
    lines = [_PROOF_HEADER, *([f"extra {_encode(extra)}"] if extra else []), f"index {index}"]
    return "\n".join([*lines, *map(_encode, proof), "", note])


def parse_proof(text: str) -> tuple[int, list[bytes], str, bytes]:
    """The (index, proof, note, extra) of a .tlog-proof. Nothing is verified, and nothing signs `extra`."""
    _check_characters(text, "proof file")
    head, _, note = text.partition("\n\n")
    header, *lines = head.split("\n")
    if header != _PROOF_HEADER:
        raise IntegrityError(f"not a proof file: the first line should be {_PROOF_HEADER}")
    extra = b""
    if lines and lines[0].startswith("extra "):
        extra = _decode(lines.pop(0).removeprefix("extra "), "the proof's extra line")
    if not lines or not lines[0].startswith("index "):
        raise IntegrityError("the proof file has no index line")
    index = _decimal(lines.pop(0).removeprefix("index "), "the proof's index")
    if len(lines) > _MAX_PROOF_HASHES:
        raise IntegrityError(f"a proof has at most {_MAX_PROOF_HASHES} hashes, not {len(lines)}")
    if not note:
        raise IntegrityError("the proof file has no checkpoint")
    return index, [_hash(line, "a hash of the proof") for line in lines], note, extra


def _verify(note: str, verifier_keys: Sequence[str]) -> tuple[str, set[str]]:
    """The text, and the names of the trusted keys that signed it."""
    trusted = dict(map(_parse_verifier_key, verifier_keys))
    text, signatures = _split(note)
    message, names = text.encode(), set()
    for name, payload in signatures:
        if key := trusted.get((name, payload[:_ID_BYTES])):
            try:
                key.verify(payload[_ID_BYTES:], message)
            except InvalidSignature:
                raise IntegrityError(f"the signature of {name!r} does not match the signed text") from None
            names.add(name)
    if not names:
        raise IntegrityError("no signature is by a trusted key; check that the verifier key is this log's")
    return text, names


def _split(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    _check_characters(note, "signed note")
    text, gap, block = note.rpartition("\n\n")
    if not gap or not block.endswith("\n"):
        raise IntegrityError("not a signed note: expected text, one blank line, signatures and a newline")
    if block.count("\n") > MAX_SIGNATURES:
        raise IntegrityError(f"the note has more than {MAX_SIGNATURES} signatures")
    signatures = []
    for line in block[:-1].split("\n"):
        match = _SIGNATURE_LINE.fullmatch(line)
        if not match or len(payload := _decode(match[2], "a signature")) <= _ID_BYTES:
            raise IntegrityError("a signature line should be an em dash, a key's name and its signature")
        signatures.append((match[1], payload))
    return text + "\n", signatures


def _parse_checkpoint(text: str) -> Checkpoint:
    lines = text[:-1].split("\n")
    if len(lines) < 3 or not all(lines):
        raise IntegrityError("not a checkpoint: expected an origin, a size and a root, one on each line")
    size = _decimal(lines[1], "the checkpoint's size")
    return Checkpoint(lines[0], size, _hash(lines[2], "the checkpoint's root"))


def _parse_verifier_key(text: str) -> tuple[tuple[str, bytes], Ed25519PublicKey]:
    # The text is never echoed, in case a private key was pasted in its place.
    match = _VERIFIER_KEY.fullmatch(text.strip())
    if not match:
        raise IntegrityError("not a verifier key: expected NAME+ID+BASE64")
    name, key_id, public = match[1], bytes.fromhex(match[2]), _decode(match[3], "the verifier key")
    if len(public) != 1 + _KEY_BYTES or public[:1] != _ED25519:
        raise IntegrityError("the verifier key is not an Ed25519 key")
    if key_id != _key_id(name, public):
        raise IntegrityError("the verifier key's id does not fit its name and key; was it copied whole?")
    return (name, key_id), Ed25519PublicKey.from_public_bytes(public[1:])


def _check_characters(text: str, what: str) -> None:
    if found := _FORBIDDEN.search(text):
        advice = "; its line ends were changed to CRLF, so save it with LF" if found[0] == "\r" else ""
        raise IntegrityError(f"a {what} cannot hold the character U+{ord(found[0]):04X}{advice}")


def _key_id(name: str, typed_public_key: bytes) -> bytes:
    return sha256(name.encode() + b"\n" + typed_public_key).digest()[:_ID_BYTES]


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decode(text: str, what: str) -> bytes:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise IntegrityError(f"{what} is not base64") from None
    if _encode(data) != text:
        raise IntegrityError(f"{what} is not canonical base64")
    return data


def _hash(text: str, what: str) -> bytes:
    data = _decode(text, what)
    if len(data) != HASH_BYTES:
        raise IntegrityError(f"{what} should be {HASH_BYTES} bytes long, not {len(data)}")
    return data


def _decimal(text: str, what: str) -> int:
    if not _DECIMAL.fullmatch(text) or int(text) >= 2**63:
        raise IntegrityError(f"{what} is not a plain decimal number below 2^63")
    return int(text)
