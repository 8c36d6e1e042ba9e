"""Ledgers that scripts/make_fixture.py made in earlier versions. They are never made again."""

import gzip
import json
from pathlib import Path

import pytest
from support import DATA

from wmledger import Ledger
from wmledger.model.events import EVENT_TYPES
from wmledger.scoring.schemes import SCHEMES

FOLDERS = sorted((DATA / "ledgers").iterdir())


def opened(folder):
    Path("old.db").write_bytes(gzip.decompress((folder / "ledger.db.gz").read_bytes()))
    Ledger.upgrade("old.db")
    return Ledger("old.db", master_key_file=folder / "master.key")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_ledger_opens_verifies_and_replays(folder):
    with opened(folder) as ledger:
        assert ledger.verify(checkpoint=(folder / "checkpoint").read_bytes().decode()).skipped == []
        verdicts = {str(row.position): [row.verdict, row.key] for row in ledger.verdicts()}
        assert verdicts == json.loads((folder / "verdicts.json").read_text())
        replayed = ledger.replay(generations=True)
        assert len(replayed) > len(verdicts)
        assert [(row.outcome, row.reason) for row in replayed if row.outcome != "same"] == [
            ("not_rescored", "its content is erased")
        ]


def test_the_newest_holds_every_event_type_and_a_detection_under_every_scheme():
    with opened(FOLDERS[-1]) as ledger:
        assert {event.type for event in ledger.log()} == set(EVENT_TYPES)
        found = {row.key for row in ledger.verdicts()}
        assert {key.scheme for key in ledger.keys() if key.key in found} == set(SCHEMES)
