"""Go's sumdb/note and sumdb/tlog, which share no code with us, check what a real ledger gives out."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from ordeals import noise, series_ledger

GOPATH = Path("/usr/share/gocode")


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    if not (shutil.which("go") and (GOPATH / "src/golang.org/x/mod").is_dir()) and not os.environ.get("CI"):
        pytest.skip("needs Debian's golang-go and golang-golang-x-mod-dev")
    program = tmp_path_factory.mktemp("go") / "check"
    environment = {**os.environ, "GO111MODULE": "off", "GOPATH": str(GOPATH), "CGO_ENABLED": "0"}
    if "HOME" not in environment:
        environment.setdefault("GOCACHE", str(program.parent / "cache"))
    source = Path(__file__).parent / "interop" / "main.go"
    subprocess.run(["go", "build", "-o", program, source], env=environment, check=True)

    def check(claims):
        lines = "\n".join(map(json.dumps, claims))
        return subprocess.run([program], input=lines, capture_output=True, text=True, check=True).stdout.splitlines()

    return check


def inclusion(ledger, position):
    receipt = ledger.receipt(position)
    head, _, checkpoint = receipt.proof.partition("\n\n")
    _, index, *proof = head.split("\n")
    claim = {"Checkpoint": checkpoint, "Entry": receipt.event, "Index": int(index.split()[1]), "Proof": proof}
    return {"Key": ledger.status().verifier_key, **claim}


def consistency(ledger, old, new):
    proof = ledger.consistency_proof(int(old.split("\n")[1]), int(new.split("\n")[1]))
    hashes = [base64.b64encode(each).decode() for each in proof]
    return {"Key": ledger.status().verifier_key, "Checkpoint": new, "Old": old, "Proof": hashes}


def test_go_accepts_our_checkpoints_and_proofs(go, location):
    with series_ledger(location) as ledger:
        checkpoints, claims = [ledger.checkpoint()], []
        for size in (3, 4, 5, 7, 8, 63, 64, 65, 128, 131):
            ledger.detect_many([{"id": "né€", "values": noise(at)} for at in range(ledger.status().position, size)])
            checkpoints.append(ledger.checkpoint())
            claims += [inclusion(ledger, position) for position in (3, size // 2 + 2, size)]
        claims += [inclusion(ledger, position) for position in range(3, 132)]
        claims += [consistency(ledger, old, new) for at, old in enumerate(checkpoints) for new in checkpoints[at:]]
        keys = ledger.status().verifier_key, ledger.rotate_signing_key().verifier_key
        claims += [{"Key": key, "Checkpoint": ledger.checkpoint()} for key in keys]
    assert go(claims) == ["ok"] * 227


def test_go_refuses_what_was_altered(go):
    with series_ledger("ours.db") as ledger, series_ledger("theirs.db") as other:
        ledger.detect_many([noise(seed) for seed in range(3)])
        old = ledger.checkpoint()
        ledger.detect_many([noise(seed) for seed in range(6)])
        included, extended = inclusion(ledger, 4), consistency(ledger, old, ledger.checkpoint())
        altered = [
            {**included, "Entry": included["Entry"] + " "},
            {**included, "Index": 4},
            {**included, "Key": other.status().verifier_key},
            {**included, "Checkpoint": included["Checkpoint"].replace("\n11\n", "\n12\n")},
            {**extended, "Proof": extended["Proof"][::-1]},
        ]
    assert [line.partition(":")[0] for line in go([included, extended, *altered])] == ["ok"] * 2 + ["refused"] * 5
