"""Measures the time and memory of other processes."""

import os
import re
import resource
import subprocess
import time
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nbfilter.errors import NBFilterError


class Duration(NamedTuple):
    """Elapsed time and CPU time."""

    wall_seconds: float
    cpu_seconds: float


def run_command(
    command: Sequence[str | Path], input_data: bytes = b"", success_statuses: Container[int] = (0,)
) -> Duration:
    """Run `command` and return its duration, including the children that it waits for.

    Raise NBFilterError unless its exit status is in `success_statuses`.
    """
    cpu_before, start = _get_child_cpu_seconds(), time.perf_counter()
    completed = subprocess.run(command, input=input_data, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if completed.returncode not in success_statuses:
        raise NBFilterError(f"{command[0]} failed: {completed.stderr[-500:].decode(errors='replace')}")
    return Duration(time.perf_counter() - start, _get_child_cpu_seconds() - cpu_before)


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def list_process_tree(pid: int) -> list[int]:
    """Return `pid` followed by the ids of all its descendants."""
    children = []
    with suppress(OSError):  # The process has just exited.
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(descendant for child in children for descendant in list_process_tree(int(child)))]


def get_cpu_seconds(pids: Iterable[int]) -> float:
    """Return the total CPU time of `pids`, including their threads and terminated children."""
    total = 0.0
    for pid in pids:
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            # The clock id of clock_getcpuclockid. Unlike /proc, this clock counts nanoseconds.
            total += time.clock_gettime(~pid << 3 | 2)
            total += (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return total


def get_memory_mb(pid: int, field: str) -> float:
    """Return the `field` VmRSS or VmHWM (peak) of `pid`, shared pages included, or 0 if it has exited."""
    with suppress(OSError, IndexError):
        return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6
    return 0.0


def reset_peak_memory(pid: int) -> None:
    """Reset the VmHWM of `pid` to its current resident memory."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
