"""The contract of every predictor. Each model in the registry is tested automatically."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from morrow.audit.perturbations import scramble_market
from predictors.budget import DataSize
from predictors.registry import ALL_PREDICTORS, ENSEMBLE, MODELS
from tests.markets import make_random_market, remove_bars
from tests.walk_forward import run_walk_forward
from tuners.registry import TUNERS

EXAMPLE = f"{Path(__file__).parents[2] / 'examples' / 'my_model.py'}:Neighbours"
TUNED = {name.rsplit("-", 1)[0]: name for name in ALL_PREDICTORS}
PREDICTORS = [*(TUNED.get(name, name) for name in MODELS), ENSEMBLE, EXAMPLE]
FAMILIES = ["birnn-msoa", "fastrnn-hoa", "gan-sho", "cgm-nas", "anfis-chhho"]
VARIANTS = [{"protocol": "paper"}, {"per_stock": True}, {"features": "common"}]
CASES = [pytest.param(name, (), id=name.rpartition(":")[2]) for name in PREDICTORS] + [
    pytest.param(name, tuple(options.items()), id=f"{name}-{next(iter(options))}")
    for name in FAMILIES
    for options in VARIANTS
]
START_INDEX, CUTOFF_INDEX, BAR_COUNT = 150, 172, 185
FOLD_OPTIONS = {"refit_every": 20}
parametrize_predictors = pytest.mark.parametrize("name", PREDICTORS, ids=lambda name: name.rpartition(":")[2])


@cache
def make_market():
    """Return a market whose first asset lists after the cutoff, and whose last has missing bars."""
    full_market = make_random_market(3, BAR_COUNT, seed=1, reversal=0.3)
    missing = np.zeros(full_market.close.shape, bool)
    missing[: CUTOFF_INDEX + 3, 0] = missing[[90, 91, 160, CUTOFF_INDEX + 1], 2] = True
    rate = np.random.default_rng(0).normal(size=(BAR_COUNT, 1)).cumsum(axis=0)
    return replace(
        remove_bars(full_market, missing), exog={"rate": np.broadcast_to(rate, full_market.close.shape)}
    )


class DecompositionCache:
    """Keeps only the EMD of each block of closes, keyed by its bytes, so that every model is trained anew."""

    entries = {}

    def load(self, key):
        return self.entries.get(key)

    def store(self, key, arrays):
        if key.startswith("emd/"):
            self.entries[key] = dict(arrays)


def compute_forecasts(market_data, name, options=(), **extra_options):
    """Return forecasts with shape (bars, assets, 1 + horizons)."""
    forecasts = run_walk_forward(
        market_data, name, START_INDEX, DecompositionCache(), **FOLD_OPTIONS, **dict(options), **extra_options
    ).forecasts
    return np.stack([forecasts.returns, *forecasts.tradable.values()], axis=2)


def recompute_forecasts(*arguments, **options):
    """Return `compute_forecasts` without the permutation importance, which must not affect a forecast."""
    with patch("morrow.pipeline.walk_forward.tasks.compute_permutation_importance", lambda *_: {}):
        return compute_forecasts(*arguments, **options)


@cache
def get_baseline_forecasts(name, options=()):
    return compute_forecasts(make_market(), name, options)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_scrambling_future_data_changes_only_later_forecasts(name, options):
    before, after = (
        get_baseline_forecasts(name, options),
        recompute_forecasts(scramble_market(make_market(), CUTOFF_INDEX), name, options),
    )
    np.testing.assert_array_equal(before[: CUTOFF_INDEX + 1], after[: CUTOFF_INDEX + 1])
    assert np.isfinite(before[START_INDEX:, 1]).all()
    if name not in ("naive", "drift"):
        assert (before[CUTOFF_INDEX + 1 :, 1] != after[CUTOFF_INDEX + 1 :, 1]).any()


@pytest.mark.parametrize(("name", "options"), CASES)
def test_truncating_future_data_preserves_forecasts(name, options):
    """This also tests that the same seed gives the same result."""
    truncated = make_market().truncate_at(CUTOFF_INDEX).select_symbols(make_market().symbols[1:])
    np.testing.assert_array_equal(
        get_baseline_forecasts(name, options)[: CUTOFF_INDEX + 1, 1:],
        recompute_forecasts(truncated, name, options),
    )


@cache
def make_changing_universe():
    """Return 30 assets in 3 sectors, with listings, suspensions and membership changes around the cutoff."""
    full_market, rng = make_random_market(30, BAR_COUNT, seed=2, reversal=0.3), np.random.default_rng(0)
    bar_indices = np.arange(BAR_COUNT)[:, None]
    listed = bar_indices >= np.r_[CUTOFF_INDEX + 2, CUTOFF_INDEX + 5, 40, 100, [0] * 26]
    member = (bar_indices < rng.integers(100, 600, 30)) & (bar_indices >= rng.integers(-600, BAR_COUNT, 30))
    sectors = {symbol: f"sector {asset_index % 3}" for asset_index, symbol in enumerate(full_market.symbols)}
    exog = {"yield": rng.normal(size=full_market.close.shape).cumsum(axis=0)}
    halted = rng.random(full_market.close.shape) < 0.02
    return replace(remove_bars(full_market, ~listed | halted), member=member, sectors=sectors, exog=exog)


@cache
def make_altered_universes():
    """Return the changing universe with a scrambled future, and without one. Each caches its factors."""
    full_market = make_changing_universe()
    is_future = np.arange(BAR_COUNT)[:, None] > CUTOFF_INDEX
    return (
        replace(scramble_market(full_market, CUTOFF_INDEX), member=full_market.member ^ is_future),
        full_market.truncate_at(CUTOFF_INDEX).select_symbols(full_market.symbols[2:]),
    )


@pytest.mark.parametrize("name", [*FAMILIES, "ridge", "gbm", ENSEMBLE])
def test_changing_universe_has_no_look_ahead(name, monkeypatch):
    monkeypatch.setattr(DataSize, "max_factor_count", 1000)
    full_market, options = make_changing_universe(), {"members": "ridge,fastrnn"} if name == ENSEMBLE else {}
    before = compute_forecasts(full_market, name, options)[: CUTOFF_INDEX + 1]
    assert np.isfinite(before[START_INDEX:]).all(axis=2).sum(axis=1).min() >= 15
    scrambled, truncated = make_altered_universes()
    np.testing.assert_array_equal(before, recompute_forecasts(scrambled, name, options)[: CUTOFF_INDEX + 1])
    np.testing.assert_array_equal(before[:, 2:], recompute_forecasts(truncated, name, options))


def test_factor_stage_and_monthly_updates_have_no_look_ahead(monkeypatch):
    monkeypatch.setattr(DataSize, "is_broad", True)
    monkeypatch.setattr("morrow.pipeline.folds.UPDATE_INTERVAL_BARS", 2)
    monkeypatch.setitem(FOLD_OPTIONS, "retune_every", 20)
    test_changing_universe_has_no_look_ahead("birnn-msoa", monkeypatch)


@parametrize_predictors
def test_forecasts_are_invariant_to_price_level(name):
    prices = ("open", "high", "low", "close", "raw_close")
    rescaled = replace(make_market(), **{field: getattr(make_market(), field) * 731.7 for field in prices})
    np.testing.assert_allclose(
        recompute_forecasts(rescaled, name), get_baseline_forecasts(name), rtol=1e-6, atol=1e-12
    )


def flatten_prices(market_data):
    return replace(
        market_data, **dict.fromkeys(("open", "high", "low", "close"), np.full(market_data.close.shape, 50.0))
    )


def set_zero_volume(market_data):
    return replace(market_data, volume=np.zeros(market_data.close.shape))


def keep_close_only(market_data):
    return replace(
        market_data,
        **dict.fromkeys(("open", "high", "low", "volume"), np.full(market_data.close.shape, np.nan)),
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("degrade", [flatten_prices, set_zero_volume, keep_close_only])
@parametrize_predictors
def test_forecasts_are_finite_on_degenerate_data(name, degrade):
    returns = compute_forecasts(degrade(make_random_market(1, START_INDEX + 5)), name)[START_INDEX:]
    assert np.abs(returns).max() < (1e-4 if degrade is flatten_prices else 0.1)


@pytest.mark.parametrize("name", FAMILIES)
def test_paper_protocol_is_finite_on_constant_prices(name):
    market = flatten_prices(make_random_market(1, START_INDEX + 5))
    assert np.isfinite(compute_forecasts(market, name, protocol="paper")[START_INDEX:]).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_seed_changes_forecasts(name):
    assert (
        recompute_forecasts(make_market(), name, seed=1)[START_INDEX:, 1]
        != get_baseline_forecasts(name)[START_INDEX:, 1]
    ).any()


TUNABLE = [name for name in MODELS if name not in ("naive", "imf-cgm", "tf-imf-cgm")]


@pytest.mark.parametrize(("model", "tuner"), [*zip(TUNABLE, [*TUNERS] * 2, strict=False)])
def test_model_accepts_tuner(model, tuner):
    trials = run_walk_forward(make_random_market(1, START_INDEX + 5), f"{model}-{tuner}", START_INDEX).trials
    assert trials["chosen"].sum() == 1
    assert len(trials) >= 2
    assert np.isfinite(trials["validation_score"]).all()
