"""Information coefficients, quantile returns and alpha tests of the tradable forecasts."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from datafeeds.cross_section import MIN_CROSS_SECTION_SIZE, CrossSection
from datafeeds.forecasts import Forecasts
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.styles import StyleModel
from morrow.metrics.accuracy import compute_correlation
from morrow.metrics.alpha import (
    AlphaEvaluation,
    run_selection_tests,
    run_timing_tests,
    subtract_expanding_mean,
)
from morrow.metrics.frames import concatenate_tables, prepend_labels
from morrow.metrics.inference import adjust_holm, run_mean_test
from morrow.metrics.seeds import NO_REPEATS, Repeats, average_by_date, list_seed_names
from predictors.registry import NAIVE

QUANTILE_COUNT = 5
_SIGNAL_COLUMNS = [
    *("predictor", "horizon", "ic", "rank_ic", "icir", "t", "p_value", "p_skill", "dates", "across"),
    *("neutral_ic", "alpha_t", "timing_t", "raw_t", "p_raw", "style_share"),
    *("p_skill_uncorrected", "p_raw_uncorrected"),
]


class SignalEvaluation:
    """One predictor's forecasts at one horizon, with the returns that followed."""

    def __init__(
        self, forecasts: Forecasts, horizon: int, returns: np.ndarray, conditions: TradingConditions
    ) -> None:
        self.predictor, self.horizon = forecasts.predictor, horizon
        self._conditions, self._returns = conditions, returns
        self._forecasts = np.where(
            conditions.market.member & np.isfinite(returns), forecasts.tradable_or_next_close[horizon], np.nan
        )
        scored = np.isfinite(self._forecasts)
        counts = scored.sum(axis=1)
        self.across_stocks = counts.any() and np.median(counts[counts > 0]) >= MIN_CROSS_SECTION_SIZE
        self._cells = CrossSection(
            scored & (counts >= (MIN_CROSS_SECTION_SIZE if self.across_stocks else 1))[:, None]
        )

    def summarize(self, styles: StyleModel, spreads: np.ndarray) -> tuple[dict, pd.DataFrame]:
        """Return the figures for `signal.csv`, and the series to test, by bar index.

        The series are net of `styles` and of bounce in `spreads`.
        With few stocks, `ic` and `rank_ic` are computed through time, and `t` tests their timing.
        """
        if self.across_stocks:
            ic, rank_ic = (self.by_date[name].mean() for name in ("ic", "rank_ic"))
            daily = self.by_date["rank_ic"]
        else:
            ic, rank_ic = (self._compute_time_series_ic(ranked) for ranked in (False, True))
            products = (
                subtract_expanding_mean(self._forecasts) * self._returns / self._conditions.volatility**2
            )
            daily = pd.DataFrame(products).sum(axis=1, min_count=1).dropna()
        alpha = AlphaEvaluation(styles, self._forecasts, self._returns, self.horizon, spreads)
        selection_payoffs, style_figures = alpha.compute_selection_payoffs()
        figures = {
            "predictor": self.predictor,
            "horizon": self.horizon,
            "ic": ic,
            "rank_ic": rank_ic,
            "icir": daily.mean() / daily.std() if daily.std() > 0 else np.nan,
            "dates": len(daily),
            "across": "stocks" if self.across_stocks else "time",
        }
        series = selection_payoffs.join(alpha.compute_timing_payoffs()).assign(daily=daily)
        return figures | style_figures, series

    @cached_property
    def by_date(self) -> pd.DataFrame:
        """The cross-sectional IC and rank IC of each date; empty unless `across_stocks`."""
        if not self.across_stocks:
            return pd.DataFrame()
        ic = self._cells.compute_correlations(
            self._cells.take_cells(self._forecasts), self._cells.take_cells(self._returns)
        )
        table = pd.DataFrame(
            {
                "date": self._conditions.market.dates,
                "ic": ic,
                "rank_ic": self._compute_rank_ics(self._returns),
            }
        )
        return self._add_labels(table.dropna())

    def compute_quantile_returns(self) -> pd.DataFrame:
        """Return each quintile's mean return above its date's mean. The first has the lowest forecasts."""
        if self.by_date.empty:
            return pd.DataFrame()
        cells = self._cells
        excess, quantiles = (
            cells.subtract_means(np.expm1(cells.take_cells(self._returns))),
            ((self._ranks + 0.5) * QUANTILE_COUNT).astype(int),
        )
        means = {
            quantile + 1: cells.compute_means(np.where(quantiles == quantile, excess, np.nan))
            for quantile in range(QUANTILE_COUNT)
        }
        table = pd.DataFrame(means).mean().rename_axis("quantile").reset_index(name="mean_return")
        return self._add_labels(table)

    @cached_property
    def _ranks(self) -> np.ndarray:
        return self._cells.compute_ranks(self._cells.take_cells(self._forecasts))

    def _compute_rank_ics(self, returns: np.ndarray) -> np.ndarray:
        return self._cells.compute_correlations(
            self._ranks, self._cells.compute_ranks(self._cells.take_cells(returns))
        )

    def _compute_time_series_ic(self, ranked: bool) -> float:
        """Return the mean of each asset's correlation of forecasts with returns, Spearman's if `ranked`."""
        frames = (
            pd.DataFrame(np.where(self._cells.mask, panel, np.nan))
            for panel in (self._forecasts, self._returns)
        )
        forecasts, returns = ((frame.rank() if ranked else frame).to_numpy().T for frame in frames)
        return pd.Series(map(compute_correlation, forecasts, returns, strict=True)).mean()

    def _add_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        return prepend_labels(table, predictor=self.predictor, horizon=self.horizon)


def _run_signal_tests(series: pd.DataFrame, horizon: int) -> dict[str, float]:
    """Return the uncorrected tests of `signal.csv` on `series`, from `SignalEvaluation.summarize`."""
    t, p_value = run_mean_test(series["daily"].dropna().to_numpy(float), horizon)
    selection, (timing_t, p_timing) = run_selection_tests(series, horizon), run_timing_tests(series, horizon)
    return selection | {
        "t": t,
        "p_value": p_value,
        "p_skill_uncorrected": np.fmin(*adjust_holm(np.array([selection["p_alpha"], p_timing]))),
        "timing_t": timing_t,
        "p_raw_uncorrected": 2 * selection["p_raw"],
    }


def build_signal_tables(
    predictors: Sequence[Forecasts], styles: StyleModel, spreads: np.ndarray, repeats: Repeats = NO_REPEATS
) -> dict[str, pd.DataFrame]:
    """Return the tables `signal`, `signal_by_date` and `quantiles` for `predictors`.

    Skill is net of `styles` and of bounce in the full `spreads`. The naive forecast has no rows. The
    tests in a predictor's row pool its `repeats`.
    """
    rows, series, by_date, quantiles, conditions = {}, {}, [], [], styles.conditions
    for forecasts in (candidate for candidate in predictors if candidate.predictor != NAIVE):
        for horizon in forecasts.tradable_or_next_close:
            signal = SignalEvaluation(
                forecasts, horizon, conditions.compute_tradable_returns(horizon), conditions
            )
            key = forecasts.predictor, horizon
            rows[key], series[key] = signal.summarize(styles, spreads)
            by_date.append(signal.by_date)
            quantiles.append(signal.compute_quantile_returns())
    for (predictor, horizon), row in rows.items():
        pooled = average_by_date([series[name, horizon] for name in list_seed_names(predictor, repeats)])
        row |= _run_signal_tests(pooled, horizon)
    return {
        "signal": pd.DataFrame(list(rows.values()), columns=_SIGNAL_COLUMNS) if rows else pd.DataFrame(),
        "signal_by_date": concatenate_tables(by_date),
        "quantiles": concatenate_tables(quantiles),
    }
