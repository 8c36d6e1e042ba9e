import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# The wheel is unpacked in front of the editable install, and the extras are made to look absent.
RUN = """
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
sys.path.insert(0, {site!r})
sys.modules.update(dict.fromkeys("torch transformers psycopg fastapi uvicorn distributed matplotlib".split()))
import wmledger.cli, wmledger.migrations
assert wmledger.migrations.__file__.startswith({site!r})
wmledger.cli.main()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    for name in ("src", "migrations"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=folder, check=True, capture_output=True
    )
    zipfile.ZipFile(next(folder.glob("dist/*.whl"))).extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_every_file_and_works_with_no_extras(site):
    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-c", RUN.format(site=str(site)), *arguments], capture_output=True, text=True
        )

    source = site.parent / "src"
    files = [path.relative_to(source) for path in (source / "wmledger").rglob("*") if path.is_file()]
    assert Path("wmledger/py.typed") in files
    assert [path for path in files if not (site / path).exists()] == []
    assert "1 verdict changed" in run("demo").stdout
    needs = {
        "generate": ["generate", "chat", "--model", "any", "--prompt", "Hello"],
        "postgres": ["--ledger", "postgresql://127.0.0.1/none", "status"],
        "server": ["serve"],
        "cluster": ["replay", "--cluster", "127.0.0.1:1"],
    }
    for extra, arguments in needs.items():
        [line] = run(*arguments).stderr.splitlines()
        assert f'pip install ".[{extra}]"' in line
