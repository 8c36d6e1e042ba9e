"""A marker secret, a marker text and a text that is not retained reach no file, error or log line."""

import base64
import json
import logging
from pathlib import Path

import pytest
from ordeals import database_files, execute, wal_position
from support import outputs, tokenizer_file

from wmledger import Ledger, StorageError

SECRET = bytes(range(101, 133))
NUMBER = 7_364_918_273_645_546_372
KEPT, UNKEPT, PROMPT = "quokkamarker kept zebrafinch", "axolotlmarker unkept pangolin", "okapimarker prompt"


def spellings(secret):
    return [secret, secret.hex().encode(), base64.b64encode(secret).rstrip(b"="), str(list(secret))[1:-1].encode()]


def test_markers_reach_no_database_file_backup_error_or_log_line(location, cli, caplog):
    def run(*arguments, code=0):
        said.append(cli("--ledger", location, *arguments, code=code).output)

    said = []
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "sqlalchemy")
    request = {"prompt": PROMPT, "watermark": {"key": SECRET.hex()}}
    row = {"id": "visible-id", "text": f"{KEPT} {outputs()[0]}", "request": request}
    files = {
        "key.json": json.dumps({"key": SECRET.hex()}),
        "vllm.json": json.dumps({"key": NUMBER}),
        "bad-key.json": json.dumps({"key": SECRET.hex() + "zz", "context_width": SECRET.hex()}),
        "cut-key.json": json.dumps({"key": SECRET.hex()})[:-2],
        "rows.jsonl": json.dumps(row),
        "bad.jsonl": "\n".join([json.dumps(row)[:-3], json.dumps(row | {"text": UNKEPT}), json.dumps([KEPT])]),
        "kept.txt": row["text"],
        "unkept.txt": f"{UNKEPT} {outputs()[1]}",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    start = wal_position(location)
    run("init")
    # An open ledger keeps SQLite's WAL from being removed.
    with Ledger(location) as ledger:
        importing = ("key", "import", "chat", "--tokenizer", tokenizer_file(), "--config")
        run(*importing, "key.json", "--scheme", "gumbel")
        run(*importing, "vllm.json", "--scheme", "vllm")
        for refused in ("key.json", "bad-key.json", "cut-key.json"):
            run(*importing, refused, "--scheme", "gumbel", code=1)
        run("record", "chat", "rows.jsonl")
        run("record", "chat", "bad.jsonl", code=1)
        run("edit", 4, "kept.txt")
        run("detect", "kept.txt", "--json")
        run("detect", "unkept.txt", "--no-retain", "--json")
        run("replay", "--content", "unkept.txt")
        for command in (("log",), ("key", "list"), ("verdicts",), ("receipt", 7), ("status",), ("verify",)):
            run(*command, "--json")
        run("backup", "ledger.backup")
        # A database error is where a driver would quote the row.
        execute(location, "ALTER TABLE contents RENAME COLUMN sealed TO other")
        with pytest.raises(StorageError) as failure:
            ledger.detect(files["unkept.txt"])
        said += [repr(failure.value), repr(ledger), repr(vars(ledger)), repr(ledger.marking("chat"))]
        master = base64.b64decode(Path(ledger.status().master_key_file).read_text())
        places = {"database": database_files(location, wal_from=start), "backup": Path("ledger.backup").read_bytes()}
    places["messages"] = "".join([*said, caplog.text]).encode()
    assert all(b"visible-id" in data for data in places.values())
    words = [text.split()[0].encode() for text in (KEPT, UNKEPT, PROMPT)]
    numbers = [str(NUMBER).encode(), NUMBER.to_bytes(8), NUMBER.to_bytes(8, "little")]
    markers = [*spellings(SECRET), *spellings(master), *numbers, *words]
    assert [(place, marker) for place, data in places.items() for marker in markers if marker in data] == []


def test_a_text_that_is_not_retained_is_not_even_sealed(any_ledger):
    position = any_ledger.detect(UNKEPT * 100, retain=False).position
    with any_ledger._database.connect() as connection:
        assert any_ledger._kept(connection, [position])[position].content is None


def test_a_password_in_the_url_is_never_shown(postgres, cli):
    url = postgres.new_database().replace("postgres@", "postgres:narwhalmarker@")
    said = [cli("--ledger", url, "status", code=1), cli("--ledger", url + "_absent", "status", code=1)]
    said += [cli("--ledger", url, "init"), cli("--ledger", url, "status", "--json")]
    assert all("127.0.0.1" in each.output and "narwhalmarker" not in each.output for each in said)
