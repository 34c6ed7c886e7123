"""A market that does not fit in memory is rejected before training, with a size that would fit."""

import re

import pytest

import morrow
from datafeeds.common import memory as system_memory
from datafeeds.common.errors import ResourceError
from datafeeds.common.memory import read_cgroup_limits
from morrow.pipeline import memory
from morrow.pipeline.memory import RunSize
from morrow.runtime import pool
from tests.app.cli_runner import run_cli
from tests.markets import make_random_market, write_prices

MARKET = make_random_market(40, 300)
QUICK_SETTINGS = {"predictor": "ridge", "strategy": "top-k", "no_cache": True}


@pytest.fixture(scope="module")
def wide_prices(tmp_path_factory):
    return write_prices(MARKET, tmp_path_factory.mktemp("wide") / "prices")


@pytest.fixture
def set_memory_limit(monkeypatch):
    """Set the memory available for data, so that a small market can exceed it."""
    monkeypatch.setattr(memory, "_MAIN_PROCESS_BYTES", 0)
    return lambda size: monkeypatch.setattr(memory, "get_memory_limit", lambda: size)


def test_suggested_asset_count_fits_in_memory(wide_prices, set_memory_limit, trained):
    set_memory_limit(3e6)
    with pytest.raises(ResourceError, match="40 stocks on 300 dates") as error:
        morrow.backtest(data=wide_prices, **QUICK_SETTINGS)
    assert not trained
    asset_count = int(re.search(r"About (\d+) of the stocks", str(error.value))[1])
    assert morrow.backtest(data=wide_prices, tickers=MARKET.symbols[:asset_count], **QUICK_SETTINGS).verdict
    with pytest.raises(ResourceError):
        morrow.backtest(
            data=wide_prices, tickers=MARKET.symbols[: asset_count + asset_count // 4], **QUICK_SETTINGS
        )


def test_memory_estimate_excludes_unused_factors(wide_prices, set_memory_limit):
    set_memory_limit(4.5e6)
    with pytest.raises(ResourceError, match="--features paper"):
        morrow.walkforward(data=wide_prices, **QUICK_SETTINGS)
    assert morrow.walkforward(data=wide_prices, features="paper", **QUICK_SETTINGS).verdict
    assert morrow.walkforward(data=wide_prices, **QUICK_SETTINGS | {"predictor": "drift"}).verdict


def test_jobs_are_reduced_to_fit_memory(wide_prices, set_memory_limit, tmp_path, monkeypatch):
    set_memory_limit(0.5e9)
    requested_jobs, original_function = set(), pool._create_executor
    monkeypatch.setattr(
        pool, "_create_executor", lambda jobs: requested_jobs.add(jobs) or original_function(jobs)
    )
    result = run_cli("walkforward", "--predictor=ridge", "--jobs=4", "--data", wide_prices, "--out", tmp_path)
    assert (result.code, requested_jobs) == (0, {1})
    assert "Using --jobs 1, because 4 would need" in result.err


def test_oversized_price_files_are_rejected_during_loading(wide_prices, monkeypatch):
    monkeypatch.setattr(system_memory, "get_memory_limit", lambda: 1e5)
    with pytest.raises(ResourceError):
        morrow.walkforward(data=wide_prices, **QUICK_SETTINGS)


SIMULATED_DIMENSIONS = {
    "market_panel_count": 6,
    "model_count": 1,
    "horizon_count": 3,
    "dense_backtest_count": 3,
}


@pytest.mark.parametrize(
    ("asset_count", "jobs", "measured_gb"), [(200, 1, 0.79), (200, 2, 1.5), (2000, 1, 2.65), (2000, 2, 4.83)]
)
def test_memory_estimate_matches_measured_peaks(asset_count, jobs, measured_gb):
    size = RunSize(
        2520 * asset_count, 2520 * asset_count, 2520 * asset_count, 756 * asset_count, **SIMULATED_DIMENSIONS
    )
    assert measured_gb - 0.35 < size.estimate_peak_bytes(jobs) / 1e9 < 1.05 * measured_gb


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "2000\n"}, [2000]),
        ("0::/jobs/7", {"jobs/7/memory.max": "max\n", "jobs/memory.max": "3000\n"}, [3000]),
        ("5:cpu:/a\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "4000\n"}, [4000]),
        (None, {}, []),
    ],
    ids=["a container", "a batch job's parent", "version 1", "not Linux"],
)
def test_cgroup_memory_limits_are_detected(groups, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    assert list(read_cgroup_limits(tmp_path)) == expected
