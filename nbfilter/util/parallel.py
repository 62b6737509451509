"""An ordered parallel map with bounded memory, on forked processes."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, chain
from typing import Any
lazy import multiprocessing
lazy import signal
lazy from concurrent.futures import ProcessPoolExecutor

_CHUNK_SIZE = 64
_MIN_PARALLEL_ITEMS = 8 * _CHUNK_SIZE
_MAX_WORKERS = 16
_WORKER_NICENESS = 10

_worker_function: Callable[[Any], Any]  # Inherited through the fork, so it need not be picklable.


@contextmanager
def map_in_parallel[T, R](
    process_chunk: Callable[[Sequence[T]], list[R]], items: Sequence[T], reserved_cores: int = 0
) -> Iterator[Iterator[R]]:
    """Yield an iterator over the concatenated results of `process_chunk` on consecutive chunks of `items`.

    `reserved_cores` are left to the caller. This forks on entry, and a database connection must not cross
    a fork: open any inside the block, or inside `process_chunk`.
    """
    chunks, core_count = batched(items, _CHUNK_SIZE, strict=False), os.process_cpu_count() or 1
    if core_count == 1 or len(items) < _MIN_PARALLEL_ITEMS:
        yield chain.from_iterable(map(process_chunk, chunks))
        return
    worker_count = min(max(core_count - reserved_cores, 2), _MAX_WORKERS)
    # A caller with work of its own is the bottleneck, so the workers get a lower priority.
    initializer_arguments = (process_chunk, _WORKER_NICENESS if reserved_cores else 0)
    fork_context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(worker_count, fork_context, _initialize_worker, initializer_arguments)
    try:
        # `map` submits the first chunks before it returns, and the first submission forks every worker.
        yield chain.from_iterable(pool.map(_call_worker_function, chunks, buffersize=4 * worker_count))
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker(function: Callable[[Any], Any], niceness: int) -> None:
    global _worker_function
    _worker_function = function
    os.nice(niceness)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent()


def _call_worker_function(chunk: object) -> Any:
    return _worker_function(chunk)


def exit_with_parent() -> None:
    """Make this child of multiprocessing exit as soon as its parent dies, even by SIGKILL."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait_for_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
