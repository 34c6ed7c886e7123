"""How a worker receives the arrays of a shared value."""

import numpy as np

from morrow.runtime.pool import WorkerPool


def test_worker_receives_plain_view_of_memory_mapped_array():
    def describe_arrays(shared, _):
        first, second = shared
        return type(first), isinstance(first.base, np.memmap), first is second["panel"], first.sum()

    panel = np.ones((500, 500))
    with WorkerPool(2) as pool:
        results = pool.map(describe_arrays, (panel, {"panel": panel}), range(2))
    assert results == [(np.ndarray, True, True, panel.size)] * 2
