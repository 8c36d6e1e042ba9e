import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import CONFIGS, outputs, tokenizer_file

from wmledger.evaluation.handling import Pasted, edited
from wmledger.evaluation.measures import confusion, share


def rows_file(name, rows):
    Path(name).write_text("".join(json.dumps(row if isinstance(row, dict) else {"text": row}) + "\n" for row in rows))
    return name


def values(result, test):
    return {(row["condition"], row["subject"]): row["value"] for row in result.rows if row["test"] == test}


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 10), (10, 10), (2, 3000)])
def test_a_share_has_its_exact_interval(count, total):
    found = share("t", "c", "s", [True] * count + [False] * (total - count))
    assert found.interval == pytest.approx(tuple(stats.binomtest(count, total).proportion_ci()))


def test_a_share_of_nothing_is_undefined():
    found = {each.condition: each.value for each in confusion([(False, False)] * 3, "verdict")}
    assert found == {"precision": None, "recall": None, "fallout": 0, "miss": None}


def test_overlap_is_intersection_over_union():
    assert Pasted("", 100, 200).overlap([(0, 10), (150, 250)]) == 50 / 160
    assert Pasted("", 100, 200).overlap([]) == 0


def test_edits_replace_insert_and_delete_equally():
    result = edited(np.arange(1, 9001), 0.3, np.zeros(1, int), np.random.default_rng(0))
    assert (result.count(0), np.count_nonzero(result)) == pytest.approx((1800, 7200), abs=80)


def test_plain_evaluate_needs_no_ledger_and_no_torch():
    program = (
        "import sys; from wmledger.cli import main; main(standalone_mode=False); "
        "assert not {'torch', 'transformers', 'matplotlib'} & set(sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", program, "evaluate", "--count", "50"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "uniform-seeded" in run.stdout and "true draws" in run.stdout
    assert max(map(len, run.stdout.splitlines())) <= 80
    assert not list(Path().iterdir())


def test_series_under_a_ledger_key_with_plots(ledger, cli):
    ledger.import_key("sensor", "uniform", CONFIGS["gumbel"])
    result = cli("evaluate", "series", "--key", "sensor/1", "--count", 100, "--plots", "plots", "--json")
    detected, rejected = (
        values(result, "Share detected"),
        values(result, "Share rejected as not uniform, at level 0.05"),
    )
    assert detected["10% deleted", "sensor/1"] >= 0.9 and detected["untouched", "true draws"] <= 0.01
    assert rejected["multi-shot: KS, pools of 25", "sensor/1"] < 0.1
    assert rejected["joint: 5x5 pairs, pools of 25", "uniform-seeded"] == 1
    assert [path.read_bytes()[1:4] for path in Path("plots").iterdir()] == [b"PNG"] * 3


def test_supplied_text_under_a_ledger_key(ledger, cli):
    marked, unmarked = rows_file("marked.jsonl", outputs()[:20]), rows_file("other.jsonl", outputs("vllm")[:30])
    before = ledger.point().known_position
    result = cli("evaluate", "text", marked, "--key", "chat/1", "--unmarked", unmarked, "--json")
    handled, forged = values(result, "Share detected after handling"), values(result, "Forgery: share that passes")
    assert min(value for (_, subject), value in handled.items() if subject == "wmledger") >= 0.9
    assert handled["non-breaking spaces", "plain test"] == 0
    by_length = values(result, "Share detected, by length in tokens")
    assert by_length[25, "wmledger"] < by_length[200, "wmledger"] == 1
    assert values(result, "Share detected, by % of tokens edited")[40, "wmledger"] <= 0.3
    assert forged["genuine output", "record match"] == 1
    assert forged["stitched from 16-token runs", "watermark"] >= 0.9
    assert forged["stitched from 16-token runs", "record match"] == 0
    assert values(result, "False positives") == {("unmarked text", "wmledger"): 0}
    assert ledger.point().known_position == before


def test_supplied_text_under_a_config_fits_the_screen_and_hides_the_secret(cli):
    Path("key.json").write_text(json.dumps(CONFIGS["vllm"]))
    key = "--scheme", "vllm", "--config", "key.json", "--tokenizer", tokenizer_file()
    result = cli("evaluate", "text", rows_file("marked.jsonl", outputs("vllm")[:5]), *key)
    assert "5/5" in result.stdout and str(CONFIGS["vllm"]["key"]) not in result.output
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_generated_text_has_quality_beside_unmarked_output(cli):
    model = "--model", "distilbert/distilgpt2", "--temperature", 1.5, "--count", 2, "--tokens", 40
    result = cli("evaluate", "text", "--scheme", "gumbel", *model, "--json")
    assert values(result, "Share detected after handling")["clean", "wmledger"] == 1
    assert min(values(result, "Quality")["perplexity, without the prompt", each] for each in ("marked", "unmarked")) > 1


def test_a_labelled_set_is_counted_by_verdict_and_by_watermark(ledger, cli):
    marked, other = outputs(), outputs("vllm")
    ledger.record("chat", [other[0]])
    ours, not_ours = [*marked[:3], other[0], other[1]], [marked[3], *other[2:6]]
    rows = [{"text": text, "label": text in ours} for text in ours + not_ours]
    result = cli("evaluate", "labelled", rows_file("cases.jsonl", rows), "--json")
    assert list(values(result, "Labelled set, by verdict").values()) == [0.8, 0.8, 0.2, 0.2]
    assert list(values(result, "Labelled set, by watermark").values()) == [0.75, 0.6, 0.2, 0.4]
    assert "no label" in cli("evaluate", "labelled", rows_file("bare.jsonl", marked[:1]), code=1).stderr


def test_reviews_serve_as_labels(ledger, cli):
    assert "undefined (0/0)" in cli("evaluate", "labelled").stdout
    ledger.review(ledger.detect(outputs()[0]).position, "ours", "seen in our own logs")
    found = values(cli("evaluate", "labelled", "--json"), "Labelled set, by verdict")
    assert (found["recall", "verdict"], found["fallout", "verdict"]) == (1, None)


def test_false_positives_are_counted_for_each_key_and_can_be_recorded(ledger, cli):
    ledger.import_key("api", "vllm", CONFIGS["vllm"], tokenizer_file())
    ledger.import_key("sensor", "uniform", {"key": "cd" * 32})
    texts = rows_file("own.jsonl", [*outputs("vllm")[:20], "Too short."])
    before = ledger.point().known_position
    assert "0/20" in cli("evaluate", "false-positives", texts).stdout
    assert ledger.point().known_position == before

    rows = cli("evaluate", "false-positives", texts, "--record", "--json").rows
    found = {row["condition"]: (row["count"], row["total"], row["position"]) for row in rows}
    assert found == {"chat/1": (0, 20, before + 1), "api/1": (20, 20, before + 2), "sensor/1": (0, 0, None)}
    event = ledger.show(before + 1).event
    assert (event.type, event.key, event.items, event.flagged) == ("FalsePositivesMeasured", "chat/1", 20, 0)
    cli("verify")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("--scheme gumbel", 1, "evaluate text"),
        ("--scheme nonesuch", 1, "no scheme is named"),
        ("--key chat/9", 1, "no key is named"),
        ("--key chat/1 --scheme uniform", 2, "not both"),
        ("--length 9000000", 1, "at most"),
        ("--json series", 2, "after `series`"),
        ("text", 2, "--model"),
        ("text short.txt", 2, "name the key"),
        ("text missing.txt --key chat/1", 1, "missing.txt"),
        ("text blank.txt --key chat/1", 1, "marked text"),
        ("false-positives short.txt", 1, "nothing could be tested"),
    ],
)
def test_mistakes_get_one_clear_line(ledger, cli, arguments, code, message):
    Path("short.txt").write_text("Too short.")
    Path("blank.txt").write_text("")
    assert message in cli("evaluate", *arguments.split(), code=code).stderr
