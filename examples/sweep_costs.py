"""How much can trading cost before the forecasts stop paying? The model is trained only once.

python examples/sweep_costs.py [SETTINGS.toml]
"""

import sys

import morrow

config = sys.argv[1] if len(sys.argv) > 1 else None
result = morrow.sweep(
    config, vary={"slippage_bps": [0, 5, 20]}, predictor="ridge", strategy="markowitz-msoa", quiet=True
)
traded = result.performance.query("strategy == 'markowitz-msoa'").set_index(["slippage_bps", "predictor"])
print(traded[["sharpe", "turnover", "cost_per_year"]].round(3))
print(*result.verdict[:2], sep="\n")
