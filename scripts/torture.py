"""Tampers with ledgers, kills their writers, fills their disk and restarts their server.

Any loss, or any tampering that `verify` misses, ends the run with a traceback. Needs the `test` extra
and PostgreSQL's server. Everything happens in temporary folders, and on a server of its own.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections import Counter
from importlib import import_module
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
ordeals, postgres = import_module("ordeals"), import_module("postgres")


def report(title: str, counts: Counter[str], acknowledged: int | None = None) -> None:
    kept = "" if acknowledged is None else f"; all {acknowledged:,} acknowledged events are there"
    print(f"{title}: {counts.total()} ({', '.join(f'{name} {n}' for name, n in counts.items())}){kept}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tamperings", type=int, default=1000, help="half on each database")
    parser.add_argument("--kills", type=int, default=200, help="half on each database")
    parser.add_argument("--outages", type=int, default=10, help="of each kind")
    parser.add_argument("--small-disk", type=Path, metavar="FOLDER", help="on a file system that may be filled")
    options = parser.parse_args()
    rng, started = random.Random(options.seed), time.monotonic()
    with tempfile.TemporaryDirectory() as name, postgres.Postgres() as server:
        folder = Path(name)
        os.environ["WMLEDGER_MASTER_KEY_FILE"] = str(folder / "master.key")
        for database, location in (("SQLite", str(folder / "tampered.db")), ("PostgreSQL", server.new_database())):
            report(f"{database}, tamperings caught", ordeals.tamper(location, folder, rng, options.tamperings // 2))
        for database, location in (("SQLite", str(folder / "killed.db")), ("PostgreSQL", server.new_database())):
            report(f"{database}, kills", *ordeals.kill(location, rng, options.kills // 2))
        report("SQLite, file size limit", *ordeals.limit_file_size(str(folder / "limited.db"), rng, options.outages))
        if options.small_disk:
            with tempfile.TemporaryDirectory(dir=options.small_disk) as small:
                report("SQLite, full disk", *ordeals.fill_disk(Path(small), rng, options.outages))
        acknowledged = ordeals.restart_postgres(server, rng, options.outages)
        report("PostgreSQL, restarts", Counter(immediate=options.outages), acknowledged)
    print(f"Passed in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
