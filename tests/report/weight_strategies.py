"""Plug-in weight strategies for the runs in `saved_runs`."""

import numpy as np


def trade_long_short(now):
    weights = np.zeros(len(now.symbols))
    sorted_indices = np.argsort(now.forecasts, kind="stable")
    weights[sorted_indices[-3:]], weights[sorted_indices[0]] = 0.4, -0.3
    return weights


def trade_one_week(now):
    return {"S00": 0.02 * (now.date.strftime("%Y-%W") == "2016-10")}


def trade_leveraged_short(now):
    return {"S00": -5.0, "S01": 1.0}
