"""Results do not depend on threads, and no library starts threads or a GPU context of its own."""

import os
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pytest
import torch

from morrow.runtime.context import open_runtime
from morrow.settings import Settings
from portfolio.solvers.conic import solve_conic
from predictors.adapters.dispatch import to_model_class
from predictors.model import TrainingJob
from predictors.models.gbm import BoostedTrees
from predictors.settings import ModelSettings
from tests.app.cli_runner import run_python
from tests.markets import make_random_market
from tests.portfolio.problems import build_random_problem
from tests.walk_forward import run_walk_forward


def test_concurrent_conic_solves_equal_serial_solves():
    def solve_problem(seed):
        return solve_conic(build_random_problem(seed, 12), np.zeros(12), np.full(12, 0.3))

    expected = list(map(solve_problem, range(40)))
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(list(threads.map(solve_problem, range(40))), expected)


def draw_from_global_generator(_, seed):
    np.random.seed(seed)  # noqa: NPY002
    time.sleep(0.02)
    return np.random.random()  # noqa: NPY002


def test_threaded_dask_worker_isolates_global_seeds(capsys):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False, "protocol": "tcp"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=4, **options) as cluster,
        open_runtime(Settings(cluster=cluster.scheduler_address)) as runtime,
    ):
        values = runtime.pool.map(draw_from_global_generator, None, range(8))
    assert values == [np.random.RandomState(seed).random() for seed in range(8)]
    assert "3 of the cluster's threads" in capsys.readouterr().err


class SlowlyInitializedModule(torch.nn.Module):
    def __init__(self, n_inputs, n_outputs):
        super().__init__()
        time.sleep(0.01)
        self.layer = torch.nn.Linear(n_inputs, n_outputs)

    def forward(self, x):
        return self.layer(x[:, -1])


def test_module_weights_do_not_depend_on_other_threads():
    model = to_model_class("Slow", SlowlyInitializedModule)(ModelSettings())

    def create_weights(seed):
        return model.create_cold_weights(TrainingJob(None, model.fixed, seed, 0), 3, 0)["layer.weight"]

    expected = list(map(create_weights, range(6)))
    with ThreadPoolExecutor(3) as threads:
        np.testing.assert_array_equal(list(threads.map(create_weights, range(6))), expected)


def test_cpu_training_does_not_touch_cuda_generators(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in ("get_rng_state", "manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: pytest.fail("CUDA was used."))
    run_walk_forward(make_random_market(2, 170), f"{__file__}:SlowlyInitializedModule", 160, epochs=1)


def test_macos_limits_openmp_and_estimator_threads(monkeypatch):
    model = to_model_class("trees", lightgbm.LGBMRegressor(n_jobs=-1))(ModelSettings())
    assert model._create_configured_estimator(model.fixed, 0).n_jobs == (
        1 if sys.platform == "darwin" else -1
    )
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert model._create_configured_estimator(model.fixed, 0).n_jobs == 1
    with open_runtime(Settings(no_cache=True, jobs=1)):
        assert os.environ["OMP_NUM_THREADS"] == "1"


def test_gbm_depth_is_not_limited_by_leaf_count_and_state_needs_no_openmp(monkeypatch):
    states, original_fit = [], BoostedTrees.fit
    monkeypatch.setattr(BoostedTrees, "fit", lambda *args: states.append(original_fit(*args)) or states[-1])
    options = {"set": "max_depth=9,min_samples_leaf=2", "horizons": 1}
    run_walk_forward(make_random_market(4, 320, reversal=0.4), "gbm", 310, **options)
    trees = lightgbm.Booster(model_str=states[0][0]).dump_model()["tree_info"]
    assert max(tree["num_leaves"] for tree in trees) > 31
    assert b"lightgbm.basic" not in pickle.dumps(states[0])


def test_risk_model_loads_no_blas_library_that_a_thread_limit_would_miss():
    script = """
import numpy as np
from threadpoolctl import threadpool_info
from portfolio.risk import estimate_risk

library_count = len(threadpool_info())
estimate_risk(np.random.default_rng(0).normal(size=(60, 40)), "factor", 1e-4)
assert len(threadpool_info()) == library_count
"""
    result = run_python("-c", script)
    assert result.code == 0, result.err
