"""`python -m benchmarks.verdict`: the verdict's rates of false claims and of missed signals."""

import argparse
from itertools import product

import pandas as pd
from joblib import Parallel, delayed

import morrow
from benchmarks.harness import WORK_DIRECTORY
from benchmarks.verdict_markets import KINDS, NULL_KINDS, simulate_backtest_settings
from morrow.verdict.outcome import Outcome

SKILL_OUTCOMES = (Outcome.SKILL_AFTER_COSTS, Outcome.WEAK_SKILL_AFTER_COSTS, Outcome.FORECASTING_SKILL)


def judge_market(kind: str, asset_count: int, seed: int) -> dict:
    """Backtest one market of `kind` with `asset_count` stocks and `seed`, and return its outcome."""
    settings = simulate_backtest_settings(kind, asset_count, seed)
    run = morrow.backtest(**settings, jobs=1, no_cache=True, quiet=True)
    return {"kind": kind, "stocks": asset_count, "seed": seed, "outcome": run.summary["outcome"]}


def tabulate_outcomes(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Count, for each kind in `outcomes`, the claims of skill by market size, and the other answers."""
    is_claim, kinds = outcomes["outcome"].isin(SKILL_OUTCOMES), outcomes["kind"]
    counts = {
        "markets": kinds.notna(),
        "skill": is_claim,
        **{f"{size} stocks": is_claim & (outcomes["stocks"] == size) for size in outcomes["stocks"].unique()},
        "after costs": outcomes["outcome"].isin(SKILL_OUTCOMES[:2]),
        "styles": outcomes["outcome"] == Outcome.KNOWN_STYLES,
        "mixed": outcomes["outcome"] == Outcome.MIXED,
    }
    table = pd.DataFrame(counts).groupby(kinds, sort=False).sum()
    is_null = table.index.isin(NULL_KINDS)
    totals = pd.DataFrame({"all nulls": table[is_null].sum(), "all signals": table[~is_null].sum()}).T
    return pd.concat([table, totals])


def main() -> None:
    """Run the study that the command line describes, save each market's outcome, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--stocks", nargs="+", type=int, default=[5, 60, 300])
    parser.add_argument("--markets", type=int, default=14, help="for each kind and size; default: 14")
    parser.add_argument("--seed", type=int, default=0, help="the first market's seed; default: 0")
    parser.add_argument("--jobs", type=int, default=-1, help="default: one for each core")
    options = parser.parse_args()
    markets = product(options.kinds, options.stocks, range(options.seed, options.seed + options.markets))
    outcomes = pd.DataFrame(Parallel(options.jobs)(delayed(judge_market)(*market) for market in markets))
    WORK_DIRECTORY.mkdir(exist_ok=True)
    outcomes.to_csv(WORK_DIRECTORY / "verdict.csv", index=False)
    print(tabulate_outcomes(outcomes).to_string())


if __name__ == "__main__":
    main()
