"""Named feature sets that several models share."""

OHLCV = ("open", "high", "low", "close", "volume")
TECHNICAL_FEATURES = (*OHLCV, "ma5", "ma26", "rsi", "macd", "bollinger", "volatility")
IMFS = ("imf1", "imf2", "imf3", "residue")
EXOG = "exog"
"""Stands for every series given with `--exog`."""
COMMON_FEATURES = (*TECHNICAL_FEATURES, EXOG)
WINDOW_FEATURES = (
    *TECHNICAL_FEATURES,
    *("last", "index", "trades", "preopen", "value", "return", "ma12", "ema12", "ema26"),
    *(f"close_lag{lag}" for lag in range(1, 6)),
    *IMFS,
    EXOG,
)
"""All built-in window features, listed here so that `morrow list` need not import their code."""
