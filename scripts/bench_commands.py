"""The installed command on small and large ledgers, and one request through each interface. Run by benchmark.py."""

import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import corpus
from huggingface_hub import hf_hub_download

from wmledger import Ledger

Row = tuple[str, float, str, float]
WMLEDGER = Path(sys.executable).with_name("wmledger")
TOKENIZE = """
import itertools, json, sys, tokenizers
tokenizer, lines = tokenizers.Tokenizer.from_file(sys.argv[1]), open(sys.argv[2])
while texts := [json.loads(line)["text"] for line in itertools.islice(lines, 5000)]:
    ids = [each.ids for each in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
"""
# A child's peak memory starts from its parent's, so a small process in between does the measuring.
MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)
sys.exit(bool(status))
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float


def cost(*command: object, times: int = 1) -> Cost:
    """Of the run with the median wall time."""
    arguments = [sys.executable, "-S", "-c", MEASURE, *map(str, command)]
    runs = [subprocess.run(arguments, capture_output=True, text=True) for _ in range(times)]
    if failed := [run for run in runs if run.returncode]:
        raise SystemExit(failed[0].stderr)
    return sorted(Cost(*map(float, run.stdout.split())) for run in runs)[times // 2]


def latency(work: Callable[[], object], times: int = 100) -> float:
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


class Bench:
    def __init__(self, folder: Path, large: int) -> None:
        self.folder, self.large = folder, large
        self.tokenizer = hf_hub_download(corpus.MODEL, "tokenizer.json")
        self.logged, self.unseen = corpus.logged_and_unseen(100_000, 18_000)
        self.one = folder / "one.txt"
        self.one.write_text(self.logged[7])

    def log_file(self, name: str, texts: list[str], count: int) -> Path:
        """Past the end of `texts`, they come again with their words shuffled, so that no shingle repeats."""
        rng = random.Random(0)
        with (self.folder / name).open("w") as file:
            for i in range(count):
                text = (
                    texts[i]
                    if i < len(texts)
                    else " ".join(rng.sample(words := texts[i % len(texts)].split(), len(words)))
                )
                print(json.dumps({"id": f"{name}-{i}", "text": text, "valid_at": 1772366400 + i}), file=file)
        return self.folder / name

    def new_ledger(self, name: str, keys: int = 1) -> list[object]:
        with Ledger.create(self.folder / name) as ledger:
            for key in range(keys):
                ledger.create_key("chat", "gumbel", None if key else self.tokenizer, valid_at="2026-01-01")
        return [WMLEDGER, "--ledger", self.folder / name]

    def bulk(self) -> Iterator[Row]:
        logs = self.log_file("logs.jsonl", self.logged, 100_000)
        # One query in ten is a recorded text.
        queries = self.log_file("queries.jsonl", self.unseen[:18_000] + self.logged[:2000], 20_000)
        warm = self.new_ledger("warm.db")
        for command in (["record", "chat", queries], ["detect", queries]):
            cost(*warm, *command)  # numba compiles once for each installation
        one = self.new_ledger("one.db")
        bare, self.recorded = (
            cost(sys.executable, "-c", TOKENIZE, self.tokenizer, logs),
            cost(*one, "record", "chat", logs),
        )
        size = (self.folder / "one.db").stat().st_size / 100_000
        text = statistics.mean(len(each.encode()) for each in self.logged)
        print(f"record: {self.recorded}; tokenizing: {bare}; {size:,.0f} bytes stored for {text:,.0f} of text")
        yield "`record`, 100,000 rows: CPU time over only tokenizing", self.recorded.cpu / bare.cpu, "<=", 3

        bare, single = (
            cost(sys.executable, "-c", TOKENIZE, self.tokenizer, queries),
            cost(*one, "detect", queries, "--json"),
        )
        with Ledger(self.folder / "one.db") as ledger:
            for _ in range(99):
                ledger.create_key("chat", valid_at="2026-01-01")
        hundred = cost(*one, "detect", queries, "--json")
        print(f"detect: {single}; with 100 keys: {hundred}; tokenizing: {bare}")
        yield "`detect`, 20,000 texts, 1 key: CPU time over only tokenizing", single.cpu / bare.cpu, "<=", 3
        yield "the same: cores in use", single.cpu / single.wall, ">=", 1.5
        yield "the same, 100 keys: time over 1 key", hundred.wall / single.wall, "<=", 3

    def grown(self, name: str, events: int) -> tuple[list[object], Cost]:
        """So many generations, a tenth as many detections, then a leak."""
        command = self.new_ledger(name)
        recorded = cost(*command, "record", "chat", self.log_file(f"{name}.jsonl", self.logged, events))
        cost(*command, "detect", self.log_file(f"{name}-queries.jsonl", self.unseen, events // 10))
        cost(*command, "key", "compromise", "chat/1", "--reason", "leak", "--valid-at", "2026-02-01")
        return command, recorded

    def growth(self) -> Iterator[Row]:
        (small, _), (large, recorded) = self.grown("small.db", 10_000), self.grown("large.db", self.large)
        print(f"record, {self.large:,} rows: {recorded}")
        yield (
            f"`record`, {self.large:,} rows: rate over that at 100,000",
            self.large / recorded.wall / (100_000 / self.recorded.wall),
            ">=",
            0.5,
        )
        yield "the same: peak memory, GB", recorded.gigabytes, "<=", 1
        quick = {
            "`key list` as of a past point": ["key", "list", "--valid-at", "2026-03-01", "--known-at", "@5000"],
            "one `detect`": ["detect", self.one],
            "a page of `log`": ["log"],
            "a page of `verdicts`": ["verdicts"],
            "`receipt`": ["receipt", 5000],
        }
        times = {
            work: [cost(*ledger, *command, times=7).wall for ledger in (small, large)]
            for work, command in quick.items()
        }
        for work, (few, many) in times.items():
            print(f"{work}: {few * 1000:.0f} ms small, {many * 1000:.0f} ms large")
            yield f"{work}: time at {self.large:,} events over 10,000", many / few, "<=", 2
        floor = cost(sys.executable, "-c", "import sqlalchemy", times=7).wall
        yield (
            "Start-up of `key list` over `import sqlalchemy`",
            times["`key list` as of a past point"][0] / floor,
            "<=",
            2,
        )
        yield "Start-up of `detect` on one text over `import sqlalchemy`", times["one `detect`"][0] / floor, "<=", 4
        medium, _ = self.grown("medium.db", self.large // 10)
        for command in (
            ["verify"],
            ["rebuild"],
            ["replay"],
            ["backup", self.folder / "backup"],
            ["changes", "--since", "@2"],
        ):
            costs = []
            for ledger in (medium, large):
                costs.append(cost(*ledger, *command))
                (self.folder / "backup").unlink(missing_ok=True)
            print(f"{command[0]}: {costs[0]} at a tenth; {costs[1]}")
            yield (
                f"`{command[0]}`: time at {self.large:,} events over a tenth of them",
                costs[1].wall / costs[0].wall,
                "<=",
                10,
            )
            yield f"`{command[0]}`: peak memory, GB", costs[1].gigabytes, "<=", 1

    def interfaces(self) -> None:
        import socket

        import httpx

        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        with Ledger(self.folder / "large.db") as ledger:
            text, headers = self.logged[7], {"Authorization": f"Bearer {ledger.create_token('bench', 'analyst').token}"}
            print(f"one detect through Python: {latency(lambda: ledger.detect(text)) * 1000:.1f} ms")
        server = subprocess.Popen(
            [WMLEDGER, "--ledger", self.folder / "large.db", "serve", "--port", str(port)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}",
                headers=headers,
                transport=httpx.HTTPTransport(retries=6),
                timeout=60,
            ) as client:
                seconds = latency(lambda: client.post("/v1/detections", json={"text": text}).raise_for_status())
            print(f"one detect through HTTP: {seconds * 1000:.1f} ms")
        finally:
            server.terminate()
            server.wait()


def rows(folder: Path, large: int) -> Iterator[Row]:
    bench = Bench(folder, large)
    yield from bench.bulk()
    if large:
        yield from bench.growth()
        bench.interfaces()
