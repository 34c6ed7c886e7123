"""`python -m benchmarks.selection`: the cardinality search against truncation and SCIP."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.harness import PeerLibrary
from benchmarks.measure import Measurement, measure_call
from portfolio.allocation import allocate_portfolio
from portfolio.cardinality.refinement import Allocation
from portfolio.limits import PortfolioLimits
from portfolio.problem import AllocationProblem
from portfolio.risk import estimate_risk
from portfolio.solvers.convex import solve_convex

SCIP = PeerLibrary("scip", ("pyscipopt==6.3.0", "numpy"))
PROBLEM_KINDS = ("holdings", "fees", "lots")
TIMEOUT_SECONDS = 20.0
FIRST_SEED = 100  # Lower seeds were used to tune the search's parameters.


def generate_problem(seed: int) -> AllocationProblem:
    """Return a random rebalancing problem from `seed`: yesterday's portfolio with new forecasts.

    Each of `PROBLEM_KINDS` adds one non-convex feature to the previous kind.
    """
    rng, kind = np.random.default_rng(seed), PROBLEM_KINDS[seed % len(PROBLEM_KINDS)]
    asset_count = int(rng.integers(30, 101))
    factor_returns = rng.normal(0, 0.005, (252, 4)) @ (
        rng.normal(0, 0.6, (4, asset_count)) + np.c_[[2, 0, 0, 0]]
    )
    returns = factor_returns + rng.normal(0, 0.014, (252, asset_count)) * rng.uniform(0.6, 1.6, asset_count)
    risk, holding_count = estimate_risk(returns, "factor", 1e-4), int(rng.integers(5, 13))
    limits = PortfolioLimits(
        1.5 / holding_count, 0.2 / holding_count, holding_count, allow_cash=kind == "lots"
    )
    risk_aversion, alpha_std = rng.choice([5.0, 10.0, 20.0]), rng.choice([1.5e-4, 3e-4, 6e-4])
    prior, (previous_alpha, alpha_innovation) = (
        risk_aversion * risk.multiply_covariance(np.full(asset_count, 1 / asset_count)),
        rng.normal(0, alpha_std, (2, asset_count)),
    )
    prior += 5e-4 * (kind == "lots")
    lot_weights = rng.uniform(0.05, 0.5, asset_count) / holding_count * (kind == "lots")
    previous_problem = replace(
        AllocationProblem.from_cash(prior + previous_alpha, risk, limits, risk_aversion),
        lot_weight=lot_weights,
    )
    current_weights = np.zeros(asset_count)
    current_weights[np.argsort(-solve_convex(previous_problem))[:holding_count]] = 1 / holding_count
    if kind == "lots":
        current_weights = np.floor(current_weights / lot_weights) * lot_weights
    fee = 0.0 if kind == "holdings" else 1e-4 / holding_count
    return replace(
        previous_problem,
        expected_returns=prior + 0.6 * previous_alpha + 0.8 * alpha_innovation,
        current_weights=current_weights,
        linear_cost=5e-5,
        fee=fee,
    )


def measure_exact_solver(problem: AllocationProblem) -> Measurement:
    """Time SCIP on `problem`. The quality is its utility gain over the current weights."""
    limits, risk = problem.limits, problem.risk
    arrays = {
        name: getattr(problem, name)
        for name in (
            "expected_returns",
            "current_weights",
            "lot_weights",
            "linear_cost",
            "fee",
            "risk_aversion",
        )
    }
    arrays |= {
        name: getattr(limits, name) for name in ("min_weight", "max_weight", "max_holdings", "allow_cash")
    }
    arrays |= {
        "loadings": risk.loadings,
        "specific_variances": risk.specific_variances,
        "current_utility": problem.compute_utility(problem.current_weights),
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        np.savez(path := Path(temporary_directory) / "problem.npz", **arrays)
        return SCIP.run_module(
            "benchmarks.peers.scip_selection", path=str(path), timeout_seconds=TIMEOUT_SECONDS
        )


def measure_search(problem: AllocationProblem) -> tuple[Measurement, Allocation]:
    """Time the search on `problem`, and check its result's feasibility."""
    allocations, uncached_problem = [], replace(problem, risk=replace(problem.risk))

    def run_search() -> float:
        allocations.append(allocate_portfolio(uncached_problem))
        return float(
            problem.compute_utility(allocations[0].weights) - problem.compute_utility(problem.current_weights)
        )

    measurement, weights = measure_call(run_search), allocations[0].weights
    lot_counts = (weights - problem.current_weights) / np.where(
        problem.lot_weights, problem.lot_weights, np.inf
    )
    assert not problem.limits.find_breaches(weights, problem.current_weights, problem.sectors)
    assert np.allclose(lot_counts, lot_counts.round()) and weights.sum() < 1 + 1e-7
    return measurement, allocations[0]


def compare_solvers(seed: int, exact: Measurement) -> dict[str, float | str]:
    """Compare truncation and swaps with SCIP's `exact` result on problem `seed`."""
    search, allocation = measure_search(generate_problem(seed))
    gains = {"truncation": search.quality - np.nan_to_num(allocation.swap_gain), "swaps": search.quality}
    return {
        "kind": PROBLEM_KINDS[seed % len(PROBLEM_KINDS)],
        **{f"{name} within 1%": gain >= 0.99 * exact.quality - 1e-10 for name, gain in gains.items()},
        "swaps' gain, bp": 1e4 * allocation.swap_gain,
        "swaps, CPU s": search.cpu_seconds,
        "SCIP, CPU s": exact.cpu_seconds,
        "in a tenth of its time": search.cpu_seconds < exact.cpu_seconds / 10,
        "SCIP out of time": exact.seconds >= TIMEOUT_SECONDS,
    }


def main() -> None:
    """Print the comparison's totals for each kind of problem."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.selection")
    parser.add_argument("--problems", type=int, default=100)
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().problems)
    with threadpool_limits(1):
        allocate_portfolio(generate_problem(0))  # Exclude imports from the timing.
        table = pd.DataFrame(
            [compare_solvers(seed, measure_exact_solver(generate_problem(seed))) for seed in seeds]
        )
    totals = table.groupby("kind").sum().T
    print(totals.assign(all=totals.sum(axis=1)).round(2).to_string())


if __name__ == "__main__":
    main()
