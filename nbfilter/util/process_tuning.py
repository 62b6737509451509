"""Every process-wide performance setting. Only entry points apply them; importing nbfilter applies none."""

import atexit
import gc
import os
import sys
lazy import logging


def limit_blas_threads() -> None:
    """Make numpy single-threaded. This has an effect only before numpy is imported.

    The arrays are too small to gain from threads, and starting them takes a third of numpy's import time.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def reduce_garbage_collection() -> None:
    """Collect rarely, and not at exit: imports and messages create many objects but almost no cycles."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def reduce_event_loop_latency() -> None:
    """Shorten the pauses of an event loop that shares its process with threads. Call it after startup."""
    gc.freeze()  # A full collection would otherwise traverse every module.
    # While a thread scores a large message, the loop waits this many seconds for the GIL at each step.
    sys.setswitchinterval(0.0002)


def reduce_logging_overhead() -> None:
    """Stop collecting the log record attributes that no line uses, as the logging HOWTO describes."""
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.raiseExceptions = False  # If the log's disk is full, tracebacks would only add to it.
