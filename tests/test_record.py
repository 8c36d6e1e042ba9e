import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from support import CONFIGS, marked_ids, outputs, tokenizer_file
from tokenizers import Tokenizer

from wmledger import BadRowsError, Content, Ledger, NotFoundError
from wmledger.ledger import records
from wmledger.scoring.schemes import SCHEMES

MARCH = 1772366400  # 2026-03-01 12:00 UTC


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(tokenizer_file())


def completion(id, text, created=MARCH, **choice):
    return {
        "id": id,
        "created": created,
        "model": "m",
        "choices": [{"index": 0, "message": {"content": text}, **choice}],
    }


def write_log(rows, name="log.jsonl"):
    data = "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows).encode()
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return name


def unmarked_ids(seed, length=300):
    return np.random.default_rng(seed).integers(100, 40_000, length).tolist()


def test_rows_are_scored_dated_and_not_recorded_twice(any_ledger):
    log = write_log([completion("a", outputs()[0]), completion("b", outputs("vllm")[0])], "log.jsonl.gz")
    first = any_ledger.record("chat", any_ledger.read(log))
    assert [(row.id, row.position, row.key, row.new) for row in first] == [
        ("a", 3, "chat/1", True),
        ("b", 4, None, True),
    ]
    assert any_ledger.show(3).event.valid_at.timestamp() == MARCH
    again = any_ledger.record("chat", any_ledger.read(log))
    assert [(row.position, row.key, row.new) for row in again] == [(3, "chat/1", False), (4, None, False)]
    assert any_ledger.status().position == 4


def test_a_row_without_an_id_is_known_by_its_content_and_date(ledger):
    rows = ["one text", "one text", {"text": "one text", "valid_at": "2026-02-02"}]
    assert [(row.position, row.new) for row in ledger.record("chat", rows)] == [(3, True), (3, False), (4, True)]
    assert [row.position for row in ledger.record("chat", rows)] == [3, 3, 4]


def test_choices_of_one_completion_are_separate_generations(ledger):
    row = {"id": "a", "created": MARCH, "choices": [{"index": 0, "text": "this"}, {"index": 1, "text": "that"}]}
    assert [(each.choice, each.position) for each in ledger.record("chat", [row])] == [(0, 3), (1, 4)]


def test_the_same_id_with_other_content_is_an_error(ledger):
    ledger.record("chat", [{"id": "a", "text": "first"}])
    with pytest.raises(BadRowsError, match="other content, at position 3"):
        ledger.record("chat", [{"id": "b", "text": "fine"}, {"id": "a", "text": "second"}])
    with pytest.raises(BadRowsError, match="item 2: an earlier row has the same id"):
        ledger.record("chat", [{"id": "c", "text": "x"}, {"id": "c", "text": "y"}])
    assert ledger.status().position == 3


def test_a_row_older_than_its_key_is_still_scored_under_it(ledger):
    [row] = ledger.record("chat", [{"text": outputs()[0], "valid_at": "2023-05-01"}])
    assert (row.key, row.wrong_key) == ("chat/1", True)


def test_each_disagreement_is_reported_with_its_line_and_nothing_is_recorded(ledger, cli, tokenizer):
    text = outputs()[0]
    ids = tokenizer.encode(text).ids
    chunk = {"id": "s", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": "cut"}}]}
    log = write_log(
        [
            completion("good", text, token_ids=ids),
            completion("null", None),
            completion("part", text, token_ids=ids[:50]),
            completion("prompt", text, token_ids=tokenizer.encode(outputs()[1]).ids + ids),
            completion("future", text, created=MARCH * 2),
            f"data: {json.dumps(chunk)}",
        ]
    )
    refused = cli("record", "chat", log, code=1).stderr
    assert [f"log.jsonl:{line}:" in refused for line in range(1, 7)] == [False, True, True, True, True, True]
    assert ledger.status().position == 2
    skipped = cli("record", "chat", log, "--skip-bad-rows", "--json")
    assert [(row["id"], row["key"]) for row in skipped.rows] == [("good", "chat/1")]
    assert skipped.stderr.count("Skipped log.jsonl:") == 5


def test_ids_are_scored_when_their_text_tokenizes_otherwise_and_both_are_kept(ledger, tokenizer):
    # With so many choices, hardly a token survives decoding and encoding in its own context.
    letters = np.array(sorted(tokenizer.token_to_id(letter) for letter in "abcdefghijklmnopqrstuvwxyz"), np.uint32)
    sampler, rng = (
        SCHEMES["gumbel"].parse(CONFIGS["gumbel"]).sampler(np.random.default_rng(0)),
        np.random.default_rng(1),
    )
    for _ in range(80):
        sampler.advance(int(rng.choice(letters, p=sampler.reweigh(letters, np.full(26, 1 / 26)))))
    text = tokenizer.decode(sampler.tokens)
    assert ledger.detect(text, dry_run=True).key is None
    [row] = ledger.record("chat", [completion("a", text, token_ids=sampler.tokens)])
    assert row.key == "chat/1"
    assert ledger.show(row.position).content == Content(text, sampler.tokens)


def test_marked_ids_do_not_lend_their_mark_to_another_text(ledger, tokenizer):
    ids = tokenizer.encode(outputs()[0]).ids
    assert ledger.detect(Content(outputs()[0], ids)).verdict == "watermarked"
    with pytest.raises(BadRowsError, match="do not spell"):
        ledger.detect(Content("Something that we never said.", ids))


def test_a_secret_in_a_logged_request_reaches_no_table_or_message(ledger, cli, tmp_path):
    request = {"watermark": {"key": "feedfacecafebeef"}, "prompt": "a private prompt"}
    rows = [
        {"request": request, "response": completion("a", "An answer.")},
        {"request": request, "response": completion("b", None)},
    ]
    result = cli("record", "chat", write_log(rows), "--skip-bad-rows", "--json")
    assert len(result.rows) == 1
    shown = cli("show", 3, "--json").output
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("wmledger.db*"))
    for marker in ("feedface", "private prompt"):
        assert marker not in result.output + shown
        assert marker.encode() not in stored


@pytest.mark.parametrize("name", ["log.jsonl.1", "log.jsonl-20260202.gz", "log.out", "log.txt"])
def test_an_engine_log_under_any_name_is_not_stored_whole(ledger, name):
    row = {"request": {"prompt": "private"}, "response": completion("a", "An answer.")}
    [recorded] = ledger.record("chat", ledger.read(write_log([row], name)))
    assert ledger.show(recorded.position).content == Content("An answer.")


def test_a_table_on_stdin_and_a_file_of_numbers(ledger, cli):
    assert [row["id"] for row in cli("record", "chat", "-", "--json", input="id;text\na;one\nb;two\n").rows] == [
        "a",
        "b",
    ]
    assert "1 dated now" in cli("record", "chat", "-", input="Text, and more text\nof one answer.").stdout
    ledger.create_key("draws", "uniform")
    Path("series.txt").write_text(cli("generate", "draws", "--length", 50).stdout)
    assert [(row["verdict"], row["key"]) for row in cli("detect", "series.txt", "--json").rows] == [
        ("matched", "draws/1")
    ]


def test_a_detection_does_not_believe_the_date_in_a_response(ledger, cli):
    ledger.compromise_key("chat/1", "leak", valid_at="2026-03-10")
    [found] = cli("detect", write_log([completion("forged", outputs()[0])]), "--valid-at", "2026-06-01", "--json").rows
    assert found["verdict"] == "untrusted"


def test_an_interrupted_import_resumes(any_ledger, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_ITEMS", 10)
    rows = [{"id": str(i), "text": f"answer {i}"} for i in range(35)]
    stream = any_ledger.record_stream("chat", rows)
    next(stream)
    stream.close()
    assert any_ledger.status().position == 12
    resumed = any_ledger.record("chat", rows)
    assert [row.position for row in resumed] == list(range(3, 38))
    assert sum(row.new for row in resumed) == 25


def test_a_misspelt_deployment_is_refused(ledger):
    with pytest.raises(NotFoundError, match="deployments: chat"):
        ledger.record("caht", ["text"])


class TestCoverage:
    @pytest.fixture
    def marked(self):
        scheme = SCHEMES["gumbel"].parse(CONFIGS["gumbel"])
        return lambda seed: marked_ids(scheme, 300, seed)

    def test_an_active_key_is_not_taken_as_proof_of_marking(self, ledger, marked):
        rows = [
            {"id": "normal", "token_ids": marked(0)},
            {"id": "opted out", "token_ids": unmarked_ids(1)},
            {"id": "greedy", "token_ids": unmarked_ids(2)},
            {"id": "code", "token_ids": unmarked_ids(3), "exempt": "source code"},
            {"id": "short", "token_ids": unmarked_ids(4, 200)},
        ]
        ledger.record("chat", rows, valid_at="2026-03-01")
        [row] = ledger.coverage()
        assert (row.outputs, row.marked, row.exempt, row.unmarked, row.short) == (4, 1, 1, 2, 1)
        assert (row.unmarked_positions, row.diagnosis) == ([4, 5], "too few to tell why")

    def test_a_fleet_that_never_switched_keys(self, ledger, cli, marked):
        ledger.rotate_key("chat", valid_at="2026-02-01")
        log = write_log([{"token_ids": marked(0), "valid_at": day} for day in ("2026-01-31", "2026-02-01")])
        assert "2 marked by chat/1; 1 of them when it should not have been active" in cli("record", "chat", log).stdout
        rows = cli("coverage", "--by", "month", "--json").rows
        assert [(row["period"], row["marked"], row["wrong_key"]) for row in rows] == [
            ("2026-01", 1, 0),
            ("2026-02", 0, 1),
        ]
        assert "chat/1" in rows[1]["diagnosis"]

    def test_too_little_entropy_is_told_from_not_marking(self, ledger, marked):
        faint = [{"token_ids": marked(i)[:22] + unmarked_ids(i), "valid_at": "2026-03-01"} for i in range(40)]
        plain = [{"token_ids": unmarked_ids(100 + i), "valid_at": "2026-03-02"} for i in range(40)]
        mixed = [
            {"token_ids": ids, "valid_at": "2026-03-03"} for ids in [marked(0), *map(unmarked_ids, range(200, 240))]
        ]
        ledger.record("chat", faint + plain + mixed)
        first, second, third = ledger.coverage()
        assert third.diagnosis == "some requests are not marked"
        assert first.unmarked >= 20
        assert (first.diagnosis, second.diagnosis) == ("too little entropy to show", "not marking")

    def test_the_length_is_a_dated_policy_and_both_axes_apply(self, ledger):
        days = ("2026-03-01", "2026-04-01")
        ledger.record("chat", [{"token_ids": unmarked_ids(0, 100), "valid_at": day} for day in days])
        policy = ledger.set_policy(min_tokens=50, valid_at="2026-03-15")
        assert [row.outputs for row in ledger.coverage()] == [0, 1]
        assert [row.outputs for row in ledger.coverage(known_at=policy.position - 1)] == [0, 0]
        assert [row.period for row in ledger.coverage(valid_at="2026-03-01")] == ["2026-03-01"]

    def test_a_key_imported_late_counts_once_the_generations_are_rescored(self):
        with Ledger.create() as ledger:
            ledger.create_key("chat", "gumbel", tokenizer_file(), valid_at="2026-01-01")
            ledger.set_policy(min_tokens=50, valid_at="2026-01-01")
            ledger.record("chat", outputs()[:3], valid_at="2026-02-01")
            ledger.import_key("chat", "gumbel", CONFIGS["gumbel"], valid_at="2026-01-01")
            assert [row.unmarked for row in ledger.coverage()] == [3]
            ledger.replay(generations=True, known_at="now", record=True)
            assert [row.marked for row in ledger.coverage()] == [3]
