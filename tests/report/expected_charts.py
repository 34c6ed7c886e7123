"""The expected data of each report chart, computed independently from a run's CSV files.

Each registered function takes the files and a view name, and gives the series as (name, x, y).
"""

import re
from functools import partial

import numpy as np
import pandas as pd

EQUAL_WEIGHT_KEY = ("naive", "equal-weight")
EXPECTED_SERIES_BY_TITLE = {}


def register_chart(title):
    return lambda function: EXPECTED_SERIES_BY_TITLE.setdefault(title, function)


def strip_ablation_suffix(label):
    return re.sub(r" \((untuned|random search)\)", "", label)


def parse_account_label(label):
    if label == "equal weights":
        return EQUAL_WEIGHT_KEY
    strategy, _, predictor = (
        strip_ablation_suffix(label).replace(" without forecasts", " on naive").partition(" on ")
    )
    return predictor, strategy


def to_named_series(name, values):
    return name, list(values.index), list(values)


def get_model_names(run_files):
    return run_files.summary["predictors"][:-1]


def get_equity_curves(run_files, strategy, predictors):
    """Return the equity of the accounts of `strategy`, of its baselines and of the index."""
    pairs = {name: (name, strategy) for name in predictors}
    pairs |= {"without forecasts": ("naive", strategy), "equal weights": EQUAL_WEIGHT_KEY}
    curves = {name: run_files.get_balances(*pair)["equity"] for name, pair in pairs.items()}
    if run_files.summary["index"]:
        level = run_files.benchmark.set_index("date")["level"]
        curves["index"] = 100_000 * level / level.iloc[0]
    return curves


@register_chart("The account's value after costs")
def compute_overview_equity(run_files, _):
    account = re.search(r"These figures are for (.*?)\. ", run_files.summary["verdict"][2])[1]
    predictor, strategy = parse_account_label(account)
    curves = get_equity_curves(run_files, strategy, [predictor])
    return [to_named_series(account if name == predictor else name, curve) for name, curve in curves.items()]


@register_chart("Excess return")
def compute_excess_returns(run_files, account):
    predictor, strategy = parse_account_label(account)
    account_equity = run_files.get_balances(predictor, strategy)["equity"]
    baselines = get_equity_curves(run_files, strategy, [])
    return [
        to_named_series(name, (account_equity / baseline_equity).where(baseline_equity > 0) - 1)
        for name, baseline_equity in baselines.items()
    ]


@register_chart("Equity and drawdown")
def compute_equity_and_drawdown(run_files, strategy):
    for name, curve in get_equity_curves(run_files, strategy, get_model_names(run_files)).items():
        yield to_named_series(name, curve)
        yield (
            name,
            list(curve.index),
            [value / curve.iloc[: bar_index + 1].max() - 1 for bar_index, value in enumerate(curve)],
        )


@register_chart("Return by fold")
def compute_fold_returns(run_files, strategy):
    starts = sorted(set(run_files.folds["start"]))
    for name, curve in get_equity_curves(run_files, strategy, get_model_names(run_files)).items():
        ends = [*starts[1:], curve.index[-1]]
        yield name, starts, [curve[end] / curve[start] - 1 for start, end in zip(starts, ends, strict=True)]


@register_chart("Efficient frontier")
def compute_frontier_points(run_files, strategy):
    points = run_files.frontier.set_index("volatility")
    yield to_named_series("stocks", points["mean_return"][points["symbol"].notna()])
    yield to_named_series("frontier", points["mean_return"][points["symbol"].isna()])
    for name, curve in get_equity_curves(run_files, strategy, get_model_names(run_files)).items():
        returns = curve.pct_change().iloc[1:].fillna(0)
        yield (
            name,
            [returns.std() * run_files.periods_per_year**0.5],
            [returns.mean() * run_files.periods_per_year],
        )


def get_strategy_accounts(run_files, strategy):
    pairs = {name: (name, strategy) for name in get_model_names(run_files)}
    return (pairs | {"without forecasts": ("naive", strategy), "equal weights": EQUAL_WEIGHT_KEY}).items()


def compute_final_value(balances, cost_bps):
    value, previous_equity = 100_000, balances["equity"].iloc[0]
    for bar in balances.iloc[1:].itertuples():
        if bar.equity <= 0:
            return np.nan
        value, previous_equity = (
            value * (bar.equity + bar.costs - bar.borrowing - bar.traded * cost_bps / 1e4) / previous_equity,
            bar.equity,
        )
    return value


@register_chart("Final value at other costs")
def compute_final_values_by_cost(run_files, strategy):
    for name, pair in get_strategy_accounts(run_files, strategy):
        balances = run_files.get_balances(*pair)
        yield name, list(range(31)), [compute_final_value(balances, cost) for cost in range(31)]


@register_chart("Sharpe ratio at other costs")
def get_sharpe_ratios_by_cost(run_files, strategy):
    for name, (predictor, traded_strategy) in get_strategy_accounts(run_files, strategy):
        yield to_named_series(
            name,
            run_files.select_rows("costs", predictor=predictor, strategy=traded_strategy).set_index(
                "cost_bps"
            )["sharpe"],
        )


def select_account_rows(run_files, table_name, account):
    predictor, strategy = parse_account_label(account)
    return run_files.select_rows(table_name, predictor=predictor, strategy=strategy)


def get_capacity_curve(column, run_files, account):
    curve = select_account_rows(run_files, "capacity", account).set_index("cash")[column]
    yield to_named_series(strip_ablation_suffix(account), curve)


def sum_sources(column, run_files, account):
    values = select_account_rows(run_files, "attribution", account).set_index("source")[column]
    sectors = {"sectors": values.iloc[6:-4].sum()} if len(values) > 10 else {}
    bars = {**values.iloc[:6], **sectors, **values.iloc[-4:], "total": values.sum()}
    yield column.replace("_", " "), list(bars), list(bars.values())


register_chart("Capacity: annual return by account size")(partial(get_capacity_curve, "annual_return"))
register_chart("Capacity: Sharpe ratio by account size")(partial(get_capacity_curve, "sharpe"))
register_chart("Return by source")(partial(sum_sources, "annual_return"))
register_chart("Risk by source")(partial(sum_sources, "risk_share"))


@register_chart("Long, short and net exposure")
def compute_side_exposures(run_files, account):
    balances = run_files.get_balances(*parse_account_label(account))
    equity = balances["equity"].where(balances["equity"] > 0)
    gross, net = (balances["gross"] / equity).fillna(0), (1 - balances["cash"] / equity).fillna(0)
    yield to_named_series("long", (gross + net) / 2)
    if (gross - net).max() > 1e-9:
        yield to_named_series("short", (gross - net) / 2)
        yield to_named_series("net", net)


@register_chart("Style exposures")
def compute_style_exposures(run_files, account):
    rows = select_account_rows(run_files, "exposures", account).set_index("date")
    for style in ("beta", "volatility", "momentum", "size", "reversal"):
        yield to_named_series(style, rows[style].rolling(21, min_periods=1).mean())


@register_chart("Rank IC through time")
def compute_rolling_rank_ic(run_files, horizon):
    for name in get_model_names(run_files):
        daily = run_files.select_rows(
            "signal_by_date", predictor=name, horizon=int(horizon.split()[0])
        ).set_index("date")
        means = [
            daily["rank_ic"].iloc[bar_index - 62 : bar_index + 1].mean() if bar_index >= 62 else np.nan
            for bar_index in range(len(daily))
        ]
        yield name, list(daily.index), means
        if name == get_featured_predictor(run_files):
            yield to_named_series(f"{name}, each date", daily["rank_ic"])


def get_featured_predictor(run_files):
    return parse_account_label(
        re.search(r"These figures are for (.*?)\. ", run_files.summary["verdict"][2])[1]
    )[0]


@register_chart("Decay")
def get_rank_ic_by_horizon(run_files, _):
    unit = "day" if run_files.periods_per_year < 366 else "bar"
    for name, rows in run_files.signal.dropna(subset="rank_ic").groupby("predictor"):
        yield (
            name,
            [f"{horizon} {unit}{'s' * (horizon > 1)}" for horizon in rows["horizon"]],
            list(rows["rank_ic"]),
        )


@register_chart("Return by fifth of the forecast")
def get_quintile_returns(run_files, horizon):
    for name, rows in run_files.select_rows("quantiles", horizon=int(horizon.split()[0])).groupby(
        "predictor"
    ):
        yield name, ["lowest", "2", "3", "4", "highest"], list(rows.sort_values("quantile")["mean_return"])


@register_chart("The inputs that mattered most")
def get_top_importances(run_files, label):
    rows = run_files.select_rows("importance", predictor=strip_ablation_suffix(label))
    top = rows.sort_values("importance", ascending=False, kind="stable")[:12]
    yield strip_ablation_suffix(label), list(top["importance"]), list(top["input"])


def get_forecast_outcomes(run_files, predictor):
    rows = run_files.select_rows("forecasts", predictor=predictor).dropna(subset="actual_close")
    return rows.assign(actual=np.log(rows["actual_close"] / rows["close"]))


@register_chart("Forecast against outcome")
def compute_calibration_deciles(run_files, label):
    rows = get_forecast_outcomes(run_files, strip_ablation_suffix(label)).sort_values(
        "forecast_return", kind="stable"
    )
    sizes = [len(rows) // 10 + (group < len(rows) % 10) for group in range(10)]
    means = rows.groupby(np.repeat(range(10), sizes))[["forecast_return", "actual"]].mean()
    endpoints = list(means["forecast_return"].iloc[[0, -1]])
    yield "as forecast", endpoints, endpoints
    yield strip_ablation_suffix(label), list(means["forecast_return"]), list(means["actual"])


@register_chart("Lead over the naive forecast")
def compute_error_reduction(run_files, _):
    for name in get_model_names(run_files):
        rows = get_forecast_outcomes(run_files, name)
        error_reduction = rows["forecast_return"] * (2 * rows["actual"] - rows["forecast_return"])
        cumulative_fractions = (
            error_reduction.groupby(rows["date"]).sum().cumsum() / (rows["actual"] ** 2).sum()
        )
        ratio = run_files.select_rows("accuracy", predictor=name, symbol="ALL")["rmse_vs_naive"].item()
        assert np.isclose(cumulative_fractions.iloc[-1], 1 - ratio**2, atol=1e-6)
        yield to_named_series(name, cumulative_fractions)


@register_chart("Accuracy by fold")
def get_fold_accuracy(run_files, metric):
    column = {"RMSE over naive": "rmse_vs_naive", "Next-close IC": "ic", "Hit rate": "hit_rate"}[metric]
    for name in get_model_names(run_files):
        yield to_named_series(name, run_files.select_rows("folds", predictor=name).set_index("start")[column])


@register_chart("Convergence")
def compute_best_scores(run_files, search):
    fold = int(search.split("fold ")[1])
    for name, rows in run_files.select_rows("trials", fold=fold, stage="screen").groupby("predictor"):
        scores = list(rows["validation_score"])
        yield (
            name,
            list(range(1, len(scores) + 1)),
            [min(scores[: trial_index + 1]) for trial_index in range(len(scores))],
        )


def pivot_accuracy(run_files, column):
    table = run_files.accuracy[run_files.accuracy["symbol"] != "ALL"]
    sorted_symbols = table.groupby("symbol")["mape"].min().sort_values().index
    return table.pivot(index="predictor", columns="symbol", values=column)[sorted_symbols]


@register_chart("Errors as a heat map")
def get_heat_map_rows(run_files, metric):
    grid = pivot_accuracy(run_files, {"RMSE over naive": "rmse_vs_naive"}.get(metric, metric.lower()))
    return [
        to_named_series(name, row)
        for name, row in grid.iterrows()
        if name != "naive" or "naive" not in metric
    ]


@register_chart("Error loss by portfolio")
def get_portfolio_errors(run_files, portfolio):
    grid = pivot_accuracy(run_files, "mape")
    symbols = grid.columns[:4] if "calmest" in portfolio else grid.columns[-4:]
    if portfolio.startswith("Most held by "):
        predictor, strategy = parse_account_label(portfolio.removeprefix("Most held by "))
        weights = run_files.select_rows("weights", predictor=predictor, strategy=strategy)
        symbols = weights["weight"].abs().groupby(weights["symbol"]).sum().nlargest(4).index
    return [to_named_series(name, row[symbols]) for name, row in grid.iterrows()]


def compute_position_values(run_files, pair):
    """Return position values of shape (bars, assets), marked at each asset's last close."""
    closes = run_files.select_rows("forecasts", predictor="naive").pivot(
        index="date", columns="symbol", values="close"
    )
    trades = run_files.select_rows("trades", predictor=pair[0], strategy=pair[1])
    shares = trades.pivot_table("shares", "date", "symbol", "sum").reindex_like(closes).fillna(0).cumsum()
    return shares.mask(shares.abs() < 1e-7, 0) * closes.ffill()


@register_chart("Holdings through time")
def compute_stacked_weights(run_files, account):
    balances, position_values = (
        run_files.get_balances(*parse_account_label(account)),
        compute_position_values(run_files, parse_account_label(account)),
    )
    is_solvent = balances["equity"] > 0
    assert np.allclose(
        (position_values.sum(axis=1) + balances["cash"])[is_solvent], balances["equity"][is_solvent]
    )
    weights = position_values[is_solvent].div(balances["equity"], axis=0).fillna(0)
    top_symbols = sorted(weights.abs().sum().nlargest(9).index)
    for side in (weights.clip(lower=0), weights.clip(upper=0)):
        side_weights = side[top_symbols].assign(
            **{"other stocks": side.drop(columns=top_symbols).sum(axis=1)}
        )
        yield from (
            to_named_series(name, weight_series)
            for name, weight_series in side_weights.items()
            if weight_series.any()
        )
    yield to_named_series("stocks held", (weights != 0).sum(axis=1))


@register_chart("Earned trust")
def get_shrinkage_factors(run_files, account):
    predictor, strategy = parse_account_label(account)
    rows = run_files.select_rows("decisions", predictor=predictor, strategy=strategy).set_index("date")
    yield to_named_series("trust", rows["trust"])
    for horizon in (candidate for candidate in (1, 5, 20) if f"trust_{candidate}" in rows):
        yield to_named_series(f"over {horizon} bar{'s' * (horizon > 1)}", rows[f"trust_{horizon}"])


def select_tuned_decisions(run_files, account):
    predictor, strategy = parse_account_label(account)
    rows = run_files.select_rows("decisions", predictor=predictor, strategy=strategy).set_index("date")
    return rows.dropna(subset="holding_bars").join(run_files.get_balances(predictor, strategy)["equity"])


@register_chart("What tuning added")
def compute_tuned_and_fixed_equity(run_files, account):
    rows = select_tuned_decisions(run_files, account)
    yield to_named_series("tuned", rows["equity"])
    yield to_named_series("fixed settings", rows["untuned_equity"])
    yield to_named_series("lead", (rows["equity"] - rows["untuned_equity"]) / rows["untuned_equity"])


@register_chart("The allocator's settings")
def compute_allocator_settings(run_files, account):
    rows = select_tuned_decisions(run_files, account)
    for name in ("holding_bars", "cost_weight", "risk_aversion"):
        yield to_named_series(name.replace("_", " "), rows[name])


@register_chart("Returns of round trips")
def compute_round_trip_histogram(run_files, account):
    predictor, strategy = parse_account_label(account)
    returns = run_files.select_rows("round_trips", predictor=predictor, strategy=strategy)["return"].dropna()
    bin_width = returns.abs().quantile(0.98) / 20
    counts = pd.Series(np.floor(returns / bin_width).clip(-20, 19)).value_counts()
    for name, bins in (("losses", range(-20, 0)), ("wins", range(20))):
        yield (
            name,
            [(bin_index + 0.5) * bin_width for bin_index in bins],
            [counts.get(bin_index, 0) for bin_index in bins],
        )
