"""Does a factor of your own add anything? The same model is tested without it and with it.

python examples/factor_study.py [SETTINGS.toml]
"""

import sys

import numpy as np
import pandas as pd

import morrow


def quiet_trend(bars):
    """Add up the last ten returns, giving days of low volume more weight. No value uses a later bar."""
    volume = pd.Series(bars["volume"])
    quietness = (volume.rolling(60, min_periods=10).median() / volume).clip(upper=3)
    return (quietness * bars.returns / bars.volatility).rolling(10).sum() / np.sqrt(10)


if __name__ == "__main__":
    config = sys.argv[1] if len(sys.argv) > 1 else None
    without = morrow.walkforward(config, predictor="ridge", quiet=True)
    added = morrow.walkforward(config, predictor="ridge", add_inputs=f"{__file__}:quiet_trend", quiet=True)
    print(morrow.compare(without, added))
    print(added.importance.assign(rank=range(1, len(added.importance) + 1)).query("input == 'quiet_trend'"))
