"""Runs the read-only half of bulk work on threads here, or on the workers of a Dask cluster.

A task carries the ledger's address without its password, a pinned position and a chunk of work. Each
worker opens the ledger with its own master key, so no secret crosses the scheduler. Workers never
write, so a task that runs twice does no harm.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar

from wmledger.ledger.session import Session
from wmledger.model.errors import RefusedError, StorageError, needs_extra

C = TypeVar("C")
R = TypeVar("R")
THREADS = 3
WORKER_WAIT_SECONDS = 60


@cache
def _open(kind: Any, address: str, origin: str) -> Session:
    session: Session = kind(os.environ.get("WMLEDGER_URL") or address)
    if session._history().origin != origin:
        raise RefusedError("a worker's WMLEDGER_URL names another ledger")
    return session


def _work(kind: Any, address: str, origin: str, method: Callable[..., R], chunk: Any, known: int, *rest: Any) -> R:
    session = _open(kind, address, origin)
    session.point(known_at=known)  # refuses a copy that lags behind the pinned position
    return method(session, chunk, known, *rest)


def _in_order(submit: Callable[[C], Any], chunks: Iterable[C], depth: int) -> Iterator[tuple[C, Any]]:
    pending = deque[tuple[C, Any]]()
    for chunk in chunks:
        pending.append((chunk, submit(chunk)))
        if len(pending) > depth:
            yield pending[0][0], pending.popleft()[1].result()
    yield from ((chunk, future.result()) for chunk, future in pending)


def ahead(work: Callable[[C], R], chunks: Iterable[C]) -> Iterator[tuple[C, R]]:
    """Each chunk with its result, in order. Tokenizing, SQL and compiled loops release the GIL, so
    later chunks are worked on while the caller commits this one."""
    chunks = iter(chunks)
    first = list(islice(chunks, 2))
    if len(first) < 2:
        yield from ((chunk, work(chunk)) for chunk in first)
        return
    with ThreadPoolExecutor(THREADS) as pool:
        yield from _in_order(lambda chunk: pool.submit(work, chunk), chain(first, chunks), THREADS)


def spread(
    session: Session, cluster: str | None, method: Callable[..., R], chunks: Iterable[C], known: int, *rest: Any
) -> Iterator[tuple[C, R]]:
    """Each chunk with `method(session, chunk, known, *rest)`, in order."""
    if cluster is None:
        yield from ahead(lambda chunk: method(session, chunk, known, *rest), chunks)
        return
    with needs_extra("cluster"):
        import distributed
    dask: Any = distributed
    try:
        with dask.Client(cluster, set_as_default=False, timeout=15) as client:
            client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
            ledger = type(session), session._database.name, session._history().origin

            def submit(chunk: C) -> Any:
                return client.submit(partial(_work, *ledger, method, chunk, known, *rest), pure=False)

            yield from _in_order(submit, chunks, 2 * sum(client.nthreads().values()))
    except (OSError, dask.KilledWorker, CancelledError) as error:
        raise StorageError(f"the cluster at {cluster} failed: {str(error).splitlines()[0]}") from None
