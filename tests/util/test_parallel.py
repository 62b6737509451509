import subprocess
import sys

# In a new process, since forking one that has threads is unsafe.
SCRIPT = """
import multiprocessing, os
from nbfilter.util.parallel import map_in_parallel

os.process_cpu_count = lambda: 2
with map_in_parallel(lambda chunk: [(item, os.getpid()) for item in chunk], range(2000)) as results:
    worker_pids = {child.pid for child in multiprocessing.active_children()}
    assert len(worker_pids) == 2
    items, pids = zip(*results)
assert items == tuple(range(2000))
assert set(pids) <= worker_pids
"""


def test_workers_are_forked_on_entry_and_results_keep_their_order():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
