import base64
import json
import random
from contextlib import suppress
from pathlib import Path

import pytest

from wmledger.integrity import merkle, notes
from wmledger.integrity.notes import Checkpoint, Signer
from wmledger.model.errors import IntegrityError

VECTORS = Path(__file__).resolve().parents[2] / "shared" / "vectors" / "merkle-vectors.json"
SEED = bytes(range(100, 132))
OLD, NEW = Signer("example.com/log", SEED), Signer("example.com/log", bytes(32))
HEAD = Checkpoint("example.com/log", 7, bytes(range(32)))
NOTE = notes.sign_checkpoint(HEAD, [OLD])
ROOT = base64.b64encode(HEAD.root).decode()
KEYS = [OLD.verifier_key]


def test_either_key_opens_a_checkpoint_signed_during_a_rotation():
    note = notes.sign_checkpoint(HEAD, [OLD, NEW])
    assert notes.open_checkpoint(note, KEYS) == notes.open_checkpoint(note, [NEW.verifier_key]) == HEAD


def test_only_peeking_works_without_a_trusted_signature():
    assert notes.peek_checkpoint(NOTE) == HEAD
    with pytest.raises(IntegrityError, match="trusted key"):
        notes.open_checkpoint(NOTE, [NEW.verifier_key])


def test_one_wrong_trusted_signature_rejects_the_note():
    with pytest.raises(IntegrityError, match="does not match"):
        notes.open_note(NOTE + NEW.signature_line(b"other\n"), [*KEYS, NEW.verifier_key])


def test_long_lines_of_unknown_witnesses_are_skipped_up_to_a_cap():
    line = f"— witness {base64.b64encode(bytes(2500)).decode()}\n"
    assert notes.open_checkpoint(NOTE + line * 16, KEYS) == HEAD
    with pytest.raises(IntegrityError, match="more than"):
        notes.open_checkpoint(NOTE + line * 100, KEYS)


def test_a_trusted_key_cannot_speak_for_another_log():
    other = Signer("example.com/other", SEED)
    with pytest.raises(IntegrityError, match="key is for"):
        notes.open_checkpoint(notes.sign_checkpoint(HEAD, [other]), [*KEYS, other.verifier_key])


def test_text_may_hold_blank_lines_and_unicode_line_separators():
    text = "one\n\ntwo\u2028three\n\n"
    assert notes.open_note(notes.sign_note(text, [OLD]), KEYS) == text


@pytest.mark.parametrize("text", ["", "no newline", "tab\t\n", "\ud800\n"])
def test_text_that_the_format_forbids_is_not_signed(text):
    with pytest.raises(IntegrityError):
        notes.sign_note(text, [OLD])


@pytest.mark.parametrize(
    "rest",
    [f"{size}\n{ROOT}\n" for size in ["07", "+7", " 7", "1_0", "٧", 2**63]]
    + [f"7\n{ROOT[:-2]}9=\n", "7\nAAAA\n", "7\n", f"7\n{ROOT}\n\nx\n"],
)
def test_a_checkpoint_has_one_spelling(rest):
    with pytest.raises(IntegrityError):
        notes.open_checkpoint(notes.sign_note(f"{HEAD.origin}\n{rest}", [OLD]), KEYS)


def test_changed_line_ends_are_named():
    with pytest.raises(IntegrityError, match="CRLF"):
        notes.open_checkpoint(NOTE.replace("\n", "\r\n"), KEYS)


@pytest.mark.parametrize(("name", "seed"), [("", SEED), ("a b", SEED), ("a+b", SEED), ("a", b"short")])
def test_bad_signers_are_refused(name, seed):
    with pytest.raises(IntegrityError):
        Signer(name, seed)


def test_a_signer_shows_only_its_public_key():
    assert repr(OLD) == f"Signer({OLD.verifier_key})"


@pytest.mark.parametrize(("proof", "extra"), [([], b""), ([bytes(32), HEAD.root], b"\x00event")])
def test_proof_files_round_trip(proof, extra):
    assert notes.parse_proof(notes.format_proof(3, proof, NOTE, extra)) == (3, proof, NOTE, extra)


def test_mangled_input_fails_only_with_our_error_and_never_opens_as_something_else():
    rng = random.Random(1)
    proof = notes.format_proof(3, [HEAD.root], NOTE, b"event")

    def mangle(text):
        at = rng.randrange(len(text))
        piece = rng.choice(["", "\n", "\n\n", " ", "+", "=", "A", "0", "—", "é", "\ud800", "\0", "9" * 5000])
        return text[:at] + piece + text[at + rng.choice([0, 1, 1, 5, 500]) :]

    for _ in range(2000):
        with suppress(IntegrityError):
            assert notes.open_checkpoint(mangle(NOTE), KEYS) == HEAD
        with suppress(IntegrityError):
            assert notes.open_checkpoint(NOTE, [mangle(KEYS[0])]) == HEAD
        with suppress(IntegrityError):
            assert notes.open_checkpoint(notes.parse_proof(mangle(proof))[2], KEYS) == HEAD


@pytest.mark.skipif(not VECTORS.exists(), reason="the shared vectors are not here")
def test_published_vectors():
    vectors = json.loads(VECTORS.read_bytes())
    for case in vectors["signed_notes"]:
        assert notes.open_note(case["note"], [case["verifier_key"]]) == case["text"]
    derived, tree = vectors["derived"], vectors["merkle"]
    signer = Signer(derived["origin"], bytes.fromhex(derived["test_only_ed25519_seed"]))
    head = Checkpoint(derived["origin"], 8, bytes.fromhex(tree["roots_by_size"][8]))
    assert signer.verifier_key == derived["verifier_key"]
    assert notes.sign_checkpoint(head, [signer]) == derived["checkpoint"]
    index, proof, note, extra = notes.parse_proof(derived["tlog_proof"])
    merkle.verify_inclusion(merkle.leaf_hash(bytes.fromhex(tree["entries"][index])), index, 8, proof, head.root)
    assert notes.format_proof(index, proof, note, extra) == derived["tlog_proof"]
