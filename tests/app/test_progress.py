"""The remaining-time estimate, with a fake clock that only training advances."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import morrow
from morrow.runtime import progress
from predictors.model import Model
from tests.markets import make_random_market, write_prices

SECONDS_PER_FIT = {"Drift": 2, "RidgeRegression": 30, "Naive": 0}


def test_remaining_time_is_estimated_per_predictor(tmp_path, monkeypatch, capsys):
    clock, train = SimpleNamespace(now=0), Model.train

    def train_and_advance_clock(model, jobs, train_samples):
        is_dry_run = not jobs[0].sample_count
        clock.now += 0 if is_dry_run else SECONDS_PER_FIT[type(model).__name__]
        return train(model, jobs, train_samples)

    monkeypatch.setattr(Model, "train", train_and_advance_clock)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    prices = write_prices(make_random_market(3, 400), tmp_path / "prices")
    morrow.walkforward(data=prices, predictor="drift,ridge", refit_every=30, jobs=1, no_cache=True)
    lines = re.findall(r"Training (.*): (\d+)%, about (\d+) s left", capsys.readouterr().err)
    first_estimates = {
        title: (int(percent), int(remaining_seconds)) for title, percent, remaining_seconds in reversed(lines)
    }
    # There are four folds, in each of which drift fits three stocks, and ridge fits one model.
    assert first_estimates == {"drift (1 of 2)": (33, 8 * 2), "ridge (2 of 2)": (50, 2 * 30)}


def test_search_that_spends_its_whole_budget_stays_below_100_percent(tmp_path, monkeypatch):
    fractions = []
    monkeypatch.setattr(progress.StageTracker, "complete_work", lambda _, work: fractions.append(work))
    prices = write_prices(make_random_market(3, 400), tmp_path / "prices")
    morrow.walkforward(data=prices, predictor="ridge-nas", population=4, generations=3, jobs=1, no_cache=True)
    # The last two fits are the tuned model's final one, and the naive forecast's.
    assert len(fractions) > 10
    assert np.cumsum(fractions)[-3:] == pytest.approx([1 - fractions[-2], 1, 2])
    assert fractions[-2] > 0.01
