import base64
import hashlib
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ordeals import marked, series_ledger
from support import outputs

from wmledger import Content, IntegrityError, Ledger, RefusedError, verify_receipt

SERIES = Content(values=marked(1))


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    """A receipt for SERIES, its verifier key, and the summary that it proves."""
    folder = tmp_path_factory.mktemp("receipts")
    with series_ledger(folder / "wmledger.db", master_key_file=folder / "master.key") as ledger:
        ledger.detect_many([SERIES, marked(1, 1), marked(1, 2)])
        receipt = ledger.receipt(3)
        return receipt.to_json(), ledger.status().verifier_key, receipt.summary


def test_a_receipt_is_checked_with_no_ledger_or_secret(ledger, cli, monkeypatch):
    text, key = outputs()[0], ledger.status().verifier_key
    position = ledger.detect(text, retain=False).position
    Path("receipt.json").write_text(cli("receipt", position).stdout)
    Path("same.txt").write_text(text)
    Path("other.txt").write_text(text + ".")
    monkeypatch.setenv("WMLEDGER_URL", "absent.db")
    monkeypatch.setenv("WMLEDGER_MASTER_KEY_FILE", "absent.key")
    command = ("verify-receipt", "receipt.json", "--verifier-key", key, "--content")
    [row] = cli(*command, "same.txt", "--json").rows
    assert (row["position"], row["verdict"], row["key"], row["scorer"]) == (position, "watermarked", "chat/1", 1)
    assert "not the one" in cli(*command, "other.txt", code=1).output


def test_a_receipt_is_small_and_discloses_no_content(any_ledger):
    texts = outputs()[:2]
    any_ledger.record("chat", texts)
    receipt = any_ledger.receipt(any_ledger.detect(texts[0]).position)
    data = receipt.to_json().decode()
    assert len(data) < 3000
    assert not any(text[at : at + 20] in data for text in texts for at in range(0, len(text) - 20, 10))
    assert receipt.summary.commitments == {"text": hashlib.sha256(receipt.salt + texts[0].encode()).hexdigest()}
    assert receipt.salt != any_ledger.receipt(3).salt


def test_only_an_event_about_content_has_a_receipt():
    with series_ledger("wmledger.db") as ledger, pytest.raises(RefusedError, match="KeyCreated"):
        ledger.receipt(2)


def test_a_receipt_outlives_erasure_but_a_new_one_has_no_salt():
    with series_ledger("wmledger.db") as ledger, Ledger("wmledger.db", master_key_file="absent.key") as auditor:
        ledger.detect(SERIES)
        key, before, keyless = ledger.status().verifier_key, ledger.receipt(3), auditor.receipt(3)
        ledger.erase([3], reason="requested")
        assert verify_receipt(before.to_json(), key, SERIES) == before.summary
        for saltless in (keyless, ledger.receipt(3)):
            assert verify_receipt(saltless.to_json(), key) == before.summary
            with pytest.raises(IntegrityError, match="no salt"):
                verify_receipt(saltless.to_json(), key, SERIES)


def test_forgeries_are_refused(issued):
    data, key, summary = issued
    honest = json.loads(data)
    salt = base64.b64decode(honest["salt"])
    relabelled = {"summary": honest["summary"] | {"verdict": "untrusted"}}
    shifted = {"salt": base64.b64encode(salt + SERIES.forms()["values"][:8]).decode()}
    forgeries = [
        (relabelled, SERIES),
        (relabelled | {"event": honest["event"].replace("watermarked", "untrusted")}, SERIES),
        ({"proof": honest["proof"].replace("index 2", "index 3")}, SERIES),
        (shifted, Content(values=SERIES.values[1:])),
        ({}, "a text in place of the series"),
        ({}, "\ud800"),
    ]
    assert verify_receipt(json.dumps(honest), key, SERIES) == summary
    for change, content in forgeries:
        with pytest.raises(IntegrityError):
            verify_receipt(json.dumps(honest | change), key, content)
    with series_ledger("other.db") as other, pytest.raises(IntegrityError, match="trusted key"):
        verify_receipt(data, other.status().verifier_key)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=500)
@given(st.randoms(use_true_random=True), st.binary(max_size=4), VALUES)
def test_a_fuzzed_receipt_is_refused_or_proves_the_same(issued, rng, junk, value):
    data, key, summary = issued
    at, receipt = rng.randrange(len(data)), json.loads(data)
    event = json.loads(receipt["event"])
    part = rng.choice([receipt, receipt["summary"], event, event["finding"]])
    part[rng.choice(list(part))] = value
    if part is event or part is event["finding"]:
        receipt["event"] = json.dumps(event)
    for fuzzed in (data[:at] + junk + data[at + rng.randrange(4) :], data[:at], json.dumps(receipt), junk):
        with suppress(IntegrityError):
            assert verify_receipt(fuzzed, key, SERIES) == summary


def test_deep_nesting_is_refused(issued):
    data, key, _ = issued
    nested = '{"type":"KeyCreated","params":{"a":' + "[" * 100_000
    for fuzzed in (nested, json.dumps(json.loads(data) | {"event": nested})):
        with pytest.raises(IntegrityError):
            verify_receipt(fuzzed, key)
