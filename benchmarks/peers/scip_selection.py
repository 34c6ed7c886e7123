"""The selection benchmark in SCIP, as a mixed-integer quadratic program."""

import numpy as np
from pyscipopt import Model, quicksum

from benchmarks.measure import Measurement, measure_call, serve_measurement

WEIGHT_SCALE, UTILITY_SCALE = 100.0, 1e6  # Weights and utilities are scaled up, to clear SCIP's tolerances.
OPTIMALITY_GAP = 0.001  # relative to the gain over the current weights


def solve_miqp(problem: dict, timeout_seconds: float) -> float:
    """Return the optimal utility gain of `problem` over its current weights.

    After `timeout_seconds`, return the dual bound instead.
    """
    model = Model()
    model.hideOutput()
    model.setParams({"limits/time": timeout_seconds, "limits/gap": OPTIMALITY_GAP})
    current_weights, lot_weights = (
        WEIGHT_SCALE * problem["current_weights"],
        WEIGHT_SCALE * problem["lot_weights"],
    )
    min_weight, max_weight = WEIGHT_SCALE * problem["min_weight"], WEIGHT_SCALE * problem["max_weight"]
    weights, holding_indicators, costs = [], [], []
    for asset_index, current_weight in enumerate(current_weights):
        weight, trade_size = model.addVar(ub=max_weight), model.addVar()
        is_held, is_traded = model.addVar(vtype="B"), model.addVar(vtype="B")
        model.addConss([weight <= max_weight * is_held, weight >= min_weight * is_held])
        model.addConss([trade_size >= weight - current_weight, trade_size >= current_weight - weight])
        if problem["fee"]:
            model.addCons(trade_size <= max(current_weight, max_weight - current_weight) * is_traded)
        if lot_weights[asset_index]:
            model.addCons(weight == lot_weights[asset_index] * model.addVar(vtype="I"))
        weights.append(weight)
        holding_indicators.append(is_held)
        costs.append(problem["linear_cost"] / WEIGHT_SCALE * trade_size + problem["fee"] * is_traded)
    model.addCons(quicksum(holding_indicators) <= problem["max_holdings"])
    model.addCons(
        quicksum(weights) <= WEIGHT_SCALE if problem["allow_cash"] else quicksum(weights) == WEIGHT_SCALE
    )

    # One small cone for each square lets SCIP use perspective cuts, which close the gap much sooner.
    squares, variance_coefficient = [], UTILITY_SCALE * problem["risk_aversion"] / 2 / WEIGHT_SCALE**2
    for column in problem["loadings"].T * np.sqrt(variance_coefficient):
        exposure, square = model.addVar(lb=None), model.addVar()
        model.addCons(exposure == quicksum(a * w for a, w in zip(column.tolist(), weights, strict=True)))
        model.addCons(exposure * exposure <= square)
        squares.append(square)
    for weight, variance in zip(
        weights, (problem["specific_variances"] * variance_coefficient).tolist(), strict=True
    ):
        squares.append(model.addVar())
        model.addCons(variance * weight * weight <= squares[-1])
    returns = quicksum(
        e / WEIGHT_SCALE * w for e, w in zip(problem["expected_returns"].tolist(), weights, strict=True)
    )
    utility = UTILITY_SCALE * (returns - quicksum(costs) - problem["current_utility"]) - quicksum(squares)
    model.setObjective(utility, "maximize")
    model.optimize()
    return (model.getDualbound() if model.getStatus() == "timelimit" else model.getObjVal()) / UTILITY_SCALE


def measure_peer(path: str, timeout_seconds: float) -> Measurement:
    """Time SCIP on the problem in the .npz file `path`, for at most `timeout_seconds`."""
    with np.load(path) as arrays:
        problem = {name: array if array.ndim else array.item() for name, array in arrays.items()}
    return measure_call(lambda: solve_miqp(problem, timeout_seconds))


if __name__ == "__main__":
    serve_measurement(measure_peer)
