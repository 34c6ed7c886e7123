"""Helpers that run the studies at a minimal budget."""

from pathlib import Path

from morrow.runtime.context import open_runtime
from morrow.settings import Settings
from tests.markets import write_prices

OWN_TUNER = f"{Path(__file__).parents[2] / 'examples' / 'my_tuner.py'}:CrossEntropy"
MINIMAL_BUDGET = {"budget": "quick", "population": 2, "generations": 1, "epochs": 1}


def build_study_settings(market, directory, **overrides):
    data = write_prices(market, directory / "prices")
    return Settings(**MINIMAL_BUDGET | {"data": data, "jobs": 1, "no_cache": True, "quiet": True} | overrides)


def run_small_study(module, market, directory, tuners=(), **overrides):
    """Run the study `module` on `market`; return its result, and its tables by title without parentheses."""
    settings = build_study_settings(market, directory, **overrides)
    with open_runtime(settings) as runtime:
        study = module.run_study(settings, runtime, tuners)
    return study, {title.partition(" (")[0]: table for title, table in study.tables.items()}
