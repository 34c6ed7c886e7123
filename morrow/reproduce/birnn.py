"""The Bi-RNN paper's Tables 4 and 5, its losses by stock, and its portfolios."""

import json
from collections.abc import Sequence

import pandas as pd

from morrow.metrics.seeds import list_seed_names
from morrow.reproduce import birnn_portfolios as portfolios
from morrow.reproduce.experiment import PaperExperiment
from morrow.reproduce.tables import (
    SCALING_DESCRIPTION,
    StudyResult,
    average_errors,
    compare_with_published,
    compute_scaled_errors,
)
from morrow.runtime.context import RuntimeContext
from morrow.settings import Settings
from morrow.settings.catalogue import describe_missing_extra, is_model_installed
from predictors.models.birnn import GRU, LSTM, BiLSTM
from predictors.registry import NAIVE

TRAIN_FRACTION = 0.8
BIRNN = "birnn-msoa"
TABLE_4 = {
    "lstm-msoa": LSTM.default_values,
    "bilstm-msoa": BiLSTM.default_values,
    "gru-msoa": GRU.default_values,
}
TABLE_5 = {  # MSPE, MAE and RMSE
    BIRNN: (0.015, 0.028, 0.039),
    "lstm-msoa": (0.021, 0.035, 0.048),
    "bilstm-msoa": (0.019, 0.032, 0.044),
    "gru-msoa": (0.022, 0.037, 0.051),
    "arima": (0.042, 0.063, 0.078),
    "garch": (0.039, 0.058, 0.072),
}
HMM = "hmm"
FIGURE_4_MODELS = [BIRNN, "lstm-msoa", HMM, NAIVE]
STOCK_LOSSES = {  # the Bi-RNN's and the LSTM's
    "DVA": (0.0231, 0.0319),
    "FCX": (0.0183, 0.0203),
    "KSS": (0.0151, 0.0173),
    "LB": (0.0253, 0.0295),
    "FL": (0.0279, 0.0339),
    "NKTR": (0.0119, 0.0134),
    "URI": (0.0153, 0.0185),
}
GROUP_LOSSES = {
    "DVA FCX KSS LB": 0.0231,
    "FL NKTR KSS LB": 0.0279,
    "MRO NKTR NTAP LB": 0.0339,
    "GPS NKTR MU URI": 0.0295,
    "GPS NKTR NRG URI": 0.0339,
}
NOTES = (
    f"MSPE and MAPE are on prices; Table 5's MAE and RMSE are on prices {SCALING_DESCRIPTION}.",
    "The paper does not define its error loss; MAPE stands for it. Its LB now trades as BBWI.",
)


def run_study(settings: Settings, runtime: RuntimeContext, tuners: Sequence[str] = ()) -> StudyResult:
    """Reproduce the paper's tables and portfolios on the data in `settings`, using `runtime`.

    Each of `tuners` also tunes the Bi-RNN.
    """
    has_hmm = is_model_installed(HMM)
    experiment = PaperExperiment.run_models(
        settings, [*TABLE_5, *[HMM] * has_hmm], TRAIN_FRACTION, runtime, tuners
    )
    errors = experiment.errors
    scaled_metrics = compute_scaled_errors(experiment.results.forecasts, experiment.plan.market)
    seed_errors = experiment.seed_errors[["mspe"]].join(scaled_metrics[["mae", "rmse"]])
    tables = {
        "Table 4 (the settings that MSOA chose)": _build_hyperparameter_table(experiment),
        "Table 5 (mean errors over stocks)": compare_with_published(
            average_errors(seed_errors, experiment.repeats), [*TABLE_5, *experiment.added], {"paper": TABLE_5}
        ),
        "Losses by stock (MAPE, and the Bi-RNN's MSPE)": build_stock_loss_table(errors),
    }
    if len(portfolio_losses := build_portfolio_loss_table(errors)):
        tables["Losses by portfolio (mean MAPE in those of Figure 4 that the data holds)"] = portfolio_losses
    tables["Portfolios (annual figures over the test)"] = portfolios.compare_portfolios(experiment, runtime)
    omitted = [] if has_hmm else [f"Figure 4's HMM is left out. {describe_missing_extra(HMM)}"]
    return experiment.build_study_result(
        tables, [*NOTES, *omitted, *portfolios.build_portfolio_notes(experiment.plan)], seed_errors
    )


def build_stock_loss_table(errors: pd.DataFrame) -> pd.DataFrame:
    """Return each asset's MAPE and MSPE from `errors` (by predictor and symbol), with the paper's losses."""
    measured = errors["mape"].unstack("predictor").filter(FIGURE_4_MODELS)
    published = pd.DataFrame(STOCK_LOSSES, ["paper birnn", "paper lstm"]).T
    published = published.reindex(_to_paper_symbols(measured.index)).set_axis(measured.index)
    return published.join(measured).assign(
        ratio=measured[BIRNN] / measured[NAIVE], mspe=errors["mspe"][BIRNN], naive_mspe=errors["mspe"][NAIVE]
    )


def build_portfolio_loss_table(errors: pd.DataFrame) -> pd.DataFrame:
    """Return the mean MAPE in `errors` of each Figure 4 portfolio whose assets are all in the data."""
    measured = errors["mape"].unstack("predictor").filter(FIGURE_4_MODELS)
    measured = measured.set_axis(_to_paper_symbols(measured.index))
    rows = {
        symbols: {"paper birnn": loss, **measured.loc[symbols.split()].mean()}
        for symbols, loss in GROUP_LOSSES.items()
        if set(symbols.split()) <= set(measured.index)
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("stocks")


def _to_paper_symbols(symbols: pd.Index) -> pd.Index:
    """Map `symbols` to the paper's tickers. BBWI takes precedence for LB, which another company now uses."""
    symbols = symbols.str.upper()
    return (
        symbols.map(lambda name: {"BBWI": "LB", "LB": ""}.get(name, name)) if "BBWI" in symbols else symbols
    )


def _build_hyperparameter_table(experiment: PaperExperiment) -> pd.DataFrame:
    """Return the published hyperparameters and those that the tuner chose, by seed and symbol."""
    trials, mspe = experiment.results.trials, experiment.seed_errors["mspe"]
    param_names = list(experiment.plan.predictors[0].build_model(experiment.plan.settings).space)
    rows = []
    for name in (BIRNN, *experiment.added, *TABLE_4):
        if name in TABLE_5:
            published = dict(zip(param_names, TABLE_4.get(name, ()), strict=False))
            rows.append({"predictor": name, "symbol": "the paper", "mspe": TABLE_5[name][0], **published})
        chosen_trials = trials[
            trials["chosen"] & trials["predictor"].isin(list_seed_names(name, experiment.repeats))
        ]
        for trial in chosen_trials.to_dict("records"):
            symbol = trial["symbol"]
            errors = {"mspe": mspe[trial["predictor"], symbol], "naive_mspe": mspe[NAIVE, symbol]}
            rows.append(trial | errors | json.loads(trial["settings"]))
    columns = ["mspe", "naive_mspe", *param_names, "parameter_count"]
    return pd.DataFrame(rows).set_index(["predictor", "symbol"])[columns]
