"""Makes a small ledger that holds every event type and scheme, for tests/data/ledgers/.

    python scripts/make_fixture.py FOLDER

Each released format gets one such folder, which is never made again: later versions must open,
verify and replay it. Its master key is published with it, so its secrets are worth nothing.
"""

import gzip
import json
import sys
import tempfile
import textwrap
from importlib import resources
from pathlib import Path

import numpy as np

from wmledger import Content, Ledger
from wmledger.model.events import EVENT_TYPES
from wmledger.scoring.schemes import SCHEMES
from wmledger.scoring.schemes.base import TextScheme

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import MODEL, marked_ids

DEMO = Path(str(resources.files("wmledger.cli"))) / "demo_data"


def fill(ledger: Ledger, scratch: Path) -> None:
    tokenizer, february = DEMO / "tokenizer.json", (DEMO / "february.txt").read_text()
    ledger.import_key("chat", "vllm", DEMO / "key-1.json", tokenizer, valid_at="2026-01-05")
    ledger.set_policy(alpha=0.0001, min_tokens=100, valid_at="2026-01-01")
    logged = ledger.record("chat", ledger.read(DEMO / "logs.jsonl"))
    pasted = ledger.detect((DEMO / "pasted.txt").read_text(), valid_at="2026-05-12")
    ledger.rotate_key("chat", config=DEMO / "key-2.json", overlap="1d", valid_at="2026-04-01")
    ledger.replay(known_at="now", record=True, generations=True)
    ledger.rotate_master_key()
    ledger.rotate_signing_key()
    ledger.edit(logged[4].position, (DEMO / "pasted.txt").read_text(), editor="desk", valid_at="2026-05-01")
    disguised = textwrap.fill(february, 60).replace("e", "е").replace(", ", ",\u00a0")
    ledger.detect_many([february, disguised, (DEMO / "pasted.txt").read_text(), "Too short."], valid_at="2026-05-20")
    ledger.detect(february, weigh_with=MODEL)
    ledger.review(pasted.position or 0, "ours", "the diff is one word")
    leak = ledger.compromise_key("chat/1", "leak", valid_at="2026-03-10")
    ledger.retract(ledger.correct(leak.position, "earlier", valid_at="2026-03-01").position, "it was not")
    ledger.evaluate_false_positives([february], record=True)

    for name in SCHEMES:
        model = {"device": "cpu", "vocab_size": 49152} if name.startswith("hf-") else {}
        key = ledger.create_key(name, name, tokenizer, valid_at="2026-06-01", **model)
        ledger.export_key(key.key, scratch / name)
        scheme = SCHEMES[name].parse({**key.params, **json.loads((scratch / name).read_text())})
        if isinstance(scheme, TextScheme):
            ledger.detect(Content(token_ids=marked_ids(scheme, 120)), deployment=name)
        else:
            ledger.detect(np.round(ledger.generate_series(name, 60)[0].values or [], 2), deployment=name)

    ledger.create_key("old", "uniform", valid_at="2026-01-01")
    ledger.erase([ledger.generate_series("old", 30)[0].position], reason="retention")
    ledger.retire_key("old/1")
    ledger.destroy_key("old/1")
    ledger.create_token("fleet", "recorder")
    ledger.revoke_token("fleet")
    if missing := EVENT_TYPES.keys() - {event.type for event in ledger.log()}:
        raise SystemExit(f"the fixture lacks {', '.join(missing)}")


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "ledger.db")
        with Ledger.create(path, master_key_file=folder / "master.key", actor="fixture") as ledger:
            fill(ledger, Path(name))
            (folder / "checkpoint").write_bytes(ledger.checkpoint().encode())
            verdicts = {row.position: [row.verdict, row.key] for row in ledger.verdicts()}
            (folder / "verdicts.json").write_text(json.dumps(verdicts) + "\n")
        (folder / "ledger.db.gz").write_bytes(gzip.compress(path.read_bytes()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
