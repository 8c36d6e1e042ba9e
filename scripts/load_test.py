"""Two replicas on one throwaway PostgreSQL, under concurrent loopback clients; one is killed midway.

    python scripts/load_test.py [--seconds 60] [--clients 32]

Exits 1 if an acknowledged event is lost or doubled, a rotation is not seen at once, or `verify` fails.
"""

import argparse
import http.client
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from wmledger import Ledger
from wmledger.model.events import Scored

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from postgres import Postgres
from support import CONFIGS, outputs, tokenizer_file

MIX = {"record": 4, "detect": 4, "query": 2}
BATCH = 4


@contextmanager
def replica(location: str) -> Iterator[tuple[subprocess.Popen[str], int]]:
    command = [sys.executable, "-m", "wmledger", "--ledger", location, "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, ThreadPoolExecutor(1) as relay:
        try:
            assert process.stderr
            line = process.stderr.readline()
            if not line.startswith("Serving on"):
                raise RuntimeError(f"a replica did not start: {line}")
            relay.submit(sys.stderr.writelines, process.stderr)
            yield process, int(line.rpartition(":")[2])
        finally:
            process.kill()


class Client:
    """Keeps one connection, and moves to the next replica when it breaks."""

    def __init__(self, token: str, ports: list[int]) -> None:
        self._headers, self._ports = {"Authorization": f"Bearer {token}"}, ports
        self._connection = http.client.HTTPConnection("127.0.0.1", ports[0], timeout=60)

    def send(self, path: str, body: object = None) -> Any:
        """The answer, or None if there was none."""
        try:
            self._connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, self._headers)
            response = self._connection.getresponse()
            data = response.read()
        except (ConnectionError, http.client.HTTPException):
            self.close()
            self._ports = [*self._ports[1:], self._ports[0]]
            self._connection = http.client.HTTPConnection("127.0.0.1", self._ports[0], timeout=60)
            return None
        if response.status != 200:
            raise RuntimeError(f"{path} answered {response.status}: {data.decode()}")
        return json.loads(data)

    def close(self) -> None:
        self._connection.close()


@dataclass
class Tally:
    acknowledged: dict[str, int] = field(default_factory=dict)
    seconds: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    interrupted: int = 0


def work(number: int, token: str, ports: list[int], stop: Event) -> Tally:
    """A batch that got no answer is sent again as it was. A detection is not idempotent, so it is dropped."""
    rng, texts, tally = random.Random(number), outputs(), Tally()
    with closing(Client(token, ports)) as client:
        for step in count():
            start, [kind] = time.monotonic(), rng.choices(list(MIX), list(MIX.values()))
            if stop.is_set():
                break
            rows = [{"id": f"{number}-{step}-{i}", "text": rng.choice(texts)} for i in range(BATCH)]
            path, body = {
                "record": ("/v1/generations", {"deployment": "chat", "items": rows}),
                "detect": ("/v1/detections", rows[0]),
                "query": ("/v1/verdicts?limit=20", None),
            }[kind]
            answer = client.send(path, body)
            if answer is None:
                tally.interrupted += 1
                answer = client.send(path, body) if kind != "detect" else None
            if answer is not None:
                tally.seconds[kind].append(time.monotonic() - start)
                written = answer["items"] if kind == "record" else [answer] if kind == "detect" else []
                tally.acknowledged.update((row["id"], row["position"]) for row in written)
    return tally


def rotation_is_used_at_once(ledger: Ledger, token: str, one: int, other: int) -> bool:
    """Rotate through one replica. The other's very next answer must find the new key's mark."""
    with closing(Client(token, [one])) as first, closing(Client(token, [other])) as second:
        key = first.send("/v1/rotations", {"deployment": "sensor"})["key"]
        [series] = ledger.generate_series("sensor", 400)
        return bool(second.send("/v1/detections", {"values": series.values})["key"] == series.key == key)


def measure(location: str, seconds: float, clients: int) -> dict[str, Any]:
    with Ledger.create(location) as ledger:
        ledger.import_key("chat", "gumbel", CONFIGS["gumbel"], tokenizer_file(), valid_at="2026-01-01")
        ledger.create_key("sensor", "uniform", valid_at="2026-01-01")
        token = ledger.create_token("load", "admin").token or ""
        with replica(location) as (victim, a), replica(location) as (_, b), ThreadPoolExecutor(clients) as pool:
            for port in (a, b):
                with closing(Client(token, [port])) as client:
                    client.send("/v1/generations", {"deployment": "chat", "items": [{"text": outputs()[0]}]})
                    client.send("/v1/detections", {"text": outputs()[0]})
            rotations = [rotation_is_used_at_once(ledger, token, *pair) for pair in ((a, b), (b, a))]
            start, stop = time.monotonic(), Event()
            jobs = [pool.submit(work, n, token, [a, b] if n % 2 else [b, a], stop) for n in range(clients)]
            try:
                while time.monotonic() < start + 0.4 * seconds:
                    pair = (a, b) if len(rotations) % 2 else (b, a)
                    rotations.append(rotation_is_used_at_once(ledger, token, *pair))
                    time.sleep(seconds / 30)
                time.sleep(max(0, start + seconds / 2 - time.monotonic()))
                victim.kill()
                time.sleep(seconds / 2)
            finally:
                stop.set()
            tallies = [job.result() for job in jobs]
            elapsed = time.monotonic() - start
        logged = [(event.id, event.position) for event in ledger.log() if isinstance(event, Scored) and event.id]
        acknowledged = {pair for tally in tallies for pair in tally.acknowledged.items()}
        waits = {kind: [wait for tally in tallies for wait in tally.seconds[kind]] for kind in MIX}
        waits["all"] = [wait for kind in MIX for wait in waits[kind]]
        return {
            "requests": len(waits["all"]),
            "requests_per_second": round(len(waits["all"]) / elapsed, 1),
            "p50_ms": {kind: round(1000 * np.quantile(each, 0.5)) for kind, each in waits.items() if each},
            "p99_ms": {kind: round(1000 * np.quantile(each, 0.99)) for kind, each in waits.items() if each},
            "interrupted": sum(tally.interrupted for tally in tallies),
            "acknowledged": len(acknowledged),
            "lost": len(acknowledged.difference(logged)),
            "doubled": sum(times > 1 for times in Counter(name for name, _ in logged).values()),
            "rotations": len(rotations),
            "rotations_missed": rotations.count(False),
            "verified_to": ledger.verify().position,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=32)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        os.environ["WMLEDGER_MASTER_KEY_FILE"] = str(Path(folder) / "master.key")
        report = measure(server.new_database(), arguments.seconds, arguments.clients)
    print(json.dumps(report, indent=2))
    sys.exit(bool(report["lost"] or report["doubled"] or report["rotations_missed"]))


if __name__ == "__main__":
    main()
