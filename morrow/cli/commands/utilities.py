"""Handlers of `morrow list`, `morrow cache` and `morrow simulate`.

Numerical libraries are imported inside the functions, so that `morrow list` starts fast.
"""

import textwrap
from pathlib import Path
from shlex import quote

from datafeeds.common.errors import ResourceError
from morrow.report.terminal_text import sanitize_text
from morrow.settings import SimulationSettings
from predictors.inputs.names import WINDOW_FEATURES
from predictors.registry import ALL_PREDICTORS, ENSEMBLE, MODELS
from strategies.registry import STRATEGIES
from tuners.registry import TUNERS


def show_cache(clear: bool) -> None:
    """Print the cache's directory and size. If `clear` is true, delete its contents."""
    from morrow.runtime.cache import DiskCache

    cache = DiskCache()
    size_text = f"{cache.measure_size() / 1e6:,.1f} MB"
    if clear:
        try:
            cache.evict_entries(0)
        except OSError as error:
            raise ResourceError(
                f"Cannot clear {cache.directory}: {error.strerror}. Check its permissions."
            ) from None
    print(f"Deleted {size_text} from {cache.directory}" if clear else f"{cache.directory} holds {size_text}")


def simulate_and_report(settings: SimulationSettings, output_directory: Path) -> None:
    """Write the simulated market of `settings` to `output_directory`, and print how to backtest it."""
    from morrow.simulated_market import write_market

    market_directory = write_market(settings, output_directory)
    backtest_command = f"morrow backtest --data {quote(str(market_directory / 'prices'))}"
    oracle_path = quote(str(market_directory / "oracle.csv"))
    lines = [
        f"Wrote {settings.stocks:,} stocks of {settings.days:,} days to {market_directory}.",
        f"To see what a model finds: {backtest_command}",
        f"To trade the best possible forecast: {backtest_command} --forecasts {oracle_path}",
    ]
    print(sanitize_text("\n".join(lines)))


def show_registries() -> None:
    """Print the built-in predictors, tuners, strategies and input features."""
    composite_predictors = {
        ENSEMBLE: ("", "Blends --members by their record so far"),
        "all": ("", ", ".join(ALL_PREDICTORS)),
    }
    sections = {
        "Predictors (--predictor MODEL or MODEL-TUNER)": MODELS | composite_predictors,
        "Tuners": TUNERS,
        "Strategies (--strategy)": STRATEGIES,
    }
    for title, entries in sections.items():
        print(
            title,
            *(f"  {name:<18} {description}" for name, (_, description) in entries.items()),
            "",
            sep="\n",
        )
    print(
        "Inputs (--add-inputs, --drop-inputs)",
        textwrap.indent(textwrap.fill(", ".join(WINDOW_FEATURES), 100), "  "),
        "",
        sep="\n",
    )
    print("Your own model, tuner, input or strategy goes in the same places, as path/to/file.py:Name.")
