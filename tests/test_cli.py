import csv
import io
import json
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import click
import pytest
from support import outputs, tokenizer_file

from wmledger.cli import main
from wmledger.cli.output import p_value

WMLEDGER = [sys.executable, "-m", "wmledger"]


def all_commands(command=main, path=()):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from all_commands(command.get_command(context, name), (*path, name))


def text_file(name, text):
    Path(name).write_text(text, newline="")
    return name


def test_every_command_has_an_example_of_itself(cli):
    for path, _ in all_commands():
        shown = cli(*path, "--help").stdout
        assert "Example" in shown, path
        assert " ".join(path) in shown.partition("Example")[2], path


def test_the_leaked_key_story_with_the_documented_json_fields(cli, location):
    def run(*arguments):
        return cli("--ledger", location, *arguments, "--json").rows

    run("init")
    config = text_file("key.json", json.dumps({"key": 123456789}))
    key = ["chat", "--scheme", "vllm", "--config", config, "--tokenizer", tokenizer_file(), "--valid-at", "1 Jan 2026"]
    assert run("key", "import", *key)[0].items() >= {"position": 2, "key": "chat/1"}.items()
    assert run("key", "rotate", "chat", "--valid-at", "2026-04-01")[0]["key"] == "chat/2"
    rows = [
        {"id": "feb", "text": outputs("vllm")[0], "valid_at": "2026-02-20"},
        {"id": "may", "text": outputs("vllm")[1]},
    ]
    found = run("detect", text_file("seen.jsonl", "\n".join(map(json.dumps, rows))), "--valid-at", "2026-05-02")
    assert [
        (row["id"], row["position"], row["known_position"], row["verdict"], row["key"], row["match"]) for row in found
    ] == [
        ("feb", 4, 3, "watermarked", "chat/1", None),
        ("may", 5, 3, "watermarked", "chat/1", None),
    ]
    assert found[0]["log10_p"] < -3
    assert found[0]["spans"] == [{"start": 0, "end": len(rows[0]["text"]), "key": "chat/1"}]

    [leak] = run("key", "compromise", "chat/1", "--valid-at", "2026-03-10", "--reason", "leak")
    [change] = run("changes", "--since", "@5")
    assert (
        change.items()
        >= {"position": 5, "verdict": "untrusted", "original_verdict": "watermarked", "needs_replay": False}.items()
    )
    assert [row["verdict"] for row in run("verdicts", "--known-at", "@5")] == ["watermarked"] * 2
    assert [row["state"] for row in run("key", "list", "--valid-at", "2026-05-01")] == ["compromised", "active"]
    assert [row["outcome"] for row in run("replay")] == ["same"] * 2
    assert [row["outcome"] for row in run("replay", "--known-at", "now")] == ["same", "changed"]
    assert run("review")[0]["detection"]["position"] == 5

    run("correct", leak["position"], "--valid-at", "2026-02-01", "--reason", "earlier")
    assert [row["verdict"] for row in run("verdicts")] == ["untrusted"] * 2
    run("retract", leak["position"], "--reason", "no leak")
    assert run("changes", "--since", "@5") == []
    assert [row["position"] for row in run("log", "--type", "key", "--valid-from", "2026-03-01")] == [3, 6]
    assert run("log", "--limit", 1)[0].keys() >= {"position", "type", "valid_at", "recorded_at", "actor"}
    assert run("rebuild") == [{"position": 8}]
    assert run("verify")[0]["skipped"] == []


def test_the_demo_runs_without_torch_and_leaves_its_ledger(cli):
    code = "import sys; sys.modules['torch'] = None; from wmledger.cli import main; main(['demo'])"
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "{+not+}" in shown
    assert [row["verdict"] for row in cli("verdicts", "--json").rows] == ["watermarked", "untrusted", "matched"]
    assert "needs a new one" in cli("demo", code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ledger", "nowhere.db", "status"], "no ledger at"),
        (["--ledger", "notes.txt", "status"], "not a database"),
        (["--ledger", "mysql://user@localhost/db", "status"], "not mysql"),
        (["key", "retire", "chat/9"], "no key is named 'chat/9'"),
        (["key", "list", "--valid-at", "03/04/2026"], "ambiguous"),
        (["key", "list", "--known-at", "@99"], "ends at 2"),
        (["key", "create", "new"], "--tokenizer"),
        (["key", "create", "a b", "--scheme", "uniform"], "deployment's name"),
        (["key", "create", "new", "--scheme", "rot13"], "choose from gumbel"),
        (["key", "retire", "chat/1", "--valid-at", "2025-01-01"], "before it was active"),
        (["detect", "absent.txt"], "absent.txt"),
        (["detect", "notes.txt", "--valid-at", "2999-01-01"], "in the future"),
        (["detect", "notes.txt", "--encoding", "klingon"], "klingon"),
        (["generate", "chat", "--length", "5"], "--model"),
        (["policy", "--alpha", "nan"], "alpha"),
        (["show", "99"], "not in the log"),
        (["retract", "1", "--reason", "x"], "cannot be corrected"),
        (["replay", "2"], "no content"),
        (["log", "--type", "nonsense"], "no event type"),
        (["verify-receipt", "notes.txt", "--verifier-key", "x"], "not a wmledger receipt"),
    ],
)
def test_a_refusal_is_one_clear_line(ledger, cli, arguments, cause):
    text_file("notes.txt", "Some notes, which are long enough not to be an empty database. " * 20)
    [line] = cli(*arguments, code=1).stderr.splitlines()
    assert cause in line
    assert ledger.status().position == 2
    assert not Path("nowhere.db").exists()


def test_master_key_and_schema_problems_are_one_clear_line(ledger, cli, monkeypatch):
    notes = text_file("notes.txt", "Some notes.")
    monkeypatch.setenv("WMLEDGER_MASTER_KEY_FILE", "absent.key")
    assert len(cli("key", "list", "--json").rows) == 1
    [line] = cli("detect", notes, code=1).stderr.splitlines()
    assert "needs the master key" in line
    monkeypatch.setenv("WMLEDGER_MASTER_KEY_FILE", text_file("other.key", "A" * 43 + "=\n"))
    [line] = cli("detect", notes, code=1).stderr.splitlines()
    assert "not this ledger's master key" in line
    with sqlite3.connect("wmledger.db") as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    for command in ("status", "upgrade", "init"):
        [line] = cli(command, code=1).stderr.splitlines()
        assert "newer" in line


def test_users_text_stays_text_in_terminals_and_spreadsheets(ledger, cli):
    ids = ['=HYPERLINK("x")', "+1", "@SUM(A1)", "\x1b[2Jwiped\u202e", "[bold]é[/bold]", "a;=1"]
    ledger.detect_many([{"id": name, "text": f"{name} text"} for name in ids])
    for arguments in (["verdicts"], ["log"], ["show", 6], ["log", "--csv"]):
        assert not {"\x1b", "\u202e"} & set(cli(*arguments).stdout)
    assert "[bold]é[/bold]" in cli("verdicts").stdout
    rows = list(csv.DictReader(io.StringIO(cli("verdicts", "--csv").stdout)))
    assert [row["id"] for row in rows[:3]] == [f"'{name}" for name in ids[:3]]
    assert [row["id"] for row in cli("verdicts", "--json").rows] == ids


def test_detect_options(ledger, cli):
    marked = text_file("marked.txt", outputs()[0])
    [dry] = cli("detect", marked, "--dry-run", "--json").rows
    assert (dry["position"], dry["verdict"], ledger.status().position) == (None, "watermarked", 2)
    kept, dropped = (cli("detect", "-", *flag, "--json", input=outputs()[0]).rows[0] for flag in ([], ["--no-retain"]))
    assert [ledger.show(row["position"]).content_state for row in (kept, dropped)] == ["kept", "not_retained"]
    assert [row["outcome"] for row in cli("replay", "--json").rows] == ["same", "not_rescored"]
    assert [row["outcome"] for row in cli("replay", "--content", marked, "--json").rows] == ["same", "same"]
    spaced = "The shop opens at nine, and it closes at five on most days.".replace(" ", "\u00a0")
    assert "inconclusive" in cli("detect", text_file("spaced.txt", spaced)).stdout
    assert "inconclusive" in cli("detect", text_file("blank.txt", "\n\n\n")).stdout
    pasted = cli(
        "detect", text_file("pasted.txt", " ".join(outputs("vllm")[:5] + outputs()[:1] + outputs("vllm")[5:9]))
    )
    assert "passage    characters" in pasted.stdout


def test_changes_since_a_date_include_that_day(ledger, cli):
    ledger.detect(outputs()[0])
    today = ledger.compromise_key("chat/1", "leak", valid_at="2026-02-01").recorded_at.date()
    assert [row["verdict"] for row in cli("changes", "--since", today, "--json").rows] == ["untrusted"]


def test_files_of_one_name_in_a_folder_are_told_apart(ledger, cli):
    for folder in ("posts/a", "posts/b"):
        Path(folder).mkdir(parents=True)
        text_file(f"{folder}/post.txt", "Some text.")
    assert [row["id"] for row in cli("detect", "./posts/", "--json").rows] == ["a/post.txt", "b/post.txt"]


def test_erase_names_the_same_text_under_another_id(ledger, cli):
    ledger.record("chat", [{"id": name, "text": outputs()[0]} for name in "ab"])
    assert "not erased, at: 4" in cli("erase", 3, "--reason", "asked", "--yes").stderr


def test_replay_fails_when_a_result_does_not_reproduce(ledger, cli, monkeypatch):
    ledger.detect(outputs()[0])
    monkeypatch.setattr("wmledger.verdicts.LN10", 2.3)
    assert "did not come out as recorded" in cli("replay", code=1).stderr


def test_erasing_and_destroying_ask_first(ledger, cli):
    ledger.record("chat", outputs()[:1], valid_at="2026-01-02")
    ledger.detect(outputs()[0])
    assert "To erase: 3, 4" in cli("erase", 3, "--reason", "asked", input="n\n", code=1).stderr
    cli("key", "destroy", "chat/1", input="", code=1)
    assert ledger.status().position == 4
    assert [
        row["target"] for row in cli("erase", "--older-than", "30d", "--reason", "rule", "--yes", "--json").rows
    ] == [3, 4]
    cli("key", "destroy", "chat/1", input="y\n")
    assert [key.state for key in ledger.keys()] == ["destroyed"]


def test_a_closed_pipe_and_ctrl_c_leave_no_traceback(ledger):
    ledger.record("chat", [f"answer {i}" for i in range(2000)])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    with subprocess.Popen([*WMLEDGER, "log", "--json"], **pipes) as reader:
        reader.stdout.readline()
        reader.stdout.close()
        assert reader.stderr.read() == b""
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*WMLEDGER, "log", "--json"], **pipes, **restore) as reader:
        reader.stdout.readline()
        reader.send_signal(signal.SIGINT)
        assert reader.communicate()[1].strip() == b"Aborted!"


def test_queries_start_without_the_heavy_libraries(ledger):
    heavy = "{'numpy', 'numba', 'alembic', 'rich', 'tokenizers', 'dateparser', 'torch'}"
    code = "import sys; from wmledger.cli import main; main(['key', 'list'], standalone_mode=False)"
    code += f"; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


def test_shell_completion():
    environment = {
        **os.environ,
        "_WMLEDGER_COMPLETE": "bash_complete",
        "COMP_WORDS": "wmledger key ro",
        "COMP_CWORD": "2",
    }
    assert (
        subprocess.check_output([Path(sys.executable).with_name("wmledger")], env=environment, text=True)
        == "plain,rotate\n"
    )


@pytest.mark.parametrize(
    ("log10_p", "spelled"), [(0, "1"), (-1.3, "0.05"), (-3, "1e-3"), (-3.01, "1e-3"), (-900.7, "2e-901")]
)
def test_p_values_are_spelled_from_their_logarithms(log10_p, spelled):
    assert p_value(log10_p) == spelled
