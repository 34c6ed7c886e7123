"""A real scheduler and workers on loopback."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import morrow
from datafeeds.common.errors import ResourceError
from morrow.runtime.pool import WorkerPool
from tests.app.cli_runner import ROOT
from tests.walk_forward import MINIMAL_BUDGET

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as processes:

        def launch_dask(*arguments):
            command_line = [
                sys.executable,
                "-m",
                "dask",
                *map(str, arguments),
                "--host=127.0.0.1",
                "--no-dashboard",
                "--dashboard-address=127.0.0.1:0",
            ]
            process = processes.enter_context(
                subprocess.Popen(command_line, cwd=ROOT, stderr=subprocess.DEVNULL)
            )
            processes.callback(process.kill)
            return process

        scheduler_file = tmp_path / "scheduler.json"
        scheduler = launch_dask("scheduler", "--port=0", "--scheduler-file", scheduler_file)
        while not (scheduler_file.exists() and scheduler_file.read_text("utf-8").endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.1)
        address = json.loads(scheduler_file.read_text("utf-8"))["address"]
        options = ["--nthreads=1", "--no-nanny", "--local-directory", tmp_path]
        client = processes.enter_context(distributed.Client(address, set_as_default=False))

        def add_two_workers():
            expected_count = len(client.nthreads()) + 2
            workers = [launch_dask("worker", address, *options) for _ in range(2)]
            client.wait_for_workers(expected_count, timeout=120)
            return workers

        yield address, add_two_workers


def test_cluster_matches_local_run_after_worker_loss(cluster, prices, empty_cache):
    address, add_two_workers = cluster
    workers = add_two_workers()
    predictors = ["birnn-msoa", f"{ROOT / 'examples' / 'my_model.py'}:Neighbours"]
    settings = MINIMAL_BUDGET | {
        "data": prices,
        "predictor": predictors,
        "strategy": "top-k",
        "generations": 10,
        "refit_every": 30,
    }
    local = morrow.backtest(**settings, jobs=1, no_cache=True)
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(morrow.backtest, **settings, cluster=address)
        while len(list(empty_cache.glob("*.npz"))) < 3 and not future.done():
            time.sleep(0.01)
        assert not future.done()
        workers[0].kill()
        interrupted = future.result(timeout=200)
    for table in ("forecasts", "trials", "trades", "equity"):
        assert getattr(interrupted, table).equals(getattr(local, table)), table


def test_shared_value_is_resent_after_all_replicas_are_lost(cluster, tmp_path):
    def scale_item(factor, item):
        while item >= 2 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return factor * item

    address, add_two_workers = cluster
    initial_workers = add_two_workers()
    with WorkerPool(cluster=address) as pool:
        results = pool.map_unordered(scale_item, 10, range(8))
        first = next(results)
        add_two_workers()
        for worker in initial_workers:
            worker.kill()
        (tmp_path / "go").touch()
        assert sorted([first, *results]) == [(item, 10 * item) for item in range(8)]

        with distributed.Client(address, set_as_default=False) as client:
            # Dask names a scattered value after its type.
            scattered_keys = {key for key in client.who_has() if key.startswith("_OpaquePayload")}
            assert scattered_keys
            pool.release_shared()
            deadline = time.monotonic() + 60
            while scattered_keys & client.who_has().keys():
                assert time.monotonic() < deadline
                time.sleep(0.05)


def test_last_worker_runs_tasks_and_missing_module_raises(cluster, tmp_path, monkeypatch):
    address, add_two_workers = cluster
    dead, alive = add_two_workers()
    dead.kill()
    dead.wait()
    (tmp_path / "only_here.py").write_text("def task(shared, item): return item", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    with WorkerPool(cluster=address) as pool:
        for _ in range(3):
            assert pool.map(lambda *_: os.getpid(), None, range(2)) == [alive.pid] * 2
        with pytest.raises(ResourceError, match="the same Morrow"):
            pool.map(__import__("only_here").task, None, range(2))
        with pytest.raises(FileNotFoundError):
            pool.map(lambda directory, name: (directory / name).read_bytes(), tmp_path, ["missing"])
