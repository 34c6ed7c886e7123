"""The Costs section: transaction costs, borrow fees, break-even costs, cost curves and capacity."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from morrow.formatting import format_number, format_rounded_amount
from morrow.metrics.capacity import MAX_PERFORMANCE_LOSS
from morrow.metrics.performance import MAX_BREAK_EVEN_BPS
from morrow.report.blocks import ACCOUNT_COLUMN, ChartBlock, SectionItem, TableBlock, TableColumn
from morrow.report.equity_curves import build_curves_by_strategy
from morrow.report.figures import build_axis, build_figure, build_line_trace, build_reference_line
from morrow.report.labels import get_predictor_colour, label_account_rows
from morrow.results.tables import EQUAL_WEIGHT_KEY, BacktestKey, Results, uses_forecasts

COST_GRID_BPS = np.arange(31.0)


class RepricedAccount:
    """An account whose actual transaction costs are replaced by a flat rate. Borrow fees stay."""

    def __init__(self, balances: pd.DataFrame) -> None:
        """Read `balances`, one account's rows of `equity.csv`. Before format 3 they have no `borrowing`."""
        equity, costs, traded = (balances[name].to_numpy(float) for name in ("equity", "costs", "traded"))
        costs = costs - np.asarray(balances.get("borrowing", 0.0))
        self.is_ruined = bool((equity <= 0).any())
        previous_equity = np.where(equity[:-1] > 0, equity[:-1], np.nan)
        self._gross_growth, self._turnover = (
            (equity + costs)[1:] / previous_equity,
            traded[1:] / previous_equity,
        )

    def compute_growth_factor(self, cost_bps: float) -> float:
        """Return final equity over initial equity at a one-way cost of `cost_bps` basis points.

        The result is NaN for a ruined account, whose trades after the ruin are unknown.
        """
        return (
            np.nan
            if self.is_ruined
            else np.maximum(self._gross_growth - self._turnover * cost_bps / 1e4, 0).prod()
        )

    def find_break_even_cost(self, baseline: RepricedAccount | None = None) -> float:
        """Return the one-way cost, in basis points, at which the account's profit is zero.

        With `baseline`, return the cost at which both accounts end with equal equity. The result is 0
        if the account is not ahead at zero cost, infinite above the search range, and NaN after ruin.
        """

        def compute_excess_growth(cost_bps: float) -> float:
            return self.compute_growth_factor(cost_bps) - (
                baseline.compute_growth_factor(cost_bps) if baseline else 1.0
            )

        if not compute_excess_growth(0) > 0:
            return np.nan if np.isnan(compute_excess_growth(0)) else 0.0
        return (
            np.inf
            if compute_excess_growth(MAX_BREAK_EVEN_BPS) > 0
            else brentq(compute_excess_growth, 0, MAX_BREAK_EVEN_BPS)
        )


def build_costs_section(run: Results) -> Iterator[SectionItem]:
    """Yield the cost sensitivity charts, the break-even table and the capacity curves of `run`."""
    balances = run.equity.groupby(["predictor", "strategy"])
    accounts = {pair: RepricedAccount(balances.get_group(pair)) for pair in run.backtest_keys}
    yield from _build_sensitivity_charts(run, accounts)
    table = label_account_rows(run, run.performance)
    pairs = list(zip(table["predictor"], table["strategy"], strict=True))
    table["paid"] = balances["costs"].sum()[pairs].to_numpy()
    if not table.get("borrowing_per_year", pd.Series()).any():
        table = table.drop(columns="borrowing_per_year", errors="ignore")
    table["to_start"] = [accounts[pair].find_break_even_cost() for pair in pairs]
    table["to_equal"] = [
        accounts[pair].find_break_even_cost(accounts[EQUAL_WEIGHT_KEY]) if uses_forecasts(pair) else np.nan
        for pair in pairs
    ]
    yield TableBlock(
        "Costs and break-even",
        "The four columns after turnover give the cost of each purchase or sale, in basis points, at which "
        "the account breaks even. A 0 means that it falls short even when trading is free. The profit, "
        "which includes interest, is gone when the account ends where it began. The Sharpe ratio is zero "
        "when the mean return equals the risk-free rate. Volatility lowers the first of those costs, and a "
        "positive risk-free rate lowers the second. Turnover is purchases plus sales, as a multiple of the "
        "account's value.",
        table,
        [
            ACCOUNT_COLUMN,
            TableColumn("paid", "Paid in all", ",.0f"),
            TableColumn("cost_per_year", "Paid a year", ".2%"),
            TableColumn("borrowing_per_year", "Of which borrowing", ".2%"),
            TableColumn("turnover", "Turnover a year", ",.1f"),
            TableColumn("to_start", "Profit is gone at", _format_break_even_cost),
            TableColumn("to_equal", "Ends level with equal weights at", _format_break_even_cost),
            TableColumn("break_even_bps", "Sharpe is zero at", _format_break_even_cost),
            TableColumn(
                "break_even_vs_equal_bps", "Sharpe is that of equal weights at", _format_break_even_cost
            ),
            TableColumn("capacity", "Capacity", _format_capacity),
        ],
    )
    yield from _build_capacity_charts(run)


def _build_capacity_charts(run: Results) -> Iterator[ChartBlock]:
    """Yield charts of the annual return and the Sharpe ratio of the accounts of `run` against their size."""
    curves = label_account_rows(run, run.capacity).set_index("cash").groupby("label", sort=False)
    charts = {
        "annual_return": (
            "Capacity: annual return by account size",
            "The same positions in accounts of other sizes, with market impact and volume caps. The dotted "
            f"line is the capacity, by which at most {MAX_PERFORMANCE_LOSS:.0%} of a small account's return "
            "over cash is lost. An account that did not beat cash has no curve.",
            build_axis("Return a year", ".1~%", hoverformat=".2%"),
        ),
        "sharpe": (
            "Capacity: Sharpe ratio by account size",
            "A Markowitz strategy would really trade less in a larger account, so run it again with --cash "
            "and --impact 1 for an exact answer.",
            build_axis("Sharpe ratio", hoverformat=".2f"),
        ),
    }
    results = run.results
    for column, (title, note, yaxis) in charts.items():
        views = {}
        for label, rows in curves:
            predictor, strategy = rows.iloc[0][["predictor", "strategy"]]
            capacity = results["capacity"][predictor, strategy]
            views[str(label)] = build_figure(
                [
                    build_line_trace(
                        str(label), rows[column], get_predictor_colour(run, predictor), mode="lines+markers"
                    )
                ],
                build_axis("Starting cash", "~s", type="log", dtick=1, hoverformat=",.0f"),
                yaxis,
                shapes=[build_reference_line(x=capacity)] if np.isfinite(capacity) else [],
                hovermode="x unified",
                showlegend=False,
            )
        yield ChartBlock(title, note, views, menu="Account", is_half_width=True)


def _build_sensitivity_charts(
    run: Results, accounts: dict[BacktestKey, RepricedAccount]
) -> Iterator[ChartBlock]:
    """Yield charts of the final value and the Sharpe ratio of `accounts` against the cost rate."""
    cash, actual_cost_bps = run.settings.cash, run.settings.flat_cost_bps
    sharpes = run.costs.set_index("cost_bps").groupby(["predictor", "strategy"])["sharpe"]
    final_values = {
        pair: pd.Series(
            [cash * account.compute_growth_factor(cost_bps) for cost_bps in COST_GRID_BPS], COST_GRID_BPS
        )
        for pair, account in accounts.items()
    }
    curves = build_curves_by_strategy(run)

    def build_chart(
        title: str, note: str, values: dict[BacktestKey, pd.Series], yaxis: dict, reference_level: float
    ) -> ChartBlock:
        """Return a line chart of `values` against the cost per trade, with one view per strategy.

        Reference lines mark `reference_level` and the run's actual cost.
        """
        views = {
            strategy: build_figure(
                [
                    build_line_trace(curve.name, values[curve.pair], curve.colour)
                    for curve in strategy_curves
                    if curve.pair
                ],
                build_axis("Cost of each trade, in basis points"),
                yaxis,
                shapes=[build_reference_line(y=reference_level), build_reference_line(x=actual_cost_bps)],
                hovermode="x unified",
            )
            for strategy, strategy_curves in curves.items()
        }
        return ChartBlock(title, note, views, menu="Strategy", is_half_width=True)

    note = (
        f"The lines show how the same trades would have ended at other costs. This run paid "
        f"{actual_cost_bps:g} basis points a trade, plus any spreads, fees and market impact."
    )
    if "borrowing" in run.equity and run.equity["borrowing"].any():
        note += " Borrowing fees are charged at every cost."
    yield build_chart(
        "Final value at other costs",
        note,
        final_values,
        build_axis("Final value", ",.4~s", hoverformat=",.6~r"),
        cash,
    )
    if run.costs["sharpe"].notna().any():
        note = (
            "These are the same trades too. A Markowitz strategy would really trade less at a higher cost, "
            "so run it again with that cost for an exact answer."
        )
        sharpe_curves = {pair: sharpes.get_group(pair) for pair in accounts}
        yield build_chart(
            "Sharpe ratio at other costs",
            note,
            sharpe_curves,
            build_axis("Sharpe ratio", hoverformat=".2f"),
            0,
        )


def _format_capacity(cash: float) -> str:
    """Format `cash` to two significant digits. It is infinite if the stocks report no volume."""
    return "no volume data" if np.isinf(cash) else format_rounded_amount(cash)


def _format_break_even_cost(cost_bps: float) -> str:
    """Format `cost_bps`, showing infinity as over the upper bound of the search."""
    return f"over {MAX_BREAK_EVEN_BPS:,.0f}" if np.isinf(cost_bps) else format_number(cost_bps, ".1f")
