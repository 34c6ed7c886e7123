"""The built-in strategies: name -> ("module:attribute", description)."""

STRATEGIES: dict[str, tuple[str, str]] = {
    "markowitz-msoa": (
        "strategies.builtin.markowitz:allocate_markowitz_msoa",
        "Believes the forecasts, and balances returns, risk and costs as MSOA tunes",
    ),
    "markowitz-guarded": (
        "strategies.builtin.markowitz:allocate_markowitz_guarded",
        "The same, but believes the forecasts only as far as earlier ones came true",
    ),
    "markowitz": (
        "strategies.builtin.markowitz:allocate_markowitz",
        "Like markowitz-msoa, but untuned, and ignores --max-holdings and --min-weight",
    ),
    "top-k": (
        "strategies.builtin.rules:allocate_top_k",
        "Holds the stocks with the highest forecasts in equal amounts",
    ),
    "long-short": (
        "strategies.builtin.rules:allocate_long_short",
        "Buys the stocks with the highest forecasts, and sells the lowest short",
    ),
    "long-flat": (
        "strategies.builtin.rules:allocate_long_flat",
        "Buys or sells a stock when its forecast exceeds the cost of the trade",
    ),
    "equal-weight": (
        "strategies.builtin.rules:allocate_equal_weight",
        "Holds every stock in equal amounts, whatever the forecasts",
    ),
}

EQUAL_WEIGHT = "equal-weight"
DEFAULT_ORDER_STRATEGY = "markowitz-guarded"


def select_order_strategy(names: list[str]) -> str:
    """Return which of a run's strategy `names` the daily orders trade and the verdict describes."""
    return DEFAULT_ORDER_STRATEGY if DEFAULT_ORDER_STRATEGY in names else names[0]
