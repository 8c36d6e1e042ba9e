"""Times every feature beside its peer or limit, in one run, and prints the table of docs/speed.md.

    pip install ".[bench]"
    python scripts/benchmark.py [schemes] [log] [commands] [--large 1000000]

It needs the Debian packages that corpus.py names, PostgreSQL's server, and 8 GB of temporary space.
"""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

PARTS = ("schemes", "log", "commands")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--large", type=int, default=1_000_000, help="generations in the large ledger; 0 leaves it out")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory(prefix="wmledger-bench-") as name:
        folder = Path(name)
        os.environ["WMLEDGER_MASTER_KEY_FILE"] = str(folder / "master.key")
        arguments = {"schemes": (), "log": (folder,), "commands": (folder, options.large)}
        for part in options.parts or PARTS:
            rows += importlib.import_module(f"bench_{part}").rows(*arguments[part])
    print("\n| Work | Measured | Target | |\n|---|---:|---:|---|")
    for work, measured, sense, target in rows:
        met = measured >= target if sense == ">=" else measured <= target
        bound = "at least" if sense == ">=" else "at most"
        print(f"| {work} | {measured:.3g} | {bound} {target:g} | {'met' if met else '**missed**'} |")


if __name__ == "__main__":
    main()
