"""Worker failures, and the hashes under which folds are cached."""

import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
from joblib.externals.loky import process_executor

from datafeeds.common.errors import ResourceError
from morrow.runtime.fingerprint import hash_histories
from morrow.runtime.pool import WorkerPool
from tests.app.cli_runner import ROOT
from tests.datafeeds.helpers import load_test_market, make_daily_frame


@pytest.mark.parametrize(
    ("jobs", "task", "cause"),
    [
        (2, lambda *_: os._exit(9), "worker was killed"),
        (1, lambda *_: np.empty(2**60, bool), "out of memory"),
    ],
)
def test_pool_reports_out_of_memory_as_resource_error(jobs, task, cause):
    with pytest.raises(ResourceError, match=f"{cause}.*--jobs"), WorkerPool(jobs) as pool:
        pool.map(task, None, range(2))


def test_pool_preloads_modules_in_workers_only():
    with WorkerPool(2) as pool:
        pool.preload_modules(["tabnanny"])
        pool.preload_modules(["no_such_module"])
        # The delay sends one task to each worker.
        is_loaded = pool.map(lambda *_: time.sleep(0.2) or "tabnanny" in sys.modules, None, range(2))
    assert any(is_loaded)
    assert "tabnanny" not in sys.modules


def test_worker_may_grow_by_more_than_pytorch_needs():
    assert process_executor._MAX_MEMORY_LEAK_SIZE  # The pool overrides this private setting.
    with WorkerPool(2) as pool:
        assert pool.map(lambda *_: process_executor._MAX_MEMORY_LEAK_SIZE, None, [0]) == [10**9]


BUSY_WORKERS_SCRIPT = """
import os, time
from morrow.runtime.pool import WorkerPool

def block_worker(*_):
    parent = os.getppid()
    os.getppid = lambda: parent  # On Windows, it stays the same after the parent has died.
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)

with WorkerPool(2) as pool:
    pool.map(block_worker, None, range(2))
"""


@pytest.mark.parametrize("waited_for", [True, False], ids=["gone", "zombie"])
def test_workers_exit_when_parent_is_killed(waited_for):
    with subprocess.Popen(
        [sys.executable, "-c", BUSY_WORKERS_SCRIPT], cwd=ROOT, stdout=subprocess.PIPE
    ) as parent:
        workers = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.kill()
        if waited_for:
            parent.wait()
        try:
            # The workers share the run's output, so it closes only when all of them have ended.
            parent.communicate(timeout=30)
        except subprocess.TimeoutExpired:
            for worker in workers:
                worker.kill()
            pytest.fail("The workers outlived the run.")


def test_history_hash_ignores_only_later_corporate_actions():
    rng = np.random.default_rng(0)
    close = (50 * np.exp(rng.normal(0, 0.01, 300).cumsum())).round(2)
    table = make_daily_frame(
        open=close * 0.99, close=close, volume=rng.integers(1, 10**6, 300), dividend=0.0, split=1.0
    )
    table_with_actions = table.copy()
    table_with_actions.loc[table_with_actions.index[250:], ["open", "close"]] /= 3
    table_with_actions.loc[table_with_actions.index[250], ["split", "dividend"]] = 3, 0.37

    def hash_history(market):
        return hash_histories(market, [200])[200]

    market = load_test_market({"A": table}, benchmark=table)
    assert hash_history(
        load_test_market({"A": table_with_actions}, benchmark=table_with_actions)
    ) == hash_history(market)
    assert hash_history(replace(market, sectors={"A": "Energy"})) != hash_history(market)
    assert hash_history(replace(market, raw_close=market.raw_close * 2)) != hash_history(market)
