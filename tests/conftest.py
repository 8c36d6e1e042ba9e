import json
import os

import pytest
from click.testing import CliRunner
from hypothesis import settings
from postgres import Postgres, find_binaries
from support import CONFIGS, tokenizer_file

from wmledger import Ledger

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    """Each test has its own folder and master key, and never sees the developer's."""
    monkeypatch.setenv("WMLEDGER_MASTER_KEY_FILE", str(tmp_path / "keys" / "master.key"))
    monkeypatch.delenv("WMLEDGER_URL", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    if not find_binaries() and not os.environ.get("CI"):
        pytest.skip("PostgreSQL's server is not installed")
    # Only a power cut would show the difference.
    with Postgres(fsync=False) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """An empty place for a ledger, on each database."""
    if request.param == "sqlite":
        return str(tmp_path / "wmledger.db")
    return request.getfixturevalue("postgres").new_database()


def _with_chat_key(location):
    with Ledger.create(location) as ledger:
        ledger.import_key("chat", "gumbel", CONFIGS["gumbel"], tokenizer_file(), valid_at="2026-01-01")
        yield ledger


@pytest.fixture
def ledger():
    """./wmledger.db, where chat/1 (position 2, from 2026-01-01) is the key of `outputs()`."""
    yield from _with_chat_key("wmledger.db")


@pytest.fixture
def any_ledger(location):
    """The same as `ledger`, on each database."""
    yield from _with_chat_key(location)


@pytest.fixture
def cli():
    """Runs a command in this process, checks its exit code, and parses `--json` output into `.rows`."""
    from wmledger.cli import main

    def run(*arguments, code=0, input=None):
        result = CliRunner().invoke(main, [str(each) for each in arguments], input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        result.rows = [json.loads(line) for line in result.stdout.split("\n") if line and "--json" in arguments]
        return result

    return run
