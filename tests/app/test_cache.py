"""The cache saves work and never changes a result."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

import morrow
from morrow.pipeline.walk_forward import predict as predict_module
from morrow.pipeline.walk_forward.tasks import FeatureSelectionTask, TrainingTask
from morrow.runtime.cache import DiskCache
from tests.app.cli_runner import MODEL_SOURCE_PREFIX, ROOT, TINY_OPTIONS, run_cli
from tests.markets import make_random_market, remove_bars
from tests.walk_forward import MINIMAL_BUDGET as TINY_SETTINGS
from tests.walk_forward import run_walk_forward

pytestmark = pytest.mark.usefixtures("empty_cache")


def forecast_with_cache(market, **options):
    return run_walk_forward(
        market, "fastrnn-sho", 180, DiskCache(1), **{"refit_every": 30} | options
    ).forecasts.returns


def test_rerun_with_different_costs_skips_training(prices, trained):
    settings = {
        "data": prices,
        "predictor": "birnn-msoa,ridge",
        "strategy": "top-k",
        "jobs": 1,
        **TINY_SETTINGS,
    }
    first = morrow.backtest(**settings)
    assert trained
    trained.clear()
    second = morrow.backtest(**settings, commission_bps=20)
    assert not trained
    assert first.forecasts.equals(second.forecasts)
    assert first.trials.equals(second.trials)
    assert first.summary["model_settings"] == second.summary["model_settings"]
    assert not first.equity.equals(second.equity)


def test_appended_bars_and_listings_reuse_earlier_folds(market, trained):
    market = remove_bars(market, np.arange(len(market))[:, None] < [230, 0, 0, 0, 0])
    forecast_with_cache(market.truncate_at(225).select_symbols(market.symbols[1:]))
    trained.clear()
    extended = forecast_with_cache(market)
    assert set(trained) == {2}
    np.testing.assert_array_equal(
        extended, run_walk_forward(market, "fastrnn-sho", 180, refit_every=30).forecasts.returns
    )


@pytest.mark.parametrize(
    ("refit", "retune"), [(30, 90), (30, 60), (90, 90)], ids=["refit", "search", "first"]
)
def test_extended_fold_reuses_models_and_matches_uncached_run(refit, retune, trained, monkeypatch):
    market = make_random_market(12, 250, reversal=0.4)
    options = {"refit_every": refit, "retune_every": retune}
    uncached = run_walk_forward(market, "fastrnn-sho", 180, **options)
    run_walk_forward(market.truncate_at(len(market) - 2), "fastrnn-sho", 180, DiskCache(1), **options)
    trained.clear()
    monkeypatch.delattr(FeatureSelectionTask, "run")  # Feature selection must not run again either.
    extended = run_walk_forward(market, "fastrnn-sho", 180, DiskCache(1), **options)
    assert not trained
    np.testing.assert_equal(vars(extended.forecasts), vars(uncached.forecasts))
    np.testing.assert_equal(extended.saved_model, uncached.saved_model)
    assert extended.trials.equals(uncached.trials)
    assert (extended.importance, extended.selections) == (uncached.importance, uncached.selections)


@pytest.mark.parametrize("change", ["price", "seed", "setting", "code"])
def test_relevant_change_invalidates_cache(change, market, trained, monkeypatch):
    forecast_with_cache(market)
    trained.clear()
    if change == "code":
        monkeypatch.setattr(predict_module, "hash_forecasting_code", lambda: "edited")
    if change == "price":
        market = replace(market, high=np.where(np.arange(len(market))[:, None] == 100, 1.01, 1) * market.high)
    forecast_with_cache(market, **{"seed": {"seed": 1}, "setting": {"epochs": 3}}.get(change, {}))
    assert set(trained) == {0, 1, 2}


def test_plugin_edit_invalidates_cache(market, tmp_path):
    source = MODEL_SOURCE_PREFIX + "return "
    for value in (1, 2):
        (tmp_path / "mine.py").write_text(f"{source}{value} / samples.scale", encoding="utf-8")
        predicted = run_walk_forward(
            market, f"{tmp_path / 'mine.py'}:Mine", 180, DiskCache(1)
        ).forecasts.returns
        np.testing.assert_allclose(predicted[180:], value)


def test_corrupt_entries_are_recomputed(market, empty_cache):
    expected, rng = forecast_with_cache(market), np.random.default_rng(0)
    for number, path in enumerate(sorted(empty_cache.iterdir())):
        content = bytearray(path.read_bytes())
        for offset in rng.integers(len(content), size=20):
            content[offset] ^= 0xFF
        path.write_bytes([content, content[: len(content) // 2], b""][number % 3])
    np.testing.assert_array_equal(forecast_with_cache(market), expected)


def test_full_disk_does_not_change_results(market, empty_cache, monkeypatch):
    def fill_disk(file, *_, **__):
        file.write(b"half an array")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill_disk)
        on_full_disk = forecast_with_cache(market)
    assert list(empty_cache.iterdir()) == []
    np.testing.assert_array_equal(on_full_disk, forecast_with_cache(market))


def test_unwritable_cache_warns_once(prices, tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("MORROW_CACHE_DIR", str(tmp_path / "a file" / "cache"))
    result = run_cli(
        "walkforward", "--predictor=ridge", "--jobs=1", "--data", prices, "--out", tmp_path / "run"
    )
    assert (result.code, result.err.count("Cannot write the cache")) == (0, 1)


def test_eviction_is_lru_and_clear_keeps_unrelated_files(empty_cache):
    cache, block = DiskCache(limit_gb=0.001), {"block": np.zeros(20_000)}
    for number in range(12):
        cache.store(f"entry {number}", block)
        for path in empty_cache.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert cache.load("entry 0")
    assert 0 < cache.measure_size() <= 1e6
    assert (cache.load("entry 1"), bool(cache.load("entry 11"))) == (None, True)
    (empty_cache / "thesis.npz").write_text("unrelated", encoding="utf-8")
    assert run_cli("cache", "--clear").code == 0
    assert [path.name for path in empty_cache.iterdir()] == ["thesis.npz"]


def test_network_search_resumes_from_finished_tasks(market, trained, monkeypatch):
    def forecast_networks(cache):
        return run_walk_forward(market, "birnn-msoa", 180, cache, generations=8, refit_every=30)

    def interrupt_third_task(task, table):
        if len(trained) == 2:
            raise KeyboardInterrupt
        return run_task(task, table)

    expected, task_count, run_task = forecast_networks(None), len(trained), TrainingTask.run
    trained.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingTask, "run", interrupt_third_task)
        forecast_networks(DiskCache(1))
    resumed = forecast_networks(DiskCache(1))
    assert len(trained) == task_count
    np.testing.assert_equal(vars(resumed.forecasts), vars(expected.forecasts))


def start_walk_forward(prices, output_directory, job_count):
    """Start a run of many short searches, whose processes need not import PyTorch."""
    options = [
        *TINY_OPTIONS,
        "--predictor=ridge-pso",
        "--refit-every=10",
        "--retune-every=10",
        f"--jobs={job_count}",
        "--data",
        prices,
        "--out",
        output_directory,
    ]
    return psutil.Popen(
        [sys.executable, "run_walkforward.py", *options],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
    )


def send_sigint(run):
    """Send SIGINT to `run` and its workers, as a terminal does, and check how it exits."""
    for process in (run, *run.children()):
        process.send_signal(signal.SIGINT)
    assert run.wait(timeout=60) == 130
    stderr = run.stderr.read().decode()
    assert "the same command to resume" in stderr and "Traceback" not in stderr


@pytest.mark.parametrize("stop", [psutil.Popen.kill, send_sigint], ids=["kill", "ctrl-c"])
def test_interrupted_run_resumes_and_concurrent_runs_share_cache(stop, prices, empty_cache, tmp_path):
    settings = TINY_SETTINGS | {
        "data": prices,
        "predictor": "ridge-pso",
        "refit_every": 10,
        "retune_every": 10,
    }
    expected = morrow.walkforward(**settings, no_cache=True)
    killed = start_walk_forward(prices, tmp_path / "run", job_count=2)
    while len(list(empty_cache.glob("*.npz"))) < 4 and killed.poll() is None:
        time.sleep(0.01)
    workers = killed.children()
    assert len(workers) >= 2
    stop(killed)
    killed.wait()
    assert not psutil.wait_procs(workers, timeout=30)[1], "workers outlived the run"
    assert not (tmp_path / "run" / "summary.json").exists()
    inodes = {path: path.stat().st_ino for path in empty_cache.glob("*.npz")}

    run_names = ("run", "twin") if stop is psutil.Popen.kill else ()
    for run in [start_walk_forward(prices, tmp_path / name, job_count=1) for name in run_names]:
        assert run.wait() == 0, run.stderr.read()
    for resumed in [morrow.load_run(tmp_path / name) for name in run_names] or [
        morrow.walkforward(**settings)
    ]:
        np.testing.assert_array_equal(
            resumed.forecasts["forecast_return"],
            expected.forecasts["forecast_return"],
        )
    assert {path: path.stat().st_ino for path in inodes} == inodes, "finished work was done again"
