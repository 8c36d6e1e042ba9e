import os
import signal

import pytest
from distributed import Client, LocalCluster
from support import outputs

from wmledger import MasterKeyError
from wmledger.ledger import detections


@pytest.fixture
def cluster():
    """Two worker processes, which read the master key from this test's environment."""
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


def test_a_cluster_gives_the_results_of_one_process_even_when_a_worker_is_killed(any_ledger, cluster, monkeypatch):
    monkeypatch.setattr(detections, "CHUNK_ITEMS", 8)
    any_ledger.record("chat", outputs()[:30], valid_at="2026-02-01")
    texts, address = outputs() + outputs("vllm")[:40], cluster.scheduler_address
    alone = any_ledger.detect_many(texts, valid_at="2026-03-01", dry_run=True)
    assert {each.verdict for each in alone} >= {"matched", "watermarked", "not_detected"}
    with Client(cluster) as client:
        victim, _ = client.run(os.getpid).values()

    spread = []
    for _, detection in any_ledger.detect_stream(texts, valid_at="2026-03-01", cluster=address):
        spread.append(detection)
        if len(spread) == 20:
            os.kill(victim, signal.SIGKILL)
    assert [each.position for each in spread] == list(range(33, 33 + len(texts)))
    assert [(e.verdict, e.key, e.spans, e.match) for e in spread] == [
        (e.verdict, e.key, e.spans, e.match) for e in alone
    ]
    assert [each.log10_p for each in spread] == pytest.approx([each.log10_p for each in alone], rel=1e-9)
    replayed = any_ledger.replay(cluster=address)
    assert [row.outcome for row in replayed] == ["same"] * len(texts)


def test_workers_need_their_own_master_key(ledger, cluster):
    with Client(cluster) as client:
        client.run(lambda: os.environ.update(WMLEDGER_MASTER_KEY_FILE="absent.key"))
    with pytest.raises(MasterKeyError):
        ledger.detect(outputs()[0], cluster=cluster.scheduler_address)
    assert ledger.status().position == 2


def test_the_address_sent_to_workers_has_no_password():
    from wmledger.store.database import Database

    assert Database("postgresql://wm:hunter2@127.0.0.1/db?password=hunter2&sslmode=require").name == (
        "postgresql://wm@127.0.0.1/db?sslmode=require"
    )
