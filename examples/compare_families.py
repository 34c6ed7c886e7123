"""The five families on the same inputs, folds and test dates.

python examples/compare_families.py [SETTINGS.toml]
"""

import sys

import morrow

run = morrow.walkforward(
    config=sys.argv[1] if len(sys.argv) > 1 else None,
    predictor=["birnn-msoa", "fastrnn-sho", "gan-sho", "cgm-nas", "anfis-chhho"],
    features="common",
    budget="quick",
)
pooled = run.accuracy.query("symbol == 'ALL'").set_index("predictor")
print(pooled[["rmse_vs_naive", "hit_rate", "ic", "mape"]].round(4))
print(*run.verdict, sep="\n")
