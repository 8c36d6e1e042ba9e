"""The manual is run. A `sh` or `python` block is executed; `console` and `text` blocks are only shown."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page):
    """Each page runs in order, in one folder that holds the demo's files."""
    shutil.copytree(resources.files("wmledger.cli") / "demo_data", ".", dirs_exist_ok=True)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            done = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", code], env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, code + done.stderr


def test_the_readme_shows_real_output(cli):
    shown = cli("demo").stdout
    [block] = [each for each in re.findall(r"```console\n(.*?)```", PAGES[0].read_text(), re.S) if "compromise" in each]
    assert [line for line in block.splitlines() if line not in shown] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_command_reference_is_current():
    reference = runpy.run_path(str(ROOT / "scripts" / "cli_reference.py"))
    assert reference["PAGE"].read_text(encoding="utf-8") == reference["page"](), "run scripts/cli_reference.py"
